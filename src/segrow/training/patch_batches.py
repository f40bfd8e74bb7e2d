"""Batches of single patches from all over a step's images, as a pure function of the iteration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from segrow.data.sample import LazySamples, Sample
from segrow.methods.base import Batch, Component
from segrow.models.dino.network import REACH, WINDOW, Dino, Patches
from segrow.training.batches import COMPANION, LOSSES, ORDER, POOL, BatchSource, part_weights
from segrow.training.patch_pool import PatchPool
from segrow.utils.errors import SegrowError

PATCHES_AN_IMAGE = 128
"""What one unit of `batch_size` stands for."""
PIXELS_A_PATCH = 16
DROPOUT_PATTERNS = 32
"""The dropout patterns in a batch. Drawing one a patch would take as long as the update."""


class PatchBatches(BatchSource):
    """Features are costly, so each image has one view, and one companion from each component."""

    def prepare(self, chosen: Sequence[Sample], components: Sequence[Component]) -> None:
        super().prepare(chosen, components)
        others = (LazySamples(len(chosen), partial(self._companion, s)) for s in self._sources)
        self._pools = [
            self._own_pool if samples is self._samples else self._pool(samples, index)
            for index, samples in enumerate([chosen, *others], 1)
        ]
        self._totals = [pool.weights(self._settings.oversampling).cumsum() for pool in self._pools]

    def __call__(self, iteration: int) -> Batch:
        rng = self._rng(ORDER, iteration)
        size = self._settings.batch_size // self._group.size * PATCHES_AN_IMAGE
        parts = [
            pool.read(totals.searchsorted(rng.random(size) * totals[-1]))
            for pool, totals in zip(self._pools, self._totals, strict=True)
        ]
        records = np.concatenate(parts) if self._sources else parts[0]
        batch = self._batch(records, self._rng(LOSSES, iteration), self._settings.dropout)
        return replace(batch, weights=part_weights(self._sources))

    def epoch(self) -> Iterator[Batch]:
        rng, pool = self._step_rng(POOL, 0, 0), self._own_pool
        order, size = rng.permutation(len(pool)), self._settings.batch_size * PATCHES_AN_IMAGE
        for start in range(0, len(order), size):
            records = pool.read(order[start : start + size])
            yield self._batch(records, rng).to(self._student.device)

    @cached_property
    def _windows(self) -> np.ndarray:
        """For each pixel of a patch, where its window's values lie in the patch's photo."""
        side = self._student.part(Dino).patch + 2 * REACH
        places = torch.arange(3 * side**2).view(3, side, side)
        windows = places.unfold(1, WINDOW, 1).unfold(2, WINDOW, 1).permute(1, 2, 0, 3, 4)
        return windows.flatten(2).flatten(0, 1).numpy()

    @cached_property
    def _own_pool(self) -> PatchPool:
        return self._pool(self._samples, 1)

    def _pool(self, samples: Sequence[Sample], index: int) -> PatchPool:
        most = self._settings.distinct_patches
        if not (pool := PatchPool(samples, self._student, self._step_rng(POOL, index), most)):
            raise SegrowError("No label is left at the size that the model works at.")
        return pool

    def _companion(self, source: Component, index: int) -> Sample:
        return source.companion(self._chosen[index], self._step_rng(COMPANION, index))

    def _batch(self, records: np.ndarray, rng: np.random.Generator, dropout: float = 0) -> Batch:
        places = rng.permutation(len(self._windows))[:PIXELS_A_PATCH]
        windows = self._windows[places]
        photos = torch.from_numpy(records["photo"]).index_select(
            1, torch.from_numpy(windows.ravel())
        )
        gains = None
        if dropout:
            kept = rng.random((DROPOUT_PATTERNS, records["feature"].shape[1])) >= dropout
            gains = torch.from_numpy(kept) / (1 - dropout)
        patches = Patches(
            torch.from_numpy(records["feature"].copy()).view(torch.bfloat16),
            photos.view(len(records), *windows.shape),
            torch.from_numpy(places),
            gains,
        )
        labelled = torch.from_numpy(records["labelled"].copy())
        return Batch(
            patches,
            # One segment a class, which makes row 0 UNLABELLED and IGNORED_ROW IGNORE.
            torch.from_numpy(records["rows"].take(places, axis=1)).long()[:, None] - 1,
            torch.arange(1, labelled.shape[1]).expand(len(records), -1),
            labelled,
            balance=self._settings.balance,
            seed=int(rng.integers(2**62)),
        )
