"""Catching a background that goes by another name, before it is learned as a class."""

from collections.abc import Sequence

import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.sample import IGNORE
from segrow.data.summaries import ImageSummary
from segrow.models.segmenter import Predictor
from segrow.utils.errors import SegrowError, listed

IMAGES_TRIED = 4
MOST_UNLABELLED, NOTICEABLE = 0.05, 0.02
"""Shares of the pixels: where more are unlabelled, the data has a background of its own; and what
an old class must have had, to count as taken."""


def refuse_takeover(
    old: Predictor, data: Dataset, classes: Sequence[str], summaries: Sequence[ImageSummary]
) -> None:
    """Refuse a new class that covers most of photos with no background, and several old classes."""
    total = sum(entry.unlabelled + sum(entry.pixels.values()) for entry in summaries)
    areas = {name: sum(entry.pixels.get(name, 0) for entry in summaries) for name in classes}
    name, known = max(areas, key=areas.__getitem__), old.predicted_classes
    is_free = sum(entry.unlabelled for entry in summaries) > MOST_UNLABELLED * total
    if name in known or is_free or 2 * areas[name] < total:
        return
    had, taken = np.zeros((2, len(known)))
    for sample in data.spread(IMAGES_TRIED):
        mask = old.segment(sample.image)
        had += np.bincount(mask[sample.labels.ids != IGNORE], minlength=len(known))
        taken += np.bincount(mask[sample.labels.mask_of([name])], minlength=len(known))
    lost = [known[k] for k in np.flatnonzero((2 * taken > had) & (had > NOTICEABLE * had.sum()))]
    if len(lost) > 1 or lost == [BACKGROUND]:
        raise SegrowError(
            f"In {data.name}, the new class {name} covers {areas[name] / total:.0%} of the pixels, "
            f"and would take most of {listed(lost)}. If it means 'everything else', pass "
            f"--map {name}=background. If it is a class, name it in --classes."
        )
