"""Batches as a pure function of the seed, the step and the iteration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
import torch

from segrow.data.released_augmentation import Mask2FormerAugmentation
from segrow.data.sample import Sample
from segrow.data.transforms import Augmentation, mirror
from segrow.methods.base import Batch, Component
from segrow.models.segmenter import Segmenter
from segrow.training.config import TrainingSettings
from segrow.utils.distributed import process_group
from segrow.utils.progress import read_ahead, track

ORDER, AUGMENTATION, COMPANION, LOSSES, POOL = range(1, 6)
"""Separate random streams, so that every method sees the same crops of the same images."""


class BatchSource(ABC):
    """A step's batches: for training once `prepare` has been called, and for statistics always."""

    sample_cache_bytes: ClassVar[int] = 0
    """How much of the samples is worth keeping decoded."""

    def __init__(
        self,
        student: Segmenter,
        samples: Sequence[Sample],
        settings: TrainingSettings,
        rng: Callable[..., np.random.Generator],
    ) -> None:
        """Draw from `samples`. `rng` gives the step's generator for a numbered purpose."""
        self._student, self._samples, self._settings = student, samples, settings
        self._step_rng, self._group = rng, process_group()

    def prepare(self, chosen: Sequence[Sample], components: Sequence[Component]) -> None:
        """Train on the `chosen` samples, and on the companions that `components` give them."""
        self._chosen, self._sources = chosen, [one for one in components if one.companion_weight()]

    @abstractmethod
    def __call__(self, iteration: int) -> Batch:
        """This process's share of the iteration's batch."""

    @abstractmethod
    def epoch(self) -> Iterator[Batch]:
        """All of the data once, on the student's device."""

    def _rng(self, stream: int, iteration: int) -> np.random.Generator:
        """This process's own generator for one iteration."""
        return self._step_rng(stream, iteration * self._group.size + self._group.rank)


def part_weights(sources: Sequence[Component]) -> tuple[float, ...]:
    return (1, *(source.companion_weight() for source in sources))


class CropBatches(BatchSource):
    sample_cache_bytes = 2**30

    def __call__(self, iteration: int) -> Batch:
        draws, rng = self._group.share(self._draws(iteration)), self._rng(LOSSES, iteration)
        return self._batch(draws, rng, self._chosen, self._sources)

    def epoch(self) -> Iterator[Batch]:
        def whole(iteration: int) -> Batch:
            rng = self._step_rng(LOSSES, iteration)
            return self._batch(self._draws(iteration), rng, self._samples, ())

        count = math.ceil(len(self._samples) / self._settings.batch_size)
        for batch in track(read_ahead(whole, range(count), 1), count, "Passing over the images"):
            yield batch.to(self._student.device)

    @cached_property
    def _epoch_order(self) -> Callable[[int, int], np.ndarray]:
        rng = self._step_rng
        return lru_cache(2)(lambda epoch, count: rng(ORDER, epoch).permutation(count))

    def _draws(self, iteration: int) -> range:
        size = self._settings.batch_size
        return range(iteration * size, (iteration + 1) * size)

    def _batch(
        self,
        draws: Sequence[int],
        rng: np.random.Generator,
        samples: Sequence[Sample],
        sources: Sequence[Component],
    ) -> Batch:
        views, student = [self._views(draw, samples, sources) for draw in draws], self._student
        crops, row_of = [crop for part in zip(*views, strict=True) for crop in part], student.rows
        targets = [student.network.targets(c.labels, student.task, student.things) for c in crops]
        rows = np.zeros((len(crops), max(len(labels.segments) for labels in targets)), np.int64)
        for own, labels in zip(rows, targets, strict=True):
            own[: len(labels.segments)] = [row_of[segment.name] for segment in labels.segments]
        return Batch(
            torch.from_numpy(np.stack([crop.image for crop in crops])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([labels.ids for labels in targets], dtype=np.int64)),
            torch.from_numpy(rows),
            torch.tensor([[name in labels.labelled for name in row_of] for labels in targets]),
            part_weights(sources),
            self._settings.balance,
            self._settings.class_weight,
            int(rng.integers(2**62)),
        )

    def _views(
        self, draw: int, samples: Sequence[Sample], sources: Sequence[Component]
    ) -> list[Sample]:
        """The crop of one drawn sample, then those of its companions."""
        settings = self._settings
        assert settings.crop
        epoch, position = divmod(draw, len(samples))
        sample = samples[self._epoch_order(epoch, len(samples))[position]]
        rng = self._step_rng(COMPANION, draw)
        views = [sample, *(source.companion(sample, rng) for source in sources)]
        rng, crop, scales = self._step_rng(AUGMENTATION, draw), settings.crop, settings.scales
        augment = (
            Mask2FormerAugmentation.draw(rng, crop, scales)
            if settings.augmentation == "mask2former"
            else Augmentation.draw(rng, crop, scales, settings.jitter, settings.colour_jitter)
        )
        if self._student.network.input_side:
            # Two views of each image are few enough for their features to be cached.
            return [mirror(view) for view in views] if augment.flip else views
        return [augment(view) for view in views]
