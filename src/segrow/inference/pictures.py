"""Class colours, overlays and legends."""

import io
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from segrow.data.images import Colour, Pixels
from segrow.data.names import BACKGROUND
from segrow.data.transforms import resize_ids, resize_image

MOST_COLOURS = 150
TINT = 0.65
SHADES = np.array([1, 0.6, 0.8], np.float32)
LEGEND_LINE = 22


def class_colours(classes: Sequence[str]) -> list[Colour]:
    """Colours by position, so that a class keeps its colour while the model grows."""
    colours = _distinct_colours(min(len(classes), MOST_COLOURS))
    return [
        (0, 0, 0) if name == BACKGROUND else colours[index % MOST_COLOURS]
        for index, name in enumerate(classes)
    ]


@cache
def _distinct_colours(count: int) -> list[Colour]:
    """Each next colour is the one that looks least like black, grey and those before it."""
    grid = np.array([*product(range(0, 256, 51), repeat=3)], np.uint8)
    grid = grid[(grid.max(axis=1) >= 204) | (np.ptp(grid, axis=1) == 0)]  # Dark tints do not show.
    looks = cv2.cvtColor(grid[None], cv2.COLOR_RGB2Lab)[0].astype(float)
    greys = looks[np.ptp(grid, axis=1) == 0]
    distance = np.linalg.norm(looks[:, None] - greys, axis=2).min(axis=1)
    colours = []
    for _ in range(count):
        farthest = distance.argmax()
        red, green, blue = grid[farthest].tolist()
        colours.append((red, green, blue))
        distance = np.minimum(distance, np.linalg.norm(looks - looks[farthest], axis=1))
    return colours


def overlay(
    image: Pixels, mask: NDArray[Any], classes: Sequence[str], segments: NDArray[Any] | None = None
) -> Image.Image:
    """Tint each pixel by its position in `classes`. Background and -1 are darkened.

    With a map of `segments`, each takes its own shade of its class's colour, and an outline.
    """
    tints = np.array([*class_colours(classes), (0, 0, 0)], np.uint8).take(mask, axis=0)
    if segments is not None:
        tints = (tints * SHADES.take(segments, mode="wrap")[..., None]).astype(np.uint8)
    tinted = cv2.addWeighted(image, 1 - TINT, tints, TINT, 0)
    if segments is not None:
        tinted[cv2.morphologyEx(segments, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0] = 255
    return Image.fromarray(tinted)


def fitted(image: Pixels, longest: int) -> tuple[int, int]:
    height, width = (max(1, side * longest // max(image.shape[:2])) for side in image.shape[:2])
    return height, width


def small_overlay(
    image: Pixels, mask: NDArray[Any], classes: Sequence[str], longest: int
) -> Image.Image:
    size = fitted(image, longest)
    return overlay(resize_image(image, size), resize_ids(mask, size), classes)


def legend(classes: Sequence[str], shown: Sequence[int] | None = None) -> Image.Image:
    """A key to the colours of all classes, or of those whose positions are `shown`."""
    shown, colours = shown or range(len(classes)), class_colours(classes)
    font = ImageFont.load_default(15)
    names = [f"{index}  {classes[index][:80]}" for index in shown]
    width = 2 * LEGEND_LINE + round(max(font.getlength(name) for name in names))
    picture = Image.new("RGB", (width, LEGEND_LINE * len(names) + 4), "white")
    draw = ImageDraw.Draw(picture)
    for line, (name, index) in enumerate(zip(names, shown, strict=True)):
        top = 4 + line * LEGEND_LINE
        draw.rectangle((4, top, LEGEND_LINE, top + LEGEND_LINE - 5), colours[index])
        draw.text((LEGEND_LINE + 8, top), name, "black", font)
    return picture


def side_by_side(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new("RGB", (left.width + right.width, max(left.height, right.height)), "white")
    both.paste(left)
    both.paste(right, (left.width, 0))
    return both


def as_jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88)
    return file.getvalue()
