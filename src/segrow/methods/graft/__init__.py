"""Graft: linear rows on a head that stays as it is, kept in check by stored features."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from segrow.data.sample import Sample
from segrow.data.transforms import mirror
from segrow.methods.base import IGNORED_ROW, PATCH, Batch, Component, Forward, Step
from segrow.methods.graft.fit import GraftFit, GraftSettings
from segrow.methods.graft.memory import FeatureMemory, places_in_class
from segrow.methods.graft.retraining import Retraining, completed_rows
from segrow.models.dino.head import PatchHead
from segrow.models.dino.network import Patches
from segrow.models.segmenter import Segmenter
from segrow.utils.progress import read_ahead, track

DEFAULT_KILOBYTES = (48.0, 3900.0)
MOST_PATCHES_A_PHOTO, FEWEST_PATCHES_A_PHOTO = 600, 8
PATCHES_A_CLASS, PATCHES_MORE_A_PHOTO, MOST_PATCHES = 2000, 400, 60_000
"""A step draws the first for each class and the second for each photo, up to the third."""
MOST_MIRRORED = 3
DRAWING, REMEMBERING = 71, 72
"""Random streams of this method's own, apart from all others of a step."""


class Graft(Component):
    name = "graft"
    families = (PATCH,)
    settings_type = GraftSettings
    keeps_memory = True
    solves = True
    settings: GraftSettings

    def __init__(self, settings: GraftSettings) -> None:
        super().__init__(settings)
        self.store: FeatureMemory | None = None
        self._fit: GraftFit | None = None
        self._retraining: Retraining | None = None
        self._settle_sizes(DEFAULT_KILOBYTES)

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        self.store = FeatureMemory.load(memory)
        self._settle_sizes(memory["kilobytes"].tolist())

    def memory(self) -> dict[str, Tensor]:
        return self.store.tensors() | {"kilobytes": torch.tensor(self._sizes)} if self.store else {}

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        assert self.store
        quotas = torch.full((2**15,), len(self.store.rows))
        self.store = self.store.within(quotas.index_fill(0, torch.tensor(rows).long(), 0))

    def begin_step(self, step: Step) -> None:
        student, count = step.student, len(step.samples)
        assert step.teacher
        if self.settings.strict:
            step.refuse_known_classes("graft-strict", "Use --method graft, or name")
        if step.changes_domain and self.store:
            self._retraining = Retraining(step, self.store)
            self._retraining.renormalise()
            return
        step.student.part(PatchHead).graft(sorted(student.rows[name] for name in step.classes))
        self._new = set(step.classes).difference(step.teacher.classes)
        self._fit = GraftFit(student, step.classes, self.store, self.settings)
        total = PATCHES_A_CLASS * len(step.classes) + PATCHES_MORE_A_PHOTO * count
        each = np.clip(
            min(total, MOST_PATCHES) // count, FEWEST_PATCHES_A_PHOTO, MOST_PATCHES_A_PHOTO
        )
        mirrors = self.settings.mirror and count <= MOST_MIRRORED * len(step.classes)
        loaded = read_ahead(step.samples.__getitem__, range(count), 1)
        for index, sample in enumerate(track(loaded, count, "Extracting features")):
            views = [sample, mirror(sample)] if mirrors else [sample]
            self._fit.add(views, each, step.rng(DRAWING, index))

    def solve(self, most_iterations: int, without: Collection[int] = ()) -> Segmenter:
        assert self._fit
        return self._fit.fitted(self._new, most_iterations, without)

    def edit_batch(self, batch: Batch, forward: Forward) -> Batch:
        assert self._retraining
        return batch.with_pixel_rows(completed_rows(self._retraining.step, batch))

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        assert self._retraining
        return self._retraining.losses(batch)

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        store, taken = self.store, torch.zeros(len(step.student.rows), dtype=torch.long)
        features, all_rows = [], []
        for own, rows in self._random_patches(step):
            store = store or FeatureMemory.empty(own, step.domain)
            store = store if store.has_domain(step.domain) else store.with_domain(own, step.domain)
            room = (self._quotas(step, store) - taken)[rows]
            kept = (rows != IGNORED_ROW) & (places_in_class(rows) < room)
            taken += rows[kept].bincount(minlength=len(taken))
            features.append(own[kept])
            all_rows.append(rows[kept])
        assert store
        grown = store.with_more(torch.cat(features), torch.cat(all_rows), len(samples), step.domain)
        self.store = grown.within(self._quotas(step, store))

    def _random_patches(self, step: Step) -> Iterator[tuple[Tensor, Tensor]]:
        """Features in random order, each with the row of one of its pixels."""
        if not self._fit:
            for batch in step.epoch():
                rows = completed_rows(step, batch)[:, 0, 0]
                yield cast(Patches, batch.images).features.cpu(), rows.cpu()
            return
        photos, rng = self._fit.photos, step.rng(REMEMBERING)
        rows = torch.cat([one.rows.where(one.rows > 0, one.rivals) for one in photos]).cpu()
        weights = torch.cat([one.weights for one in photos]).cpu().numpy()
        # Drawing by weight undoes the examples' bias to edges.
        order = torch.from_numpy((rng.exponential(size=len(weights)) / weights).argsort())
        features = torch.cat([one.features for one in photos]).cpu()
        yield features[order], rows[order, rng.integers(rows.shape[1], size=len(rows))]

    def _settle_sizes(self, before: Sequence[float]) -> None:
        asked = (self.settings.class_kilobytes, self.settings.shared_kilobytes)
        self._sizes = [old if new is None else new for old, new in zip(before, asked, strict=True)]

    def _quotas(self, step: Step, store: FeatureMemory) -> Tensor:
        """How many features each row may keep. Background gets half of the shared part."""
        (own, shared), student = self._sizes, step.student
        background = shared / 2 * student.has_background
        count = len(student.classes) - len(student.dropped)
        each = own + (shared - background) / count
        kilobytes = [background, *(each * (c not in student.dropped) for c in student.classes)]
        return (torch.tensor(kilobytes) * 1000 / store.bytes_each).long()
