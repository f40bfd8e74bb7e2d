"""Class colours, overlays and legends."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from segrow.data.images import Colour, Pixels
from segrow.data.names import BACKGROUND

GOLDEN_TURN = 0.381966
TINT = 0.55
LEGEND_LINE = 22


def class_colours(classes: Sequence[str]) -> list[Colour]:
    """Colours by position, so that a class keeps its colour while the model grows."""
    colours = []
    for index, name in enumerate(classes):
        hue, value = (0.58 + index * GOLDEN_TURN) % 1, (1, 0.7, 0.9)[index // 5 % 3]
        red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(hue, 0.85, value))
        colours.append((0, 0, 0) if name == BACKGROUND else (red, green, blue))
    return colours


def overlay(image: Pixels, mask: NDArray[Any], classes: Sequence[str]) -> Image.Image:
    """Tint each pixel by its position in `classes`. Background and -1 are darkened."""
    palette = np.array([*class_colours(classes), (0, 0, 0)], np.uint8)
    return Image.fromarray(cv2.addWeighted(image, 1 - TINT, palette.take(mask, axis=0), TINT, 0))


def legend(classes: Sequence[str]) -> Image.Image:
    font = ImageFont.load_default(15)
    names = [f"{index}  {name[:80]}" for index, name in enumerate(classes)]
    width = 2 * LEGEND_LINE + round(max(font.getlength(name) for name in names))
    picture = Image.new("RGB", (width, LEGEND_LINE * len(names) + 4), "white")
    draw = ImageDraw.Draw(picture)
    for line, (name, colour) in enumerate(zip(names, class_colours(classes), strict=True)):
        top = 4 + line * LEGEND_LINE
        draw.rectangle((4, top, LEGEND_LINE, top + LEGEND_LINE - 5), colour)
        draw.text((LEGEND_LINE + 8, top), name, "black", font)
    return picture
