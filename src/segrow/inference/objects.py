"""The objects of a prediction."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from segrow.data.rle import Region, Size
from segrow.data.runs import runs_of
from segrow.data.sample import Labels
from segrow.inference.outlines import Polygon, polygons_of


@dataclass(frozen=True, eq=False)
class Object:
    """One object in an image."""

    name: str
    score: float
    """From 0 to 1: the mean confidence of its pixels."""
    region: Region = field(repr=False)
    """Its mask, cut to its box."""
    size: Size = field(repr=False)
    """The (height, width) of the image."""
    is_rest: bool = field(default=False, repr=False)
    """Whether it is no object, but the specks and doubtful parts of its class together."""

    @property
    def area(self) -> int:
        """In pixels."""
        return int(np.count_nonzero(self.region.mask))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(x0, y0, x1, y1), such that `image[y0:y1, x0:x1]` just holds it."""
        top, left, pixels = self.region
        return left, top, left + pixels.shape[1], top + pixels.shape[0]

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Its pixels in the whole image (H, W). The array is made anew each time."""
        whole = np.zeros(self.size, bool)
        self.region.within(whole)[:] = self.region.mask
        return whole

    @cached_property
    def polygons(self) -> list[Polygon]:
        """An `outline` and its `holes` for each connected part."""
        return polygons_of(self.region)


def objects_of(labels: Labels) -> list[Object]:
    """One for each segment that has pixels, the best first."""
    height, width = labels.ids.shape
    lengths, ids, ys = runs_of(labels.ids, np.arange(height, dtype=np.int32).repeat(width))
    xs, own = (lengths.cumsum() - lengths) % width, ids >= 0
    starts, stops = (np.full((len(labels.segments), 2), end) for end in (height + width, 0))
    np.minimum.at(starts, ids[own], np.stack([ys, xs], axis=1)[own])
    np.maximum.at(stops, ids[own], np.stack([ys + 1, xs + lengths], axis=1)[own])
    found = [
        Object(one.name, one.score or 0, Region(top, left, pixels), (height, width), one.crowd)
        for index, (one, (top, left), (bottom, right)) in enumerate(
            zip(labels.segments, starts.tolist(), stops.tolist(), strict=True)
        )
        if (pixels := labels.ids[top:bottom, left:right] == index).size
    ]
    return sorted(found, key=lambda one: (one.is_rest, -one.score))
