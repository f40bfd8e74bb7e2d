"""A network together with the names of its classes."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND
from segrow.data.sample import Task
from segrow.inference.card import ModelCard
from segrow.inference.host import Host
from segrow.inference.parting import Array, Parting
from segrow.inference.pipeline import Pipeline
from segrow.inference.scales import View
from segrow.models.frozen import FrozenBackbone
from segrow.models.network import Network, seeded
from segrow.models.precision import Precision, autocast

Part = TypeVar("Part")


class Predictor(Protocol):
    """A segmenter, or a host before anything was added to it."""

    @property
    def predicted_classes(self) -> tuple[str, ...]: ...
    def segment(self, image: Pixels) -> NDArray[np.int16]: ...


@dataclass(frozen=True)
class Segmenter:
    network: Network
    classes: tuple[str, ...]
    """The learned classes in the order of the network's rows, from row 1."""
    has_background: bool
    """Whether predictions may hold row 0, "unlabelled", under the name background."""
    task: Task = "semantic"
    things: frozenset[str] = frozenset()
    """In the panoptic task, the classes whose objects are told apart."""
    precision: Precision = "auto"
    dropped: frozenset[str] = frozenset()
    """Rows that no longer are classes. They still claim their pixels, for the background."""
    host: Host | None = None
    """It names the pixels that the network leaves as background."""
    views: tuple[View, ...] = ()
    partings: tuple[Parting, ...] = ()

    @property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate((BACKGROUND, *self.classes))}

    @property
    def predicted_classes(self) -> tuple[str, ...]:
        return (
            (*self.host.predicted_classes, *self.own_classes[1:]) if self.host else self.own_classes
        )

    @property
    def own_classes(self) -> tuple[str, ...]:
        """The classes that the network predicts, without those of a host."""
        kept = (name for name in self.classes if name not in self.dropped)
        return (BACKGROUND, *kept) if self.has_background else tuple(kept)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def part(self, kind: type[Part]) -> Part:
        """The network, or its first module of a type that its family is known to have."""
        return next(one for one in self.network.modules() if isinstance(one, kind))

    def grown(
        self,
        classes: Collection[str],
        things: Collection[str] = (),
        seed: int = 0,
        *,
        with_rows: bool = True,
    ) -> "Segmenter":
        """A copy that also has `classes`. Without `with_rows`, the caller must add their rows."""
        added = [name for name in classes if name not in self.classes]
        network = copy.deepcopy(self.network)
        if with_rows:
            with seeded(seed):
                network.grow(len(added))
        all_things = self.things.union(name for name in added if name in things)
        return replace(self, network=network, classes=(*self.classes, *added), things=all_things)

    def arithmetic(self) -> torch.autocast:
        return autocast(self.precision, self.device)

    def run(self, inputs: Any) -> Any:
        """The network's output on a training batch, without gradient."""
        with torch.no_grad(), self.arithmetic():
            return self.network.training_output(inputs)

    def segment(self, image: Pixels, among: Sequence[str] | None = None) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in `among` or else in `predicted_classes`."""
        return self.pipeline(among).segment(image)

    def pipeline(self, among: Sequence[str] | None = None) -> Pipeline:
        """What predicts with this network: all of its classes and its host's, or only `among`."""
        names, classes = among or self.own_classes, tuple(among or self.predicted_classes)
        places = {name: position for position, name in enumerate(classes)}
        card = ModelCard(
            classes,
            tuple(places.get(n, 0) if n in names else 0 for n in self._competing(names)),
            self.network.sizing,
            self.task,
            tuple(sorted(self.things)),
            self.network.settings.photos,
            self.network.scores,
            self.network.finds_segments and self.task == "panoptic",
            () if among else self.views,  # Training has sized its samples already.
            () if among else self.partings,
        )
        scores = partial(self._on_arrays, partial(self.class_scores, names=names))
        host = None if among else self.host
        is_frozen = any(isinstance(one, FrozenBackbone) for one in self.network.children())
        foresee = self._foresee if is_frozen and self.device.type == "cuda" else None
        return Pipeline(card, scores, partial(self._on_arrays, self.segments), host, foresee)

    def class_scores(self, window: Tensor, *core: Tensor, names: Sequence[str]) -> list[Tensor]:
        """`Pipeline.class_scores` on tensors."""
        rows = self.rows
        competing = [rows[name] for name in self._competing(names)]
        found = self.network.class_scores(window.permute(2, 0, 1), core, competing)
        return [part for part in found if part is not None]

    def segments(self, window: Tensor, padding: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`Pipeline.segments` on tensors. A segment that was dropped has the position -1."""
        ids, rows, scores = self.network.segments(window.permute(2, 0, 1), padding)
        places = {name: position for position, name in enumerate(self.own_classes)}
        positions = rows.new_tensor([-1, *(places.get(name, -1) for name in self.classes)])
        return ids, positions[rows], scores

    def _foresee(self, windows: Pixels) -> None:
        images = torch.from_numpy(windows).to(self.device).permute(0, 3, 1, 2)
        with self.arithmetic():
            self.part(FrozenBackbone).foresee(images)

    def _competing(self, names: Sequence[str]) -> list[str]:
        """`names`, and then the dropped classes, whose pixels go to background."""
        return [*names, *sorted(self.dropped.difference(names) if names[0] == BACKGROUND else ())]

    def _on_arrays(self, function: Callable[..., Any], *arrays: Array) -> list[Array]:
        with torch.no_grad(), self.arithmetic():
            result = function(*(torch.from_numpy(array).to(self.device) for array in arrays))
        return [part.cpu().numpy() for part in result]
