"""Label maps as runs of equal pixels, of which there are about a hundredth as many."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def runs_of(*maps: NDArray[Any]) -> list[NDArray[Any]]:
    """The lengths of the runs in which none of the maps changes, then each map's values there."""
    first, *others = lines = [one.ravel() for one in maps]
    is_edge = np.ones(len(first) + 1, bool)
    np.not_equal(first[1:], first[:-1], out=is_edge[1:-1])
    for line in others:
        is_edge[1:-1] |= line[1:] != line[:-1]
    edges = is_edge.nonzero()[0]
    starts = edges[:-1]
    return [edges[1:] - starts, *(line.take(starts) for line in lines)]


def count_runs(bins: NDArray[Any], lengths: NDArray[Any], size: int) -> NDArray[np.int64]:
    """The pixels in each of `size` bins."""
    return np.bincount(bins, lengths, size).astype(np.int64)


def look_up(table: NDArray[Any], keys: NDArray[Any]) -> NDArray[Any]:
    """`table[keys]` for a map of keys."""
    lengths, values = runs_of(keys)
    return table.take(values).repeat(lengths).reshape(keys.shape)
