"""One image's prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segrow.data.images import Pixels
from segrow.data.sample import Labels, ignore_value, values_in
from segrow.inference.pictures import as_jpeg, legend, overlay, side_by_side
from segrow.utils.errors import listed

UNASSIGNED = -1


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model found in one image."""

    image: Pixels
    mask: NDArray[np.int16]
    """(H, W): each pixel's position in `classes`. A panoptic model may leave some at -1."""
    classes: Sequence[str]
    panoptic: Labels | None = None
    """From a panoptic model: `segments`, and `ids` with each pixel's position in them or -1."""

    def overlay(self) -> Image.Image:
        """The photo, tinted by class, with an outline around each panoptic segment."""
        segments = self.panoptic.ids if self.panoptic else None
        return overlay(self.image, self.mask, self.classes, segments)

    def __repr__(self) -> str:
        shown = [self.classes[value] for value in values_in(self.mask) if value >= 0]
        return f"<segrow.Prediction {self.mask.shape[1]}x{self.mask.shape[0]}: {listed(shown)}>"

    def _repr_jpeg_(self) -> bytes:
        shown = [value for value in values_in(self.mask) if value >= 0]
        return as_jpeg(side_by_side(self.overlay(), legend(self.classes, shown)))

    def mask_image(self) -> Image.Image:
        """The mask in grey: 8 bits deep, or 16 for more than 255 classes. Unassigned is white."""
        depth = np.min_scalar_type(ignore_value(len(self.classes)))
        return Image.fromarray(self.mask.astype(depth))
