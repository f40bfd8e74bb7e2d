"""Batches as a pure function of the seed, the step and the iteration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch

from segrow.data.sample import Labels, Sample
from segrow.data.transforms import Augmentation, mirror, resize_ids
from segrow.methods.base import QUERIES, Batch, Component, Step
from segrow.training.config import TrainingSettings
from segrow.utils.distributed import process_group
from segrow.utils.progress import read_ahead, track

ORDER, AUGMENTATION, COMPANION, LOSSES, POOL = range(1, 6)
"""Separate random streams, so that every method sees the same crops of the same images."""


class BatchSource(ABC):
    def __init__(
        self,
        step: Step,
        samples: Sequence[Sample],
        components: Sequence[Component],
        settings: TrainingSettings,
    ) -> None:
        self._step, self._samples, self._settings, self._group = (
            step,
            samples,
            settings,
            process_group(),
        )
        self._sources = [component for component in components if component.companion_weight()]
        self._weights = (1, *(source.companion_weight() for source in self._sources))

    def prepare(self) -> None:  # noqa: B027
        """Do what would otherwise hold up the first iteration."""

    @abstractmethod
    def __call__(self, iteration: int) -> Batch:
        """This process's share of the iteration's batch."""

    @abstractmethod
    def epoch(self) -> Iterator[Batch]:
        """All of the data once, on the student's device."""

    def _rng(self, stream: int, iteration: int) -> np.random.Generator:
        """Each process has its own."""
        return self._step.rng(stream, iteration * self._group.size + self._group.rank)


class Batches(BatchSource):
    def __call__(self, iteration: int) -> Batch:
        return self._batch(self._group.share(self._draws(iteration)), self._rng(LOSSES, iteration))

    def epoch(self) -> Iterator[Batch]:
        def whole(iteration: int) -> Batch:
            return self._batch(self._draws(iteration), self._step.rng(LOSSES, iteration))

        count = math.ceil(len(self._samples) / self._settings.batch_size)
        for batch in track(read_ahead(whole, range(count), 1), count, "Passing over the images"):
            yield batch.to(self._step.student.device)

    @cached_property
    def _epoch_order(self) -> Callable[[int], np.ndarray]:
        step, count = self._step, len(self._samples)
        return lru_cache(2)(lambda epoch: step.rng(ORDER, epoch).permutation(count))

    def _draws(self, iteration: int) -> range:
        size = self._settings.batch_size
        return range(iteration * size, (iteration + 1) * size)

    def _batch(self, draws: Sequence[int], rng: np.random.Generator) -> Batch:
        views, row_of = [self._views(draw) for draw in draws], self._step.student.rows
        crops = [crop for part in zip(*views, strict=True) for crop in part]
        targets = [self._targets(crop.labels) for crop in crops]
        rows = np.zeros((len(crops), max(len(labels.segments) for labels in targets)), np.int64)
        for own, labels in zip(rows, targets, strict=True):
            own[: len(labels.segments)] = [row_of[segment.name] for segment in labels.segments]
        return Batch(
            torch.from_numpy(np.stack([crop.image for crop in crops])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([labels.ids for labels in targets], dtype=np.int64)),
            torch.from_numpy(rows),
            torch.tensor([[name in labels.labelled for name in row_of] for labels in targets]),
            self._weights,
            self._settings.balance,
            self._settings.class_weight,
            int(rng.integers(2**62)),
        )

    def _views(self, draw: int) -> list[Sample]:
        """The crop of one drawn sample, then those of its companions."""
        settings = self._settings
        assert settings.crop
        epoch, position = divmod(draw, len(self._samples))
        sample = self._samples[self._epoch_order(epoch)[position]]
        rng = self._step.rng(COMPANION, draw)
        views = [sample, *(source.companion(sample, rng) for source in self._sources)]
        augment = Augmentation.draw(
            self._step.rng(AUGMENTATION, draw),
            settings.crop,
            settings.scales,
            settings.jitter,
            settings.colour_jitter,
        )
        if self._step.student.network.input_side:
            # Two views of each image are few enough for their features to be cached.
            return [mirror(view) for view in views] if augment.flip else views
        return [augment(view) for view in views]

    def _targets(self, labels: Labels) -> Labels:
        student = self._step.student
        if student.network.settings.family not in QUERIES:
            return labels
        if side := student.network.target_side:
            labels = replace(labels, ids=resize_ids(labels.ids, (side, side)))
        return (labels.without_crowds() if student.task == "panoptic" else labels).joined(
            student.things
        )
