"""One picture of a data set's labels over its photos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from segrow.data.dataset import Dataset
from segrow.data.images import Pixels
from segrow.data.rle import Region
from segrow.data.sample import IGNORE, Sample, values_in
from segrow.data.summaries import ImageSummary
from segrow.data.transforms import resize_image, resize_sample
from segrow.inference.pictures import fitted, legend, overlay, small_overlay

IMAGES_A_SPLIT = 12
COLUMNS = 4
CELL, CAPTION, GAP = 320, 22, 6
LONGEST_CAPTION = 42
LONGEST_LEGEND = 200
HATCH = 6


def telling_images(entries: Mapping[int, ImageSummary]) -> list[int]:
    """A few images that show as many classes as they can, filled up with evenly spaced ones."""
    chosen: list[int] = []
    seen = frozenset[str]()
    for _ in range(min(IMAGES_A_SPLIT, len(entries))):
        best = max(entries, key=lambda index: len(entries[index].classes - seen))
        if not entries[best].classes - seen:
            break
        chosen.append(best)
        seen |= entries[best].classes
    spaced = list(entries)[:: max(1, len(entries) // IMAGES_A_SPLIT)]
    return sorted([*dict.fromkeys([*chosen, *spaced])][:IMAGES_A_SPLIT])


def contact_sheet(splits: Mapping[str, Dataset]) -> Image.Image | None:
    """Draw some samples, with objects outlined, unlabelled pixels dark and ignored ones hatched."""
    classes = list(dict.fromkeys(name for data in splits.values() for name in data.classes))
    cells = [
        (f"{split}: {data.records[index].id[-LONGEST_CAPTION:]}", _thumbnail(data[index], classes))
        for split, data in splits.items()
        for index in range(len(data))
    ]
    return sheet_of(cells, legend(classes[:LONGEST_LEGEND] or ["no classes"])) if cells else None


def prediction_sheet(
    found: Mapping[str, tuple[Pixels, NDArray[Any]]], classes: Sequence[str]
) -> Image.Image:
    """Draw the photos and masks in `found`, with a key of the classes that show."""
    cells = [
        (id[-LONGEST_CAPTION:], small_overlay(*pair, classes, CELL)) for id, pair in found.items()
    ]
    shown = {value for _, mask in found.values() for value in values_in(mask)}
    return sheet_of(cells, legend(classes, sorted(shown)))


def close_up(image: Pixels, found: Region, marks: Sequence[Region]) -> Image.Image:
    """An object's mask, tinted, and the boxes of the `marks` that it was found from."""
    boxes = np.array([region.box for region in (found, *marks) if region.mask.size])
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    margin = (high - low).max() // 5 + 8
    (left, top), (right, bottom) = (low - margin).clip(0), high + margin
    crop = image[top:bottom, left:right]
    mask = np.zeros(crop.shape[:2], np.uint8)
    found._replace(top=found.top - top, left=found.left - left).within(mask)[...] = found.mask
    tinted = np.where(mask[..., None], np.asarray(overlay(crop, mask * 0, ["object"])), crop)
    picture = Image.fromarray(resize_image(tinted, fitted(crop, CELL)))
    for mark in marks:
        corners = np.subtract(mark.box, (left, top) * 2) * CELL / max(crop.shape[:2])
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="yellow")
    return picture


def sheet_of(
    cells: Sequence[tuple[str, Image.Image]], key: Image.Image | None = None
) -> Image.Image:
    """Pictures under their captions, in rows, with a `key` beside them."""
    key = key or Image.new("RGB", (0, 0))
    pitch = max(picture.height for _, picture in cells) + CAPTION + GAP
    width = min(COLUMNS, len(cells)) * (CELL + GAP)
    height = max(-(-len(cells) // COLUMNS) * pitch, key.height)
    sheet = Image.new("RGB", (width + key.width, height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, (caption, picture) in enumerate(cells):
        left, top = index % COLUMNS * (CELL + GAP), index // COLUMNS * pitch
        pen.text((left + 2, top + 5), caption, "black", font)
        sheet.paste(picture, (left, top + CAPTION))
    sheet.paste(key, (width, 0))
    return sheet


def _thumbnail(sample: Sample, classes: list[str]) -> Image.Image:
    height, width = fitted(sample.image, CELL)
    small = resize_sample(sample, (height, width))
    values = [classes.index(segment.name) for segment in small.labels.segments]
    mask = small.labels.paint(values, unlabelled=-1, ignore=-1)
    pixels = np.array(overlay(small.image, mask, classes, small.labels.ids.clip(min=-1)))
    stripes = np.add.outer(np.arange(height), np.arange(width)) % HATCH < 2
    pixels[(small.labels.ids == IGNORE) & stripes] = 200
    return Image.fromarray(pixels)
