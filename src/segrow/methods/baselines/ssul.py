"""SSUL (Cha et al., 2021) without a saliency model: all that is unlabelled is "unknown"."""

from collections import deque
from collections.abc import Collection, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import Sample
from segrow.methods.base import SEPARATE, Batch, Component, Forward, Step
from segrow.methods.baselines.replay import Replay
from segrow.methods.objectives import full_size, weighted_mean
from segrow.models.deeplab import SeparateHeads
from segrow.utils.settings import Settings


def binary_cross_entropy(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """Against one-hot labels, summed over the classes."""
    logits, rows = full_size(forward.student, batch), batch.pixel_rows().clamp(min=0)
    costs = functional.softplus(logits).sum(dim=1) - logits.gather(1, rows[:, None])[:, 0]
    return weighted_mean(costs, batch)


class SsulSettings(Settings):
    threshold: float = Field(0.7, ge=0, le=1)
    """The score that a pseudo-label needs."""


class Ssul(Component):
    """Trains "unknown" and the new head alone."""

    name = "ssul"
    families = (SEPARATE,)
    settings_type = SsulSettings
    settings: SsulSettings

    def begin_step(self, step: Step) -> None:
        step.refuse_known_classes("ssul")
        step.student.network.requires_grad_(False)
        heads = step.student.part(SeparateHeads)
        for head in (heads[0], heads[-1]):
            head.requires_grad_(True)

    def edit_batch(self, batch: Batch, forward: Forward) -> Batch:
        rows, (top, best) = batch.pixel_rows(), full_size(forward.teacher, batch).max(dim=1)
        sure = (rows == 0) & (top.sigmoid() >= self.settings.threshold)
        return batch.with_pixel_rows(torch.where(sure, best, rows))


class SsulMemory(Replay):
    """SSUL-M's images, as many for each class."""

    name = "ssul_memory"
    families = (SEPARATE,)
    default_budget = 100

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        old = self.stored
        shown = [{segment.name for segment in image.segments} for image in old]
        shown += [set(sample.labels.areas()) for sample in step.samples]
        chosen = in_turns(shown, self.contents.budget, step.rng())
        kept = [
            old[i] if i < len(old) else self.pack_whole(step.samples[i - len(old)]) for i in chosen
        ]
        self.hold(step, kept)


def in_turns(shown: Sequence[Collection[str]], count: int, rng: np.random.Generator) -> list[int]:
    """The classes, shuffled, take turns to pick a free image that shows them."""
    order, chosen = rng.permutation(len(shown)).tolist(), dict[int, None]()
    names = rng.permutation(sorted({name for classes in shown for name in classes})).tolist()

    queues = deque(iter([i for i in order if name in shown[i]]) for name in names)
    while queues and len(chosen) < count:
        queue = queues.popleft()
        if (index := next((i for i in queue if i not in chosen), None)) is not None:
            chosen[index] = None
            queues.append(queue)
    return list(chosen)
