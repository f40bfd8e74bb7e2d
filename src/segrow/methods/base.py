"""The hooks through which a method shapes training. A component never owns the update."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import IGNORE, Sample
from segrow.models.dino.network import Patches
from segrow.models.mask2former.decoder import Decoder, QueryOutput
from segrow.models.mask2former.geometry import Sampling
from segrow.models.mask2former.matcher import Matching, match
from segrow.models.segmenter import Segmenter
from segrow.models.transfer import send
from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError, listed
from segrow.utils.settings import Settings

Kind = TypeVar("Kind", bound="Component")

IGNORED_ROW = -1
MOST_INFLATED_BYTES = 2**30
PER_PIXEL, PATCH, SEPARATE = "per-pixel", "patch", "separate-head"
DENSE = (PER_PIXEL, PATCH)
"""The families that classify pixels by a softmax."""
QUERIES = ("selected-query", "learned-query", "exclusive-query", "prompted-query")
SELECTED, LEARNED, EXCLUSIVE, PROMPTED = QUERIES
LIGHT = "mask2former-dino-s"

Tuning = Mapping[str, Mapping[str, Any]]
"""Settings that were measured to be best, under a pattern that "model/family" must match."""


def step_rng(seed: int, number: int, *purpose: int) -> np.random.Generator:
    return np.random.default_rng([seed, number, *purpose])


@dataclass(frozen=True)
class Step:
    """All that a component may know of a step."""

    number: int
    """The step's number, from 1."""
    classes: tuple[str, ...]
    """The classes that this step labels."""
    samples: Sequence[Sample]
    """The step's images, with labels for `classes` alone."""
    student: Segmenter
    teacher: Segmenter | None
    """The frozen model of the step before."""
    seed: int
    epoch: Callable[[], Iterator["Batch"]] = lambda: iter(())
    """Makes one pass over `samples` in augmented batches, for statistics. Each process sees all."""
    components: Sequence["Component"] = ()
    """All components of the step's method."""
    domain: str = ""
    """The name of the kind of images that the step brings."""
    changes_domain: bool = False
    """Whether the step labels known classes in a domain that no earlier step had."""
    earlier_images: int = 0
    """The number of images in all earlier steps."""

    def component(self, kind: type[Kind]) -> Kind | None:
        return next((one for one in self.components if isinstance(one, kind)), None)

    @property
    def old_rows(self) -> list[int]:
        """The classifier rows of the classes that this step does not label."""
        return [row for name, row in self.student.rows.items() if row and name not in self.classes]

    def refuse_known_classes(self, method: str, advice: str = "") -> None:
        """Raise an error if the step labels an old class, for a method that cannot improve one."""
        if known := [
            name for name in self.classes if self.teacher and name in self.teacher.classes
        ]:
            raise SegrowError(
                f"{method} leaves old classes as they are, so it cannot improve {listed(known)}. "
                f"{advice or 'Name'} only new classes in --classes."
            )

    def rng(self, *purpose: int) -> np.random.Generator:
        return step_rng(self.seed, self.number, *purpose)


@dataclass(frozen=True)
class Batch:
    """Augmented crops: the step's own first, then as many again for each component's companions."""

    images: Tensor | Patches
    """(B, 3, H, W) uint8, or for the patch family B patches."""
    ids: Tensor
    """(B, h, w): each pixel's position in `rows`, UNLABELLED or IGNORE."""
    rows: Tensor
    """(B, S): each segment's row of the classifier, or 0 for no segment."""
    labelled: Tensor
    """(B, rows): whether the class was looked for in the image."""
    weights: tuple[float, ...] = (1,)
    """The weight in the supervised loss of each equal part of the batch."""
    balance: float = 0
    """A pixel's weight in that loss falls with its class's share of the part, to this power."""
    class_weight: float | None = None
    """The weight of a query network's class loss."""
    seed: int = 0
    progress: float = 0
    """The share of the step's iterations that came before."""
    image_weights: Tensor | None = None
    """(B,): each image's weight in a per-pixel supervised loss."""

    def with_pixel_rows(self, rows: Tensor) -> "Batch":
        """The batch whose `pixel_rows` are these."""
        every = torch.arange(1, self.labelled.shape[1], device=rows.device)
        return replace(self, ids=rows - 1, rows=every.expand(len(rows), -1))

    def is_own(self, step: Step) -> Tensor:
        """(B,): whether each image is the step's own, and not one from a memory."""
        rows = step.student.rows
        own = send([rows[name] for name in step.classes], self.labelled.device)
        return self.labelled.index_select(1, own).all(dim=1)

    def pixel_rows(self) -> Tensor:
        """(B, h, w): each pixel's row, 0 if unlabelled, or IGNORED_ROW."""
        table = functional.pad(functional.pad(self.rows, (1, 0)), (1, 0), value=IGNORED_ROW)
        return table.gather(1, self.ids.flatten(1) - IGNORE).view_as(self.ids)

    def generator(self, purpose: int) -> torch.Generator:
        return torch.Generator(self.ids.device).manual_seed(self.seed + purpose)

    def to(self, device: torch.device) -> "Batch":
        moved: Any = {
            name: send(value, device) if isinstance(value, Tensor) else value.to(device)
            for name, value in vars(self).items()
            if hasattr(value, "to")
        }
        return replace(self, **moved)


class Forward:
    """The networks' outputs on a batch. Each is computed once, and only if it is asked for."""

    def __init__(self, step: Step, inputs: Tensor | Patches, student: Callable[[Any], Any]) -> None:
        """Wrap a batch's inputs. `student` gives the student's output, with its gradient."""
        self._step, self._inputs, self._run_student = step, inputs, student
        self._matching: Matching | None = None

    @cached_property
    def student(self) -> Any:
        return self._run_student(self._inputs)

    @cached_property
    def teacher(self) -> Any:
        assert self._step.teacher
        return self._step.teacher.run(self._inputs)

    def matching(self, batch: Batch) -> Matching:
        """The student's queries paired with the segments of the batch as it is after all edits."""
        if self._matching is None:
            own = match_queries(self._step, batch, self.student)
            count = fmean(process_group().exchange(own.segment_count))
            self._matching = own._replace(segment_count=count)
        return self._matching


def match_queries(step: Step, batch: Batch, output: QueryOutput) -> Matching:
    settings = step.student.part(Decoder).settings
    class_weight = batch.class_weight or (4 if settings.selects else 2)
    return match(output, batch.ids, batch.rows, class_weight, mask_sampling(step, batch, 0))


def mask_sampling(step: Step, batch: Batch, purpose: int) -> Sampling:
    settings = step.student.part(Decoder).settings
    return Sampling(settings.points, batch.generator(purpose), settings.as_released)


class Component:
    """One idea of a continual method. Every hook is optional; they are listed in calling order.

    Step 1 trains the same with or without components, so that methods can share it: there only
    the hooks that keep the memory are called.
    """

    name: ClassVar[str]
    """Names its section of the settings and of the memory."""
    families: ClassVar[tuple[str, ...]] = DENSE
    settings_type: ClassVar[type[Settings]] = Settings
    tuning: ClassVar[Tuning] = {}
    keeps_memory: ClassVar[bool] = False
    solves: ClassVar[bool] = False
    """Whether it adds later rows in `begin_step` and fits them in `solve`, with no loop. A step
    that changes domain takes the loop all the same, if there is a memory to guard the old ones."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def remember(self, memory: Mapping[str, Tensor]) -> None:
        """Call `load_memory`, and report a memory that it cannot read as damaged."""
        try:
            self.load_memory(memory)
        except (KeyError, ValueError, TypeError, RuntimeError, zlib.error):
            raise SegrowError(f"The model's {self.name} memory is damaged.") from None

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        """Take back what `memory` returned after the step before."""

    def begin_step(self, step: Step) -> None:
        """Prepare for training."""

    def solve(self, most_iterations: int, without: Collection[int] = ()) -> Segmenter:
        """The step's model, fitted to all samples but for those at the positions in `without`."""
        raise NotImplementedError

    def choose_data(self, step: Step, samples: Sequence[Sample]) -> Sequence[Sample]:
        """The uncropped samples to train on, given those chosen so far."""
        return samples

    def training(self, step: Step) -> AbstractContextManager[None]:
        """Encloses all of the step's iterations."""
        return nullcontext()

    def companion_weight(self) -> float:
        """The loss weight of companions. At 0 none are asked for."""
        return 0

    def companion(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """A second uncropped sample to train on beside `sample`, under the same augmentation."""
        raise NotImplementedError

    def edit_batch(self, batch: Batch, forward: Forward) -> Batch:
        """Change the batch's targets, but not its images."""
        return batch

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        """Weighted terms to add to the supervised loss."""
        return {}

    def after_update(self, batch: Batch, forward: Forward) -> None:
        """Take note of the batch just trained on. Each process sees only its share of it."""

    def state(self) -> dict[str, Tensor]:
        """All that `after_update` has changed, to be kept in a checkpoint."""
        return {}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` returned. On resuming, the weights are restored first."""

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        """Update the memory. `samples` are those that were trained on."""

    def memory(self) -> dict[str, Tensor]:
        """What to keep in the model folder."""
        return {}

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        """Remove the classes of `rows` from the memory and rename the others, for `edit`."""


def inflate(packed: Tensor) -> bytes:
    """Undo zlib, up to a size that no true memory reaches."""
    reader = zlib.decompressobj()
    data = reader.decompress(packed.numpy().data, MOST_INFLATED_BYTES)
    if not reader.eof:
        raise ValueError("it is cut short or too large")
    return data


def byte_tensor(data: bytes) -> Tensor:
    """Bytes in a form that a memory can hold."""
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
