"""The hooks through which a method shapes training. A component never owns the update."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from segrow.data.sample import Sample
from segrow.models.segmenter import Segmenter
from segrow.settings import Settings

IGNORED_ROW = -1


@dataclass(frozen=True)
class Step:
    """All that a component may know of a step."""

    number: int
    """From 1."""
    classes: tuple[str, ...]
    """The classes that this step labels."""
    samples: Sequence[Sample]
    """The step's images, with labels for `classes` alone."""
    student: Segmenter
    teacher: Segmenter | None
    """The frozen model of the step before."""
    seed: int

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number, *purpose])


@dataclass(frozen=True)
class Batch:
    """Augmented crops: the step's own first, then as many again for each component's companions."""

    images: Tensor
    """(B, 3, H, W) uint8."""
    rows: Tensor
    """(B, H, W): each pixel's classifier row, 0 if unlabelled, or IGNORED_ROW."""
    weights: tuple[float, ...]
    """The weight in the supervised loss of each equal part of the batch."""
    balance: float = 0
    """A pixel's weight in that loss falls with its class's share of the part, to this power."""


class Forward:
    """The networks' outputs on a batch. The teacher runs once, and only if it is asked for."""

    def __init__(self, student: Any, run_teacher: Callable[[], Any]) -> None:
        self.student = student
        self._run_teacher = run_teacher

    @cached_property
    def teacher(self) -> Any:
        return self._run_teacher()


class Component:
    """One idea of a continual method. Every hook is optional; they are listed in calling order.

    Step 1 trains the same with or without components, so that methods can share it: there only
    the hooks that keep the memory are called.
    """

    name: ClassVar[str]
    """Names its section of the settings and of the memory."""
    families: ClassVar[tuple[str, ...]] = ("per-pixel",)
    settings_type: ClassVar[type[Settings]] = Settings
    stores_pixels: ClassVar[bool] = False

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        """Take back what `memory` returned after the step before."""

    def begin_step(self, step: Step) -> None:
        """Prepare for training."""

    def choose_data(self, step: Step, samples: Sequence[Sample]) -> Sequence[Sample]:
        """The uncropped samples to train on, given those chosen so far."""
        return samples

    def companion_weight(self) -> float:
        """The loss weight of companions. At 0 none are asked for."""
        return 0

    def companion(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """A second uncropped sample to train on beside `sample`, under the same augmentation."""
        raise NotImplementedError

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        """Weighted terms to add to the supervised loss."""
        return {}

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        """Update the memory. `samples` are those that were trained on."""

    def memory(self) -> dict[str, Tensor]:
        """What to keep in the model folder."""
        return {}
