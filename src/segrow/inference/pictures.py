"""Overlays and legends."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from segrow.data.images import Colour, Pixels
from segrow.data.transforms import resize_ids, resize_image
from segrow.inference.colours import class_colours

TINT = 0.65
SHADES = np.array([1, 0.6, 0.8], np.float32)
LEGEND_LINE = 22


def overlay(
    image: Pixels,
    mask: NDArray[Any],
    classes: Sequence[str],
    segments: NDArray[Any] | None = None,
    colours: Sequence[Colour] | None = None,
) -> Image.Image:
    """Tint each pixel by its position in `classes`. Background and -1 are darkened.

    With a map of `segments`, each takes its own shade of its class's colour, and an outline.
    """
    tints = np.array([*(colours or class_colours(classes)), (0, 0, 0)], np.uint8).take(mask, axis=0)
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
    image: Pixels,
    mask: NDArray[Any],
    classes: Sequence[str],
    longest: int,
    colours: Sequence[Colour] | None = None,
) -> Image.Image:
    size = fitted(image, longest)
    return overlay(resize_image(image, size), resize_ids(mask, size), classes, colours=colours)


def legend(
    classes: Sequence[str],
    shown: Sequence[int] | None = None,
    colours: Sequence[Colour] | None = None,
) -> Image.Image:
    """A key to the colours of all classes, or of those whose positions are `shown`."""
    shown, colours = shown or range(len(classes)), colours or class_colours(classes)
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
