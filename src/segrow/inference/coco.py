"""Writing predictions in COCO's panoptic form."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels

ID_STEP = 0x9E3779
"""Odd, so that its multiples differ in 24 bits, and large, so that their colours differ too."""


class PanopticDocument:
    """The JSON file, gathered image by image."""

    def __init__(
        self, classes: Sequence[str], things: Collection[str], own_ids: Mapping[str, int]
    ) -> None:
        self._classes, self._things, self._own_ids = classes, things, own_ids
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def keep(self, earlier: Mapping[str, Any], names: Collection[str]) -> None:
        """Take over the images with these `names` from an earlier file."""
        for image, annotation in zip(earlier["images"], earlier["annotations"], strict=True):
            if annotation["file_name"].removesuffix(".png") in names:
                self._images.append(image)
                self._annotations.append(annotation)

    def add(self, name: str, photo: str, labels: Labels) -> Image.Image:
        """Note an image whose file is named `photo`, and return its PNG of segment ids."""
        png, annotation = encode(name, labels, self._classes, self._own_ids)
        size = {"height": png.height, "width": png.width}
        self._images.append({"id": annotation["image_id"], "file_name": photo, **size})
        self._annotations.append(annotation)
        return png

    def as_json(self) -> dict[str, Any]:
        # The names 1 and 01 give the same number, so all but the first go by name.
        taken: set[int | str] = set()
        for image, annotation in zip(self._images, self._annotations, strict=True):
            if image["id"] in taken:
                image["id"] = annotation["image_id"] = annotation["file_name"].removesuffix(".png")
            taken.add(image["id"])
        return {
            "images": self._images,
            "annotations": self._annotations,
            "categories": categories(self._classes, self._things, self._own_ids),
        }


def category_ids(classes: Sequence[str], own: Mapping[str, int] | None) -> dict[str, int]:
    """A data set's `own` ids, and after them the other classes. Without any, their positions."""
    if not own:
        return {name: position for position, name in enumerate(classes)}
    others = [name for name in classes if name not in own and name != BACKGROUND]
    return {**own, **{name: id for id, name in enumerate(others, max(own.values()) + 1)}}


def encode(
    name: str, labels: Labels, classes: Sequence[str], own_ids: Mapping[str, int] | None = None
) -> tuple[Image.Image, dict[str, Any]]:
    """One image's PNG and annotation."""
    category = category_ids(classes, own_ids)
    numbers = (labels.ids + 1).clip(min=0)
    ids = np.arange(len(labels.segments) + 1) * ID_STEP % 2**24
    colours = ((ids[:, None] >> np.array([0, 8, 16])) & 255).astype(np.uint8)
    areas = labels.segment_areas()
    segments = [
        {
            "id": int(ids[number]),
            "category_id": category[segment.name],
            "iscrowd": int(segment.crowd),
            "area": areas[number - 1],
            "bbox": [x.start, y.start, x.stop - x.start, y.stop - y.start],
            **({} if segment.score is None else {"score": round(segment.score, 4)}),
        }
        for number, box in enumerate(ndimage.find_objects(numbers), 1)
        if box
        for (y, x), segment in [(box, labels.segments[number - 1])]
    ]
    # COCO's own tools expect the number that its files are named by.
    image_id = int(name) if name.isdecimal() else name
    annotation = {"image_id": image_id, "file_name": f"{name}.png", "segments_info": segments}
    return Image.fromarray(colours.take(numbers, axis=0)), annotation


def categories(
    classes: Sequence[str], things: Collection[str], own_ids: Mapping[str, int] | None = None
) -> list[dict[str, Any]]:
    ids = category_ids(classes, own_ids)
    return [
        {"id": ids[name], "name": name, "isthing": int(name in things)}
        for name in classes
        if name != BACKGROUND
    ]
