"""How far an IoU that was measured on a few photos may lie from the one on many."""

import numpy as np
from numpy.typing import NDArray

FEWEST_PHOTOS = 4
"""The fewest scored photos of a class from which a range can be told."""
ERRORS = 1.3
LEAST_ERROR = 4


def likely_range(hits: NDArray[np.float64], unions: NDArray[np.float64]) -> tuple[float, float]:
    """The IoU's likely range in percent, from each photo's intersection and union."""
    others = 100 * (hits.sum() - hits) / (unions.sum() - unions).clip(min=1)
    error = np.sqrt((len(hits) - 1) * others.var())  # The jackknife's.
    score, reach = 100 * hits.sum() / unions.sum(), ERRORS * np.hypot(error, LEAST_ERROR)
    return float(max(0, score - reach)), float(min(100, score + reach))
