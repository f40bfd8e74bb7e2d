"""The scale for a photo that is far larger than those that a model was trained on.

It may show a familiar scene in more pixels, or a wider scene in pixels of the familiar size. How
much the features of neighbouring patches differ tells which: that falls as a scene is enlarged.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segrow.data.decoding import MOST_PIXELS
from segrow.data.images import Pixels
from segrow.data.transforms import resize_image

FAR = 1.5
"""A photo is far from the training photos if its side is this many times their largest."""
ROUGHER = 1.3
"""A photo that is this much rougher than they were holds more than one of their scenes."""
ALIKE = 1.2
"""Roughness within this factor counts as the same. Halving the scale raises it by about 1.25."""
PROBE_CELLS, SMALLEST_CORE = 35, 16
PROBE_PLACES = ((0.1, 0.3), (0.3, 0.9), (0.5, 0.5), (0.7, 0.1), (0.9, 0.7))


@dataclass(frozen=True)
class View:
    """How one step saw its photos. A side is the root of an area, in pixels."""

    smallest: float
    largest: float
    usual: float
    working: float
    """The side that a photo of the `usual` side was resized to."""
    cells: tuple[int, int]
    """The rows and columns of patches that such a photo then had."""
    is_scaled: bool = False
    """Whether that was chosen for the step, in place of the network's own sizing."""
    roughness: float | None = None

    @property
    def scale(self) -> float:
        return self.working / self.usual


def side_of(size: Sequence[int]) -> float:
    return math.sqrt(size[0] * size[1])


def view_for(side: float, views: Sequence[View]) -> View | None:
    """The latest view whose photos had about this side."""
    return next((v for v in reversed(views) if v.smallest / FAR <= side <= v.largest * FAR), None)


def roughness_of(features: NDArray[Any]) -> float:
    """The mean cosine distance between neighbours in patch features (rows, columns, channels)."""
    late = features[..., features.shape[2] // 2 :]
    unit = late / np.linalg.norm(late, axis=2, keepdims=True).clip(min=1e-9)
    pairs = ((unit[1:], unit[:-1]), (unit[:, 1:], unit[:, :-1]))
    cosines = np.concatenate([np.einsum("yxc,yxc->yx", *pair).ravel() for pair in pairs])
    return max(1 - float(cosines.mean()), 1e-6) if cosines.size else 1e-6


def fitting_scale(
    image: Pixels, view: View, cell: int, features_of: Callable[[Pixels], NDArray[Any]]
) -> float:
    """From the view's own scale, halve or double until a few tiles are as rough as its photos."""
    assert view.roughness
    least, most = (side / side_of(image.shape) for side in (view.working, MOST_PIXELS**0.5))
    # Enlarging beyond the photo's own pixels, or the training's scale, shows nothing new.
    scale, most = min(view.scale, most), min(max(1, view.scale), most)

    def excess(scale: float, wanted: float = view.roughness) -> float:
        found = [roughness_of(features_of(tile)) for tile in _probes(image, scale, cell)]
        return math.log(float(np.mean(found)) / wanted)

    miss = excess(scale)
    factor = 2 if miss > 0 else 0.5
    while abs(miss) > math.log(ALIKE) and least <= scale * factor <= most:
        if abs(next_miss := excess(scale * factor)) >= abs(miss):
            break
        miss, scale = next_miss, scale * factor
    return scale


def _probes(image: Pixels, scale: float, cell: int) -> Iterator[Pixels]:
    seen = [min(side, max(1, round(PROBE_CELLS * cell / scale))) for side in image.shape[:2]]
    height, width = (max(1, round(side * scale / cell)) * cell for side in seen)
    for top, left in _corners(np.subtract(image.shape[:2], seen)):
        yield resize_image(image[top : top + seen[0], left : left + seen[1]], (height, width))


def _corners(room: NDArray[Any]) -> Iterable[tuple[int, int]]:
    return dict.fromkeys((round(y * room[0]), round(x * room[1])) for y, x in PROBE_PLACES)
