"""Writing predictions in COCO's panoptic form."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels

ID_STEP = 0x9E3779
"""Odd, so that its multiples differ in 24 bits, and large, so that their colours differ too."""


def encode(name: str, labels: Labels, classes: Sequence[str]) -> tuple[Image.Image, dict[str, Any]]:
    """One image's PNG and annotation. A category's id is the class's position in `classes`."""
    numbers = (labels.ids + 1).clip(min=0)
    ids = np.arange(len(labels.segments) + 1) * ID_STEP % 2**24
    colours = ((ids[:, None] >> np.array([0, 8, 16])) & 255).astype(np.uint8)
    areas = labels.segment_areas()
    segments = [
        {
            "id": int(ids[number]),
            "category_id": classes.index(labels.segments[number - 1].name),
            "iscrowd": int(labels.segments[number - 1].crowd),
            "area": areas[number - 1],
            "bbox": [x.start, y.start, x.stop - x.start, y.stop - y.start],
        }
        for number, box in enumerate(ndimage.find_objects(numbers), 1)
        if box
        for y, x in [box]
    ]
    # COCO's own tools expect the number that its files are named by.
    image_id = int(name) if name.isdecimal() else name
    annotation = {"image_id": image_id, "file_name": f"{name}.png", "segments_info": segments}
    return Image.fromarray(colours.take(numbers, axis=0)), annotation


def categories(classes: Sequence[str], things: Collection[str]) -> list[dict[str, Any]]:
    return [
        {"id": index, "name": name, "isthing": int(name in things)}
        for index, name in enumerate(classes)
        if name != BACKGROUND
    ]
