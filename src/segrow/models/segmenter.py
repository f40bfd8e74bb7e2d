"""A network together with the names of its classes."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels, Segment, Task
from segrow.data.transforms import resize_ids, resize_image, working_size
from segrow.models.mask2former.network import Mask2Former
from segrow.models.network import Network
from segrow.models.precision import Precision, autocast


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

    @property
    def rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate((BACKGROUND, *self.classes))}

    @property
    def predicted_classes(self) -> tuple[str, ...]:
        return (BACKGROUND, *self.classes) if self.has_background else self.classes

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def grown(self, classes: Collection[str], things: Collection[str] = ()) -> "Segmenter":
        """A copy with a row for each of `classes` that is new."""
        added = [name for name in classes if name not in self.classes]
        network = copy.deepcopy(self.network)
        network.grow(len(added))
        all_things = self.things.union(name for name in added if name in things)
        return replace(self, network=network, classes=(*self.classes, *added), things=all_things)

    def arithmetic(self) -> torch.autocast:
        return autocast(self.precision, self.device)

    def run(self, images: Tensor) -> Any:
        """The network's output on a batch, without gradient."""
        with torch.no_grad(), self.arithmetic():
            return self.network(images)

    def segment(self, image: Pixels, among: Sequence[str] | None = None) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in `among` or else in `predicted_classes`."""
        pixels, rows = self._input(image), self.rows
        allowed = [rows[name] for name in among or self.predicted_classes]
        with torch.no_grad(), self.arithmetic():
            best = self.network.label(pixels, (image.shape[0], image.shape[1]), allowed)
        return best.to("cpu", torch.int16).numpy()

    def find_segments(self, image: Pixels) -> Labels:
        """Panoptic segments: one for each object, and one for each class of stuff."""
        assert isinstance(self.network, Mask2Former)
        with torch.no_grad(), self.arithmetic():
            found = self.network.segments(self._input(image), (image.shape[0], image.shape[1]))
        ids = resize_ids(found.ids.to("cpu", torch.int16).numpy(), image.shape[:2])
        segments = tuple(Segment(self.classes[row - 1]) for row in found.rows.tolist())
        return Labels(ids, segments, frozenset(self.classes)).joined(self.things)

    def _input(self, image: Pixels) -> Tensor:
        settings, side = self.network.settings, self.network.input_side
        image = resize_image(image, working_size(image, settings.short_side, settings.enlarge))
        if side:
            image = resize_image(image, (side, side))
        return torch.from_numpy(image).permute(2, 0, 1).to(self.device)
