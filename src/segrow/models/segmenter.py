"""A network together with the names of its classes."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels, Segment, Task
from segrow.data.transforms import resize_ids, resize_image
from segrow.models.dino.network import Patches
from segrow.models.host import Host
from segrow.models.mask2former.network import Mask2Former
from segrow.models.network import Network, seeded
from segrow.models.precision import Precision, autocast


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
        """Those that the network predicts."""
        kept = (name for name in self.classes if name not in self.dropped)
        return (BACKGROUND, *kept) if self.has_background else tuple(kept)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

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

    def run(self, images: Tensor | Patches) -> Any:
        """The network's output on a batch, without gradient."""
        with torch.no_grad(), self.arithmetic():
            return self.network(images)

    def segment(self, image: Pixels, among: Sequence[str] | None = None) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in `among` or else in `predicted_classes`."""
        if self.host and not among:
            own, first = self.segment(image, self.own_classes), len(self.host.predicted_classes)
            return np.where(own > 0, own + (first - 1), self.host.segment(image))
        pixels, names = self._input(image), among or self.own_classes
        allowed = self.competing_rows(names)
        with torch.no_grad(), self.arithmetic():
            best = self.network.label(pixels, (image.shape[0], image.shape[1]), allowed)
        if len(allowed) > len(names):
            best = best.masked_fill(best >= len(names), 0)
        return best.to("cpu", torch.int16).numpy()

    def competing_rows(self, names: Sequence[str]) -> list[int]:
        """Those of `names`, then the dropped ones, whose pixels go to background."""
        hidden, rows = self.dropped.difference(names) if names[0] == BACKGROUND else (), self.rows
        return [rows[name] for name in (*names, *sorted(hidden))]

    def find_segments(self, image: Pixels) -> Labels:
        """Panoptic segments: one for each object, and one for each class of stuff."""
        assert isinstance(self.network, Mask2Former)
        with torch.no_grad(), self.arithmetic():
            found = self.network.segments(self._input(image), (image.shape[0], image.shape[1]))
        ids = resize_ids(found.ids.to("cpu", torch.int16).numpy(), image.shape[:2])
        names = list(self.rows)
        pairs = zip(found.rows.tolist(), found.scores.tolist(), strict=True)
        segments = tuple(Segment(names[row], score=score) for row, score in pairs)
        labels = Labels(ids, segments, frozenset(self.classes))
        return labels.relabel({name: name for name in self.predicted_classes}).joined(self.things)

    def _input(self, image: Pixels) -> Tensor:
        image = resize_image(image, self.network.working_size(image))
        return torch.from_numpy(image).permute(2, 0, 1).to(self.device)
