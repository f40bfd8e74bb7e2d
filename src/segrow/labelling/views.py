"""Masks and estimates in the form in which the page draws them."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np

from segrow.data.names import BACKGROUND
from segrow.data.rle import Region, Size
from segrow.data.sample import values_in
from segrow.inference.colours import MOST_COLOURS, class_colours
from segrow.inference.prediction import Prediction
from segrow.labelling.drafts import Item
from segrow.labelling.project import Project
from segrow.labelling.prompts import innermost, resized
from segrow.models.folder import Review

TOLERANCE = 0.75
"""Pixels by which a drawn outline may stray from its mask."""
LEAST_TAKEN, MOST_NAMED = 1, 4
LUMA, LEAST_LUMA = (0.3, 0.59, 0.11), 100


def shape(item: Item, canvas: Size) -> dict[str, Any]:
    own = {"id": item.id, "label": item.label, "points": item.points}
    return own | {"cycles": item.choice is not None} | _drawn_item(item, canvas)


def prediction(found: Prediction, canvas: Size) -> list[dict[str, Any]]:
    """Each class that shows, with its name and colour."""
    colours, shapes = _colours(found.classes), []
    for value in values_in(found.mask):
        region = Region.of(resized(found.mask == value, canvas))
        if found.classes[value] != BACKGROUND and region.mask.size:
            shapes.append({"name": found.classes[value], "colour": colours[value]} | _drawn(region))
    return shapes


def classes(project: Project, review: Review | None) -> list[dict[str, Any]]:
    """Each class with its finished photos, and its likely IoU once there are enough of those."""
    drafts = project.drafts
    shown = (drafts[key].objects for key in project.finished if key in drafts)
    counts = Counter(label for objects in shown for label in {item.label for item in objects})
    ranges, colours = review.ranges if review else {}, _bright_colours()
    return [
        {
            "name": name,
            "colour": colours[k % len(colours)],
            "photos": counts[k],
            "range": ranges.get(name),
        }
        for k, name in enumerate(project.classes)
    ]


def taken(review: Review | None, own: Sequence[str]) -> list[tuple[str, float]] | None:
    """The old classes that lose most, in the photos or among the stored features, in percent."""
    if review is None:
        return None
    losses: Counter[str] = Counter()
    for name, share in (*review.moved.items(), *review.moved_in_memory.items()):
        if share and share >= LEAST_TAKEN and name not in (BACKGROUND, *own):
            losses[name] = max(losses[name], round(share))
    return [*losses.most_common(MOST_NAMED)]


def _colours(names: Sequence[str]) -> list[str]:
    return [f"#{bytes(colour).hex()}" for colour in class_colours(names)]


@cache
def _bright_colours() -> list[str]:
    """A dark outline would not show on a photo."""
    colours = np.array(class_colours([""] * MOST_COLOURS), np.uint8)
    return [f"#{bytes(colour).hex()}" for colour in colours if colour @ LUMA > LEAST_LUMA]


@lru_cache(1024)
def _drawn_item(item: Item, canvas: Size) -> dict[str, Any]:
    return _drawn(item.region(canvas))


def _drawn(region: Region) -> dict[str, Any]:
    """An SVG path for the even-odd rule, a point well inside it, its top and its box."""
    corner, mask = np.array([region.left, region.top]), region.mask
    rings, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    points = (cv2.approxPolyDP(ring, TOLERANCE, True)[:, 0] + corner for ring in rings)
    path = "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}Z" for ring in points)
    step = max(1, min(mask.shape) // 64)
    middle = np.multiply(innermost(mask[::step, ::step])[:2], step) + corner
    top = region.left + int(np.median(np.flatnonzero(mask[0]))), region.top
    return {"path": path, "middle": middle.tolist(), "top": top, "box": region.box}
