"""How far an IoU that was measured on a few photos may lie from the one on many."""

import numpy as np
from numpy.typing import NDArray

FEWEST_PHOTOS = 4
"""That show the class. With fewer, there is no telling."""
ERRORS = 1.3
LEAST_ERROR = 4


def likely_range(hits: NDArray[np.float64], unions: NDArray[np.float64]) -> tuple[float, float]:
    """In percent, from each photo's pixels in both truth and prediction, and in either."""
    others = 100 * (hits.sum() - hits) / (unions.sum() - unions).clip(min=1)
    error = np.sqrt((len(hits) - 1) * others.var())  # The jackknife's.
    score, reach = 100 * hits.sum() / unions.sum(), ERRORS * np.hypot(error, LEAST_ERROR)
    return float(max(0, score - reach)), float(min(100, score + reach))
