"""The scale at which a step sees its photos, and the record of it that prediction goes by."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.sample import Labels
from segrow.inference.pipeline import Pipeline
from segrow.inference.scales import View, roughness_of, side_of
from segrow.inference.sizing import Sizing
from segrow.utils.errors import SegrowError
from segrow.utils.progress import log

PHOTOS_MEASURED = 12
SAFE_SCALE = 0.5
"""Photos that are shrunk no further than this are left to the network's own sizing."""


def choose_view(data: Dataset, sizing: Sizing, scale: float | None) -> tuple[View, Sizing]:
    """At `scale`, or else large enough that each class's usual object still fills a patch."""
    if scale and sizing.square:
        raise SegrowError("This model sees every photo at one size, so it takes no scale.")
    measured = data.spread(PHOTOS_MEASURED)
    labels = [measured.labels(index) for index in range(len(measured))]
    sizes = sorted((one.ids.shape for one in labels), key=side_of)
    usual = sizes[len(sizes) // 2]
    own = side_of(sizing.working(usual)) / side_of(usual)
    if not scale and sizing.patches and own < SAFE_SCALE and (sides := _object_sides(labels)):
        name = min(sides, key=sides.__getitem__)
        if sides[name] * own < sizing.cell:
            scale = min(1, sizing.cell / sides[name])
            message = "Training at the scale %.2f, since %s would be too small at %.2f."
            log.warning(message, scale, name, own)
    sizing = replace(sizing, scale=scale)
    photo_sides = (side_of(size) for size in (sizes[0], sizes[-1], usual, sizing.working(usual)))
    smallest, largest, middle, working = photo_sides
    rows, columns, *_ = sizing.grid(sizing.working(usual))
    return View(smallest, largest, middle, working, (rows, columns), bool(scale)), sizing


def with_roughness(view: View, pipeline: Pipeline, data: Dataset, sizing: Sizing) -> View:
    """The view with the roughness of its photos' features, which later photos are compared to."""
    photos = (pipeline.prepared(one.image, sizing)[0] for one in data.spread(2 * PHOTOS_MEASURED))
    found = [roughness_of(pipeline.features(photo)) for photo in photos]
    return replace(view, roughness=round(float(np.mean(found)), 4))


def _object_sides(every: Iterable[Labels]) -> dict[str, float]:
    """For each class, the side of the connected part that its middle pixel lies in."""
    areas: dict[str, list[int]] = defaultdict(list)
    for labels in every:
        for name in labels.areas():
            stats = cv2.connectedComponentsWithStats(labels.mask_of([name]).view(np.uint8))[2]
            areas[name] += stats[1:, cv2.CC_STAT_AREA].tolist()
    # Weighing by area keeps the stray pixels of a brush from deciding.
    return {
        name: float(np.quantile(own, 0.5, weights=own, method="inverted_cdf")) ** 0.5
        for name, own in areas.items()
    }
