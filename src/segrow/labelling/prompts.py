"""Choosing among the masks that SAM offers for a box, for clicks, or for a rough mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from segrow.data.images import Pixels
from segrow.data.rle import Region, Size, box_around
from segrow.data.transforms import resize_image
from segrow.labelling.sam import Box, Candidate, Mask, Point, Prompt, Promptable

LONGEST_SIDE = 2048
"""Larger photos are shrunk to this before anything is done with them."""
SPECK = 0.02
"""Islands and holes under this share of a mask's area are noise."""
LEAST_AGREEMENT = 0.6
"""The IoU with a rough mask at which SAM's is taken for the same object."""


class Outline(NamedTuple):
    mask: Mask
    sureness: float
    """From 0 to 1."""


@dataclass(frozen=True)
class Outliner:
    """Outlines objects in one photo. Prompts and masks are in the pixels of `size`."""

    sam: Promptable
    embedding: Any
    size: Size

    def in_box(self, box: Box, points: Sequence[Point] = ()) -> Outline:
        """The object that fills a box. SAM's favourite is often a part, or what lies behind."""
        inside = painted(box_around(box, self.size), self.size)
        prompt, options = Prompt(self.size, points, box), []
        for candidate in self._decode(prompt, several=False) + self._decode(prompt, several=True):
            whole = candidate.mask(self.size)
            mask = tidied(whole & inside)
            kept = area(mask) / max(area(whole), 1)
            options.append(Outline(mask, candidate.score * kept * _box_iou(mask, inside)))
        return max(options, key=lambda option: option.sureness)

    def at_points(self, points: Sequence[Point]) -> Iterator[Outline]:
        """The likeliest first. One point may mean a part or its whole, so it gives several."""
        found = self._decode(Prompt(self.size, points), several=len(points) == 1)
        rough = [Outline(one.mask(self.size), one.score) for one in found]
        rough.sort(key=lambda one: (not _holds(one.mask, points[0]), -one.sureness))
        return (Outline(tidied(one.mask), one.sureness) for one in rough)

    def corrected(self, mask: Mask, points: Sequence[Point], box: Box | None) -> Mask:
        """`mask` with the part at the last point added or taken away. The rest stays as it is."""
        point = points[-1]
        (best,) = self._decode(Prompt(self.size, points, box), several=False)
        region = best.mask(self.size) == point.inside
        if not _holds(region, point):  # SAM overrules a click that contradicts the earlier ones.
            alone = (one.mask for one in self.at_points([point._replace(inside=True)]))
            region = min(alone, key=lambda one: (not _holds(one, point), area(one)))
        change = _part_at(region & (mask != point.inside), point)
        return tidied(mask ^ change, keep=change)

    def snapped(self, rough: Mask) -> Mask:
        """SAM's outline of the object that `rough` covers, or `rough` if it sees none there."""
        prompt = Prompt(self.size, [innermost(rough)], bounds(rough))
        found = [(one.mask(self.size), one.score) for one in self._decode(prompt, several=True)]
        # By agreement alone, a rough mask that is too large would pick an outline that is too.
        best, _ = max(found, key=lambda one: iou(one[0], rough) * one[1])
        return tidied(best) if iou(best, rough) >= LEAST_AGREEMENT else rough

    def _decode(self, prompt: Prompt, *, several: bool) -> list[Candidate]:
        return self.sam.decode(self.embedding, prompt, several=several)


def shrunk(image: Pixels) -> Pixels:
    return resize_image(image, within(image.shape[:2], 1, LONGEST_SIDE))


def within(size: Sequence[int], least: int, most: int) -> Size:
    """`size`, scaled until its longer side lies from `least` to `most`."""
    factor = min(max(*size, least), most) / max(size)
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def resized(mask: Mask, size: Size) -> Mask:
    """Smoothly, so that an enlarged edge has no steps."""
    if mask.shape == size:
        return mask
    mode = cv2.INTER_AREA if size[0] < mask.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(mask * np.uint8(255), size[::-1], interpolation=mode) > 127)


def painted(region: Region, size: Size) -> Mask:
    mask = np.zeros(size, bool)
    region.within(mask)[...] = region.mask
    return mask


def bounds(mask: Mask) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return left, top, left + width, top + height


def area(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def iou(first: Mask, second: Mask) -> float:
    return area(first & second) / max(area(first | second), 1)


def innermost(mask: Mask) -> Point:
    """The point of a mask that is farthest from its edge."""
    top, left, inside = Region.of(mask)
    depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return Point(left + int(x) - 1, top + int(y) - 1)


def tidied(mask: Mask, keep: Mask | None = None) -> Mask:
    """Without specks and pinholes, but for those in `keep`."""
    result, least = mask.copy(), SPECK * area(mask)
    left, top, right, bottom = bounds(mask)
    window = result[top:bottom, left:right]
    for value in (True, False) if window.size else ():
        # The frame joins all that is open to the outside into one large part.
        framed = np.pad(window == value, 1, constant_values=not value)
        _, parts, stats, _ = cv2.connectedComponentsWithStats(framed.view(np.uint8))
        small = stats[:, cv2.CC_STAT_AREA] < min(least, stats[1:, cv2.CC_STAT_AREA].max())
        small[[0, parts[0, 0]]] = False
        window ^= small[np.asarray(parts, np.int32)[1:-1, 1:-1]]
    return result if keep is None else np.where(keep, mask, result)


def _holds(mask: Mask, point: Point) -> bool:
    return bool(mask[int(point.y), int(point.x)])


def _part_at(mask: Mask, point: Point) -> Mask:
    """The connected part of `mask` that holds `point`, which may be none."""
    _, parts = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    return np.asarray(mask & (parts == parts[int(point.y), int(point.x)]))


def _box_iou(mask: Mask, box: Mask) -> float:
    """For a mask inside the box."""
    left, top, right, bottom = bounds(mask)
    return (right - left) * (bottom - top) / max(area(box), 1)
