"""PLOP's local POD: the student's feature maps must keep the teacher's row and column means."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from segrow.methods.base import EXCLUSIVE, PER_PIXEL, Batch, Component, Forward, Step
from segrow.utils.settings import Settings

GRIDS = (1, 2, 4)
PIXEL_WEIGHT, QUERY_WEIGHT = 0.01, 0.001


class PodSettings(Settings):
    weight: float | None = Field(None, ge=0)
    """The weight of the feature maps' loss. By default 0.01, or 0.001 for a query network."""
    logit_weight: float = Field(0.0005, ge=0)


class LocalPod(Component):
    name = "pod"
    families = (PER_PIXEL, EXCLUSIVE)
    settings_type = PodSettings
    settings: PodSettings

    @contextmanager
    def training(self, step: Step) -> Iterator[None]:
        assert step.teacher
        self._per_pixel = step.student.network.settings.family == PER_PIXEL
        self._new_share = len(step.classes) / (len(step.student.classes) + self._per_pixel)
        self._seen: tuple[dict[int, Any], ...] = ({}, {})
        with ExitStack() as hooks:
            for model, seen in zip((step.student, step.teacher), self._seen, strict=True):
                for index, part in enumerate(model.network.distilled_parts()):
                    hooks.enter_context(_watch(part, partial(seen.__setitem__, index)))
            yield

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        pairs = list(zip(*(_maps([*seen.values()]) for seen in self._seen), strict=True))
        weight = self.settings.weight
        if weight is None:
            weight = PIXEL_WEIGHT if self._per_pixel else QUERY_WEIGHT
        if not self._per_pixel:  # CoMFormer's form, which does not square.
            mean = torch.stack([distance(*pair) for pair in pairs]).mean()
            return {"pod": weight * math.sqrt(self._new_share) * mean}
        logits, old = forward.student.logits, forward.teacher.logits.shape[1]
        unlabelled = logits[:, :1] + logits[:, old:].sum(dim=1, keepdim=True)
        pairs.append((torch.cat([unlabelled, logits[:, 1:old]], dim=1), forward.teacher.logits))
        *features, last = (distance(a.float().square(), b.float().square()) for a, b in pairs)
        total = weight * sum(features) + self.settings.logit_weight * last
        return {"pod": total / len(pairs) / math.sqrt(self._new_share)}


def distance(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean distance between maps (B, C, h, w), over every cell's row and column means."""
    change, (height, width) = student.float() - teacher, student.shape[2:]
    sizes = [
        size for grid in GRIDS for size in ((height, min(grid, width)), (min(grid, height), width))
    ]
    means = [functional.adaptive_avg_pool2d(change, size).flatten(1) for size in sizes]
    norms: Tensor = torch.linalg.vector_norm(torch.cat(means, dim=1), dim=1)
    return norms.mean()


def _watch(part: nn.Module, note: Any) -> Any:
    if isinstance(part, nn.ReLU):  # It works in place.
        return part.register_forward_pre_hook(lambda _, inputs: note(inputs[0].clone()))
    return part.register_forward_hook(lambda _, __, output: note(output))


def _maps(nested: Any) -> list[Tensor]:
    return [nested] if isinstance(nested, Tensor) else [m for part in nested for m in _maps(part)]
