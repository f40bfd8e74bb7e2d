"""The outlines of a mask as polygons."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.rle import Region

Ring = NDArray[np.int32]
"""(n, 2): the x and y of each corner. The pixel (0, 0) reaches from there to (1, 1)."""

TOLERANCE = 0.9
"""In pixels, how far a simplified outline may stray. That is enough to smooth a staircase."""
LEAST_AREA_A_LENGTH = 12
"""A thinner part keeps its staircase, since simplifying would change too much of its area."""


class Polygon(NamedTuple):
    """One connected part of an object."""

    outline: Ring
    holes: list[Ring]


def polygons_of(region: Region) -> list[Polygon]:
    """A polygon for each connected part, along the pixels' edges."""
    # OpenCV traces the centres of pixels. Those of quarter pixels round to the corners.
    quarters = region.mask.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, tree = cv2.findContours(quarters, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parts: dict[int, list[Ring]] = {}
    for index, contour in enumerate(contours):
        corners = (contour[:, 0] + 1) // 2 + np.array([region.left, region.top], np.int32)
        ring, parent = corners[(corners != np.roll(corners, 1, 0)).any(axis=1)], tree[0, index, 3]
        rings = parts.setdefault(index if parent < 0 else parent, [])
        rings.insert(0 if parent < 0 else len(rings), ring)
    return [Polygon(outline, holes) for outline, *holes in map(_simplified, parts.values())]


def as_one_ring(polygons: list[Polygon]) -> Ring:
    """For formats without holes or parts: all rings, joined by bridges of no width."""
    from scipy.spatial import KDTree  # Slow to import, and masks do without it.

    joined, *others = (ring for one in polygons for ring in (one.outline, *one.holes))
    for ring in others:
        distances, nearest = KDTree(ring).query(joined)
        here = int(np.argmin(distances))
        turned = np.roll(ring, -np.asarray(nearest)[here], axis=0)
        joined = np.concatenate([joined[: here + 1], turned, turned[:1], joined[here:]])
    return joined


def _simplified(rings: list[Ring]) -> list[Ring]:
    area = cv2.contourArea(rings[0]) - sum(map(cv2.contourArea, rings[1:]))
    if area < LEAST_AREA_A_LENGTH * sum(cv2.arcLength(ring, True) for ring in rings):
        return rings
    simple = (np.asarray(cv2.approxPolyDP(r, TOLERANCE, True)[:, 0], np.int32) for r in rings)
    return [new if len(new) > 2 else old for new, old in zip(simple, rings, strict=True)]
