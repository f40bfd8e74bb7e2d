"""What a model so far suggests: objects on a photo, and how much the photo would teach it."""

from collections.abc import Sequence

from segrow.api.learner import patch_probabilities
from segrow.api.model import Model
from segrow.data.images import Pixels
from segrow.inference.prediction import Prediction
from segrow.labelling.drafts import Item
from segrow.labelling.prompts import Outliner, iou, resized

MOST_PROPOSED, MOST_SNAPPED = 60, 6
SMALLEST = 0.03
"""An object is proposed if it has this share of the area of its class's largest."""
SAME_OBJECT = 0.7


def proposals(found: Prediction, classes: Sequence[str], outliner: Outliner) -> list[Item]:
    """The objects of `classes`, the largest first. SAM redraws the first few."""
    objects = sorted((one for one in found.objects if one.name in classes), key=lambda o: -o.area)
    largest = {one.name: one.area for one in reversed(objects)}
    objects = [one for one in objects if one.area >= SMALLEST * largest[one.name]]
    items: list[Item] = []
    for rank, one in enumerate(objects[:MOST_PROPOSED]):
        mask = resized(one.mask, outliner.size)
        if rank < MOST_SNAPPED:
            mask = outliner.snapped(mask)
            if any(iou(mask, item.mask(outliner.size)) > SAME_OBJECT for item in items):
                continue
        items.append(Item.of(mask, classes.index(one.name)))
    return items


def doubt(model: Model, image: Pixels, classes: Sequence[str]) -> float:
    """How much of a photo the model is unsure of, as to `classes`."""
    chances = patch_probabilities(model, image, classes)
    return float((chances * (1 - chances)).mean(dim=0).sum())
