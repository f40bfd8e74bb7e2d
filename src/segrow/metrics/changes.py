"""What a new model should predict, where the labels cover only some of its classes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from segrow.data.names import BACKGROUND
from segrow.data.runs import look_up
from segrow.data.sample import UNLABELLED, Labels

UNKNOWN = -1
Mask = NDArray[np.int16]


def true_mask(labels: Labels, classes: Sequence[str], *, has_background: bool) -> Mask:
    """Each pixel's label as a position in `classes`, or UNKNOWN."""
    nothing = positions([BACKGROUND], classes)[0] if has_background else UNKNOWN
    values = positions([segment.name for segment in labels.segments], classes)
    return labels.paint(values, unlabelled=nothing, ignore=UNKNOWN)


def expected_mask(labels: Labels, classes: Sequence[str], truth: Mask, old: Mask) -> Mask:
    """The `truth`, with the `old` prediction wherever that is a class that was not looked for.

    A pixel has moved if the old model agrees with this mask and the new one does not. So a
    corrected mistake is no move.
    """
    unsought = [name not in labels.labelled and name != BACKGROUND for name in classes]
    is_old = (labels.ids == UNLABELLED) & look_up(np.array([*unsought, False]), old)
    return np.where(is_old, old, truth)


def positions(names: Sequence[str], classes: Sequence[str]) -> Mask:
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(name, UNKNOWN) for name in names], np.int16)
