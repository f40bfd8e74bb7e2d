"""Generated street scenes, for the demo and for tests."""

import colorsys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from segrow.data.images import Colour
from segrow.data.names import BACKGROUND
from segrow.data.sample import Sample

SCENERY = ("sky", "building", "tree", "pavement", "road")
OBJECTS = ("car", "cyclist", "cone")
CLASSES = (*SCENERY, *OBJECTS)


def street_scene(
    rng: np.random.Generator, objects: Collection[str], size: tuple[int, int] = (192, 128)
) -> Sample:
    """A fully labelled street of (width, height) with one to three of each of `objects`."""
    street = _Street(rng, size)
    street.draw_scenery()
    placed = [
        (rng.uniform(0.35, 0.95), name) for name in objects for _ in range(rng.integers(1, 4))
    ]
    for nearness, name in sorted(placed):
        street.draw_object(name, nearness)
    light = rng.uniform(0.6, 1.15) * rng.uniform(0.92, 1.08, 3)
    photo = np.asarray(street.photo) * light + rng.normal(0, 5, (size[1], size[0], 3))
    return Sample.from_mask(photo.clip(0, 255).astype(np.uint8), street.mask, CLASSES)


def write_plain(root: Path, split: str, samples: Sequence[Sample], classes: Sequence[str]) -> None:
    """Write images/, masks/ and classes.txt. Other classes become background, or else ignore."""
    values = {name: value for value, name in enumerate(classes)}
    other = values.get(BACKGROUND, 255)
    for folder in ("images", "masks"):
        (root / folder / split).mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(samples):
        labels = sample.labels
        segment_values = [values.get(segment.name, other) for segment in labels.segments]
        mask = labels.paint(segment_values, unlabelled=other, ignore=255).astype(np.uint8)
        Image.fromarray(sample.image).save(root / "images" / split / f"{index:03}.png")
        Image.fromarray(mask).save(root / "masks" / split / f"{index:03}.png")
    (root / "classes.txt").write_text("\n".join([*classes, ""]), encoding="utf-8")


class _Street:
    """Draws the photo and its mask together, in units of the frame's height."""

    def __init__(self, rng: np.random.Generator, size: tuple[int, int]) -> None:
        self.photo, self.mask = Image.new("RGB", size), Image.new("L", size)
        self._rng, self._unit, self._width = rng, size[1], size[0] / size[1]
        self._horizon = rng.uniform(0.38, 0.55)
        self._middle = rng.uniform(0.3, 0.7) * self._width
        self._spread = rng.uniform(0.5, 0.9)

    def draw_scenery(self) -> None:
        uniform, horizon, width = self._rng.uniform, self._horizon, self._width
        self._draw("sky", self._colour(0.58, uniform(0.1, 0.6), 0.95), "rectangle", 0, 0, width, 1)
        left = 0.0
        while left < width:
            right, top = left + uniform(0.15, 0.4), uniform(0, horizon - 0.12)
            wall = self._colour(uniform(0, 0.15), uniform(0.1, 0.5), uniform(0.45, 0.8))
            self._draw("building", wall, "rectangle", left, top, right, horizon)
            for x in np.arange(left + 0.03, right - 0.05, 0.07):
                for y in np.arange(top + 0.03, horizon - 0.06, 0.08):
                    self._draw("building", (50, 60, 80), "rectangle", x, y, x + 0.03, y + 0.04)
            left = right + uniform(0, 0.08)
        kerb = self._colour(0.1, 0.15, uniform(0.6, 0.75))
        self._draw("pavement", kerb, "rectangle", 0, horizon, width, 1)
        middle, spread = self._middle, self._spread
        far, near = (
            (middle - 0.08, horizon, middle + 0.08, horizon),
            (middle + spread, 1, middle - spread, 1),
        )
        self._draw("road", self._colour(0.6, 0.08, uniform(0.25, 0.42)), "polygon", *far, *near)
        for y in np.arange(horizon + 0.05, 1, 0.14):
            self._draw("road", (230, 230, 220), "rectangle", middle, y, middle + 0.01, y + 0.06)
        for _ in range(self._rng.integers(1, 4)):
            x, radius = uniform(0, width), uniform(0.08, 0.15)
            y = horizon - radius - 0.04
            self._draw("tree", (80, 55, 35), "rectangle", x - 0.015, y, x + 0.015, horizon)
            leaves = self._colour(uniform(0.22, 0.36), 0.7, uniform(0.35, 0.6))
            self._draw("tree", leaves, "ellipse", x - radius, y - radius, x + radius, y + radius)

    def draw_object(self, name: str, nearness: float) -> None:
        """Stand an object on the road. `nearness` runs from 0 at the horizon to 1."""
        ground = self._horizon + nearness * (1 - self._horizon)
        centre = self._middle + self._rng.uniform(-0.9, 0.9) * self._spread * nearness
        scale = 0.1 + 0.25 * nearness
        paint, dark = self._colour(self._rng.random(), 0.7, 0.8), (25, 25, 28)
        orange = self._colour(self._rng.uniform(0.03, 0.08), 0.9, 1)
        parts: dict[str, list[tuple[Colour, str, tuple[float, ...]]]] = {
            "car": [
                (dark, "rectangle", (-0.5, -0.2, -0.3, 0)),
                (dark, "rectangle", (0.3, -0.2, 0.5, 0)),
                (paint, "rectangle", (-0.55, -0.5, 0.55, -0.12)),
                (paint, "polygon", (-0.55, -0.5, -0.35, -0.85, 0.35, -0.85, 0.55, -0.5)),
                ((150, 190, 210), "polygon", (-0.42, -0.52, -0.3, -0.77, 0.3, -0.77, 0.42, -0.52)),
            ],
            "cyclist": [
                (dark, "ellipse", (-0.48, -0.44, -0.04, 0)),
                (dark, "ellipse", (0.04, -0.44, 0.48, 0)),
                (paint, "polygon", (-0.26, -0.25, -0.18, -0.95, 0.14, -1, 0.36, -0.55, 0.1, -0.25)),
                ((225, 180, 150), "ellipse", (-0.12, -1.26, 0.18, -0.95)),
            ],
            "cone": [
                (orange, "polygon", (-0.3, 0, -0.05, -0.8, 0.05, -0.8, 0.3, 0)),
                ((245, 245, 245), "polygon", (-0.2, -0.3, -0.15, -0.46, 0.15, -0.46, 0.2, -0.3)),
            ],
        }  # fmt: skip
        for colour, shape, points in parts[name]:
            placed = np.reshape(points, (-1, 2)) * scale + (centre, ground)
            self._draw(name, colour, shape, *placed.ravel())

    def _draw(self, name: str, colour: Colour, shape: str, *points: Any) -> None:
        pixels = [float(point) * self._unit for point in points]
        getattr(ImageDraw.Draw(self.photo), shape)(pixels, fill=colour)
        getattr(ImageDraw.Draw(self.mask), shape)(pixels, fill=CLASSES.index(name))

    @staticmethod
    def _colour(hue: float, saturation: float, value: float) -> Colour:
        red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(hue, saturation, value))
        return red, green, blue
