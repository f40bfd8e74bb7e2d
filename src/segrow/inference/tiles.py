"""Cutting a grid of patches into tiles that a ViT can take."""

import math
from itertools import pairwise, product
from typing import NamedTuple

MOST_PATCHES_WHOLE = 2400
"""Attention's cost grows with the square of this."""
LONGEST_CORE = 40
MARGIN = 4


class Span(NamedTuple):
    """A tile along one axis, in patches. It answers for `start:stop`, and sees `first:last`."""

    first: int
    start: int
    stop: int
    last: int

    def seen(self, scale: int) -> slice:
        return slice(self.first * scale, self.last * scale)

    def core(self, scale: float) -> slice:
        return slice(round(self.start * scale), round(self.stop * scale))

    def core_of_seen(self) -> slice:
        return slice(self.start - self.first, self.stop - self.first)


def tiles(rows: int, columns: int) -> list[tuple[Span, Span]]:
    """Tiles whose cores cover the grid once."""
    whole = rows * columns <= MOST_PATCHES_WHOLE
    down, across = (
        _spans(side, 1 if whole else math.ceil(side / LONGEST_CORE)) for side in (rows, columns)
    )
    return list(product(down, across))


def _spans(side: int, count: int) -> list[Span]:
    cuts = pairwise(side * index // count for index in range(count + 1))
    return [Span(max(0, a - MARGIN), a, b, min(side, b + MARGIN)) for a, b in cuts]
