"""Batches as a pure function of the seed, the step and the iteration."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from segrow.data.sample import Sample
from segrow.data.transforms import Augmentation
from segrow.engine.config import TrainingSettings
from segrow.methods.component import IGNORED_ROW, Batch, Component, Step

ORDER, AUGMENTATION, COMPANION = 1, 2, 3
"""Separate random streams, so that every method sees the same crops of the same images."""


class Batches:
    def __init__(
        self,
        step: Step,
        samples: Sequence[Sample],
        components: Sequence[Component],
        settings: TrainingSettings,
    ) -> None:
        self._step, self._samples, self._settings = step, samples, settings
        self._sources = [component for component in components if component.companion_weight()]
        self._rows = step.student.rows
        self._epoch_order = lru_cache(2)(
            lambda epoch: step.rng(ORDER, epoch).permutation(len(samples))
        )

    def __call__(self, iteration: int) -> Batch:
        size = self._settings.batch_size
        views = [self._views(draw) for draw in range(iteration * size, (iteration + 1) * size)]
        crops = [crop for part in zip(*views, strict=True) for crop in part]
        rows = [
            crop.labels.paint(
                [self._rows[segment.name] for segment in crop.labels.segments],
                unlabelled=0,
                ignore=IGNORED_ROW,
            )
            for crop in crops
        ]
        return Batch(
            torch.from_numpy(np.stack([crop.image for crop in crops])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack(rows, dtype=np.int64)),
            (1, *(source.companion_weight() for source in self._sources)),
            self._settings.balance,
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
            self._step.rng(AUGMENTATION, draw), settings.crop, settings.scales, settings.jitter
        )
        return [augment(view) for view in views]
