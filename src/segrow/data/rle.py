"""Run-length masks as COCO and Label Studio write them, and polygons as COCO fills them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from segrow.data.runs import runs_of

Size = tuple[int, int]
"""An image's (height, width)."""

LONGEST_OUTLINE = 2_000_000
"""The most pixels that an outline may run, since filling takes memory in proportion."""
FARTHEST_POINT = 1_000_000
ELLIPSE_POINTS = 90
THINNEST_PLACE = 10
"""The width in pixels that annotation tools give to a line or a point."""
LONGEST_NUMBER = 7
"""The most characters, of five bits each, in one number of a COCO run-length string."""
BRUSH_LENGTH_BITS = (3, 4, 8, 16)


class Region(NamedTuple):
    """A mask, cut to a box around it."""

    top: int
    left: int
    mask: NDArray[np.bool_]

    @classmethod
    def of(cls, mask: NDArray[np.bool_], top: int = 0, left: int = 0) -> "Region":
        ys, xs = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
        if not len(ys):
            return cls(0, 0, np.zeros((0, 0), bool))
        box = mask[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1].copy()
        return cls(top + int(ys[0]), left + int(xs[0]), box)

    @classmethod
    def placed(cls, mask: NDArray[np.bool_], top: int, left: int, size: Size) -> "Region":
        """A crop with its corner at (top, left), without what lies outside the image."""
        rows, columns = (
            slice(max(0, -at), max(0, n - at)) for at, n in zip((top, left), size, strict=True)
        )
        return cls.of(mask[rows, columns], max(0, top), max(0, left))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.left, self.top, self.left + self.mask.shape[1], self.top + self.mask.shape[0]

    def within(self, canvas: np.ndarray) -> np.ndarray:
        return canvas[self.top :, self.left :][: self.mask.shape[0], : self.mask.shape[1]]


def points_of(numbers: ArrayLike) -> NDArray[np.float64]:
    """Points (n, 2), from pairs or from a flat list."""
    points = np.asarray(numbers, np.float64).reshape(-1, 2)
    if not (np.abs(points) < FARTHEST_POINT).all():
        raise ValueError("a point is far outside the image")
    if np.abs(np.diff(points, axis=0)).sum() > LONGEST_OUTLINE:
        raise ValueError(f"an outline is longer than the limit, {LONGEST_OUTLINE:,} pixels")
    return points


def from_polygons(parts: Sequence[ArrayLike], size: Size) -> Region:
    """The union of polygons of three points or more."""
    flat: Any = [points_of(part).ravel().tolist() for part in parts]
    return from_coco(coco_mask.merge(coco_mask.frPyObjects(flat, *size))["counts"], size)


def box_around(numbers: ArrayLike, size: Size) -> Region:
    """Every pixel that the points' box touches. Around a point or a level line it is widened."""
    points = points_of(numbers)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = (high - low < 1) * THINNEST_PLACE / 2
    # Shares of the image's size come back as 39.99999.
    corners = np.floor((low - margin).round(2)), np.ceil((high + margin).round(2))
    (left, top), (right, bottom) = np.clip(corners, 0, size[::-1]).astype(int).tolist()
    return Region(top, left, np.ones((bottom - top, right - left), bool))


def box_corners(width: float, height: float) -> NDArray[np.float64]:
    """The corners of a box that starts at the origin."""
    return np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float64)


def ellipse_points(x_radius: float, y_radius: float) -> NDArray[np.float64]:
    """A polygon that follows an ellipse around the origin."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS, endpoint=False)
    return np.stack([np.cos(angles) * x_radius, np.sin(angles) * y_radius], axis=1)


def turned(points: NDArray[np.float64], degrees: float) -> NDArray[np.float64]:
    """Clockwise on the screen, about the origin."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(points @ np.array([[cos, sin], [-sin, cos]]))


def turned_box(
    x: float, y: float, width: float, height: float, degrees: float
) -> NDArray[np.float64]:
    """The corners of a box that is turned about its centre, as in CVAT."""
    half = np.array([width, height]) / 2
    return np.asarray(turned(box_corners(width, height) - half, degrees) + half + [x, y])


def from_coco(counts: str | bytes | Sequence[int], size: Size) -> Region:
    """Runs go down the columns and start with zeros. Only the mask's own columns are made."""
    height, width = size
    runs = _unpack(counts) if isinstance(counts, str | bytes) else np.array(counts, np.int64)
    if (
        runs.ndim != 1
        or ((runs < 0) | (runs > height * width)).any()
        or runs.sum() != height * width
    ):
        raise ValueError(f"a run-length mask does not fit {width}x{height} pixels")
    ends = runs.cumsum()
    if len(runs) < 2:
        return Region.of(np.zeros((0, 0), bool))
    left, right = ends[0] // height, -(-ends[len(runs) // 2 * 2 - 1] // height)
    lengths = np.diff(ends.clip(max=right * height), prepend=left * height)
    columns = (np.arange(len(runs)) % 2 == 1).repeat(lengths).reshape(-1, height)
    return Region.of(columns.T, left=int(left))


def to_coco(mask: NDArray[np.bool_]) -> str:
    """The `counts` of a mask that is as large as its image."""
    counts = coco_mask.encode(np.asfortranarray(mask).view(np.uint8))["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts


def _unpack(text: str | bytes) -> NDArray[np.int64]:
    """COCO's text: five bits a character, and from the fourth run on, differences."""
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8) - np.int64(48)
    (lasts,) = np.nonzero(codes & 32 == 0)
    lengths = np.diff(lasts, prepend=-1)
    whole = len(lasts) and lasts[-1] == len(codes) - 1 and lengths.max() <= LONGEST_NUMBER
    if not whole or (codes >> 6).any():
        raise ValueError("a run-length mask is damaged")
    firsts = lasts - lengths + 1
    digits = (codes & 31) << 5 * (np.arange(len(codes)) - firsts.repeat(lengths))
    runs: NDArray[np.int64] = np.add.reduceat(digits, firsts)
    runs -= (codes[lasts] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def from_brush(data: Sequence[int], size: Size) -> Region:
    """Label Studio's bit stream: a header, then repeated or literal runs of RGBA bytes."""
    bits, position = (np.unpackbits(np.array(data, np.uint8)) + ord("0")).tobytes(), 0

    def read(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[position - count : position], 2)

    total, word = read(32), read(5) + 1
    if total != 4 * size[0] * size[1] or word > 8:
        raise ValueError(f"a brush mask does not fit {size[1]}x{size[0]} pixels")
    length_bits = [read(4) + 1 for _ in range(4)]
    alpha, done = np.zeros(total // 4, np.uint8), 0
    while done < total:
        repeats, length = read(1), read(length_bits[read(2)]) + 1
        if repeats:
            alpha[done // 4 : (done + length) // 4] = read(word)
        else:
            values = [read(word) for _ in range(min(length, total - done))]
            alpha[done // 4 : (done + length) // 4] = values[3 - done % 4 :: 4]
        done += length
    # Strokes have soft edges.
    return Region.of(alpha.reshape(size) > alpha.max() // 2)


def to_brush(mask: NDArray[np.bool_]) -> list[int]:
    """The bit stream that `from_brush` reads, as repeated runs alone."""
    bits = [f"{4 * mask.size:032b}{8 - 1:05b}", *(f"{n - 1:04b}" for n in BRUSH_LENGTH_BITS)]
    longest = 2 ** BRUSH_LENGTH_BITS[-1]
    for pixels, is_inside in zip(*(part.tolist() for part in runs_of(mask)), strict=True):
        for done in range(0, 4 * pixels, longest):
            length = min(4 * pixels - done, longest) - 1
            kind, width = next(
                pair for pair in enumerate(BRUSH_LENGTH_BITS) if length < 2 ** pair[1]
            )
            bits.append(f"1{kind:02b}{length:0{width}b}{255 * is_inside:08b}")
    digits = np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")
    return list(map(int, np.packbits(digits)))
