"""The size at which a network sees a photo, and the tiles that cover it.

The exporter runs these functions on symbolic numbers to put them into an ONNX graph. So they use
NumPy's functions, and never branch on a size.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Number = Any
"""A Python or NumPy number, or a scalar of an ONNX graph."""
Size = tuple[Number, Number]
"""(height, width)."""

LONGEST_ENLARGED = 4
"""In short sides, how long a photo may become by being enlarged to `short_side`."""
MOST_ENLARGEMENT = 3
SLACK = 1.1
"""A photo within this factor of the wanted patches keeps its size, so sizing twice is harmless."""
MOST_PATCHES_WHOLE = 2400
"""A photo with more patches is tiled, since attention's cost grows with their square."""
LONGEST_CORE, MARGIN = 40, 4
MOST_SEGMENTED_PIXELS = 2**22


class Span(NamedTuple):
    """A tile along one axis, in cells. It answers for `start:stop`, and sees `first:last`."""

    first: Number
    start: Number
    stop: Number
    last: Number

    def seen(self, scale: int) -> slice:
        return slice(self.first * scale, self.last * scale)

    def core(self, scale: Number) -> slice:
        return slice(round(self.start * scale), round(self.stop * scale))

    def core_of_seen(self) -> slice:
        return slice(self.start - self.first, self.stop - self.first)


@dataclass(frozen=True)
class Sizing:
    """How a network wants its input resized, padded and tiled."""

    short_side: int | None = None
    """Larger photos are shrunk to this short side."""
    enlarge: bool = False
    """Whether smaller photos are brought up to `short_side`."""
    square: int | None = None
    """If set, every photo is stretched to a square of this side instead."""
    cell: int = 1
    """The input is padded to a multiple of this: a stride, or the side of a patch."""
    patches: int | None = None
    """If set, photos are resized to whole cells, enlarged to about this many, and tiled."""
    scale: float | None = None
    """If set, photos are resized by this factor, whatever `short_side` and `patches` say."""
    core: tuple[int, int] | None = None
    """If set, the most rows and columns in a tile's core, where that is under LONGEST_CORE."""
    longest: int | None = None
    """If set, photos that `short_side` leaves longer than this are shrunk further."""
    fill: tuple[int, int, int] | None = None
    """The colour of the padding. By default the photo's edge is repeated."""

    def working(self, size: Size) -> Size:
        """The size that a photo of `size` is resized to."""
        if self.square:
            return self.square, self.square
        if self.scale:
            unit = self.cell if self.patches else 1
            height, width = (_whole(side * self.scale / unit) * unit for side in size)
            return height, width
        factor: Number = 1
        if self.short_side:
            most = LONGEST_ENLARGED * self.short_side / np.maximum(*size) if self.enlarge else 1
            factor = np.minimum(self.short_side / np.minimum(*size), np.maximum(most, 1))
        if self.longest:
            factor = np.minimum(factor, self.longest / np.maximum(*size))
        height, width = (round(side * factor) for side in size)
        if not self.patches:
            return height, width
        rows, columns = height / self.cell, width / self.cell
        lack = self.patches / (rows * columns)
        scale = np.where(lack > SLACK, np.minimum(np.sqrt(lack), MOST_ENLARGEMENT), 1)
        return _whole(rows * scale) * self.cell, _whole(columns * scale) * self.cell

    def grid(self, working: Size) -> "Grid":
        """The cells that cover a photo of its working size."""
        rows, columns = (_parts(side, self.cell) for side in working)
        if not self.patches:
            return Grid(rows, columns, 1, 1)
        is_large = rows * columns > MOST_PATCHES_WHOLE
        cores = [min(most, LONGEST_CORE) for most in self.core or (LONGEST_CORE,) * 2]
        counts = (
            _whole(np.where(is_large, _parts(side, most), 1))
            for side, most in zip((rows, columns), cores, strict=True)
        )
        return Grid(rows, columns, *counts)

    def place(self, tile: tuple[Span, Span], working: Size, size: Size) -> tuple[slice, slice]:
        """A tile's core in a map of `size`. Where the photo was padded, it reaches beyond that."""
        down, across = (tile[k].core(size[k] * self.cell / working[k]) for k in (0, 1))
        return down, across


class Grid(NamedTuple):
    """A photo's cells, and how many tiles lie along each axis. The tiles' cores cover it once."""

    rows: Number
    columns: Number
    down: Number
    across: Number

    def tile(self, index: Number) -> tuple[Span, Span]:
        return (
            _span(self.rows, self.down, index // self.across),
            _span(self.columns, self.across, index % self.across),
        )

    def tiles(self) -> list[tuple[Span, Span]]:
        return [self.tile(index) for index in range(self.down * self.across)]


def segmented_size(size: Size) -> Size:
    """The size at which queries compete for pixels, which bounds the memory that they take."""
    scale = np.minimum(np.sqrt(MOST_SEGMENTED_PIXELS / (size[0] * size[1])), 1)
    return _whole(size[0] * scale), _whole(size[1] * scale)


def _span(side: Number, count: Number, index: Number) -> Span:
    start, stop = side * index // count, side * (index + 1) // count
    return Span(np.maximum(start - MARGIN, 0), start, stop, np.minimum(stop + MARGIN, side))


def _parts(side: Number, longest: int) -> Number:
    return (side + longest - 1) // longest


def _whole(value: Number) -> Number:
    return round(np.maximum(value, 1))
