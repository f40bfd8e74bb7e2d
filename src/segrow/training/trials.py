"""Which photos to leave out of a step, so that it can be scored on photos that it has not seen."""

import math
from collections import Counter
from collections.abc import Sequence, Set

from segrow.data.dataset import evenly_spaced

SCORED_A_CLASS, MOST_SCORED = 16, 64
"""Trials stop once they have scored this many photos for each class, or this many in all."""


def left_out(shown: Sequence[Set[str]], share: float, *, once: bool) -> list[list[int]]:
    """The photos that each trial leaves out: about `share` of them, but never a class's last one.

    `shown` holds each photo's classes. Neighbours stay together, since in a video the next frame
    would give the answer away.
    """
    if not share:
        return []
    totals = Counter(name for names in shown for name in names)
    groups: dict[str, list[int]] = {}
    for photo, names in enumerate(shown):
        groups.setdefault(min(sorted(names), key=totals.__getitem__, default=""), []).append(photo)
    count = min(round(1 / share), max(map(len, groups.values())))
    folds: list[list[int]] = [[] for _ in range(count)]
    for group in groups.values():
        for place, photo in enumerate(group):
            folds[(2 * place + 1) * count // (2 * len(group))].append(photo)
    wanted = min(SCORED_A_CLASS * len(totals), MOST_SCORED)
    used = 1 if once else math.ceil(wanted * count / len(shown))
    sparing = (_sparing(folds[index], shown, totals) for index in evenly_spaced(count, used))
    return [fold for fold in sparing if fold]


def _sparing(fold: Sequence[int], shown: Sequence[Set[str]], totals: Counter[str]) -> list[int]:
    """The photos of `fold` that can be left out while each class keeps one."""
    left, going = totals.copy(), []
    for photo in sorted(fold[index] for index in evenly_spaced(len(fold), MOST_SCORED)):
        if all(left[name] > 1 for name in shown[photo]):
            left.subtract(shown[photo])
            going.append(photo)
    return going
