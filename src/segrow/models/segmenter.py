"""A network together with the names of its classes."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND
from segrow.data.transforms import shrink_image
from segrow.models.network import Network
from segrow.models.precision import Precision, autocast


@dataclass(frozen=True)
class Segmenter:
    network: Network
    classes: tuple[str, ...]
    """The learned classes in the order of the network's rows, from row 1."""
    has_background: bool
    """Whether predictions may hold row 0, "unlabelled", under the name background."""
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

    def grown(self, classes: Collection[str]) -> "Segmenter":
        """A copy with a row for each of `classes` that is new."""
        added = [name for name in classes if name not in self.classes]
        network = copy.deepcopy(self.network)
        network.grow(len(added))
        return replace(self, network=network, classes=(*self.classes, *added))

    def segment(self, image: Pixels, among: Sequence[str] | None = None) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in `among` or else in `predicted_classes`."""
        small = shrink_image(image, self.network.settings.short_side)
        pixels = torch.from_numpy(small).permute(2, 0, 1).to(self.device)
        rows = self.rows
        allowed = [rows[name] for name in among or self.predicted_classes]
        with torch.no_grad(), autocast(self.precision, self.device):
            best = self.network.label(pixels, (image.shape[0], image.shape[1]), allowed)
        return best.to("cpu", torch.int16).numpy()
