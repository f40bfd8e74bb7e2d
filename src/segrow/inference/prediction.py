"""One image's prediction."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segrow.data.images import Colour, Pixels
from segrow.data.names import find_classes
from segrow.data.sample import Labels, ignore_value, values_in
from segrow.inference.objects import Object, objects_of
from segrow.inference.parting import Evidence, part
from segrow.inference.pictures import as_jpeg, legend, overlay, side_by_side
from segrow.utils.errors import listed, needing
from segrow.utils.files import PathLike
from segrow.utils.workspace.checksums import PICTURE_SUFFIXES, check_file, write_picture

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
    _: KW_ONLY
    confidence: NDArray[np.float32]
    """(H, W), from 0 to 1: the probability of each pixel's class."""
    colours: Sequence[Colour] | None = None
    """The overlay's colour for each of `classes`."""
    evidence: Evidence = field(default_factory=Evidence)
    recompute: Callable[[int], NDArray[np.float32]] | None = None
    """Runs the network again, for the probability of the class at a position."""

    @property
    def scale(self) -> float:
        """The factor by which the image was resized for the network."""
        return self.evidence.scale

    def probability(self, name: str) -> NDArray[np.float32]:
        """(H, W): how probable one class is. The network runs again, as no such map is kept."""
        position = self.classes.index(find_classes([name], self.classes, "the model")[0])
        if self.recompute:
            return self.recompute(position)
        return np.where(self.mask == position, self.confidence, np.float32(0))

    @cached_property
    def parts(self) -> Labels:
        """Segments that cover all classes but background. Pixels of no object form crowds."""
        return self.panoptic or part(self.mask, self.confidence, self.classes, self.evidence)

    @cached_property
    def objects(self) -> list[Object]:
        """The objects, the best first."""
        return [one for one in objects_of(self.parts) if not one.is_rest]

    def overlay(self) -> Image.Image:
        """The photo, tinted by class, with an outline around each panoptic segment."""
        segments = self.panoptic.ids if self.panoptic else None
        return overlay(self.image, self.mask, self.classes, segments, self.colours)

    def mask_image(self) -> Image.Image:
        """The mask in grey: 8 bits deep, or 16 for more than 255 classes. Unassigned is white."""
        depth = np.min_scalar_type(ignore_value(len(self.classes)))
        return Image.fromarray(self.mask.astype(depth))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the overlay to a .jpg or .png file."""
        write_picture(check_file(path, PICTURE_SUFFIXES, overwrite=overwrite), self.overlay())

    def to_supervision(self) -> Any:
        """The objects as `supervision.Detections`, whose class ids are positions in `classes`."""
        with needing("supervision"):
            import supervision

        found = self.objects
        return supervision.Detections(
            np.array([one.box for one in found], np.float32).reshape(-1, 4),
            np.array([one.mask for one in found], bool).reshape(-1, *self.mask.shape),
            np.array([one.score for one in found], np.float32),
            np.array([self.classes.index(one.name) for one in found], int),
            data={"class_name": np.array([one.name for one in found], str)},
        )

    def __repr__(self) -> str:
        shown = [self.classes[value] for value in values_in(self.mask) if value >= 0]
        return f"<segrow.Prediction {self.mask.shape[1]}x{self.mask.shape[0]}: {listed(shown)}>"

    def _repr_jpeg_(self) -> bytes:
        shown = [value for value in values_in(self.mask) if value >= 0]
        return as_jpeg(side_by_side(self.overlay(), legend(self.classes, shown, self.colours)))
