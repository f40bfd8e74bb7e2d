"""How far an IoU that was measured on a few photos may lie from the one on many."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]
"""Pixels, for each photo."""

FEWEST_PHOTOS = 4
"""The fewest scored photos of a class from which a range can be told."""
ERRORS, LEAST_ERROR = 1.3, 4
"""A held-out split's range reaches that many standard errors, which are at least the second."""
MISS_WEIGHT, SHORTFALL, REACH, TRIAL_ERRORS = 0.15, 9, 11.7, 0.3
"""The constants of `trial_range`, chosen on training slices of four data sets."""


def held_out_range(hits: Counts, missed: Counts, false: Counts) -> tuple[float, float]:
    """The IoU's likely range in percent, from photos that stand for all others."""
    score, error = _iou_and_error(hits, hits + missed + false)
    return _around(score, ERRORS * np.hypot(error, LEAST_ERROR), score)


def trial_range(hits: Counts, missed: Counts, false: Counts) -> tuple[float, float]:
    """The IoU's likely range in percent, from training photos that were left out in turn.

    Their misses mostly come from one odd photo, and say little. Their false claims recur, and more
    will come on photos without the class.
    """
    score, error = _iou_and_error(hits, hits + missed + false)
    centre = 100 * hits.sum() / (hits + MISS_WEIGHT * missed + false).sum() - SHORTFALL
    return _around(centre, np.hypot(REACH, TRIAL_ERRORS * error), score)


def _iou_and_error(hits: Counts, unions: Counts) -> tuple[float, float]:
    """The IoU of all photos together, and its standard error by the jackknife."""
    others = 100 * (hits.sum() - hits) / (unions.sum() - unions).clip(min=1)
    return 100 * hits.sum() / unions.sum(), np.sqrt((len(hits) - 1) * others.var())


def _around(centre: float, reach: float, score: float) -> tuple[float, float]:
    """A range that also holds the measured `score`."""
    return float(np.clip(centre - reach, 0, score)), float(np.clip(centre + reach, score, 100))
