"""The colour of each class."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import Colour
from segrow.data.names import BACKGROUND

NATURAL: dict[Colour, tuple[str, ...]] = {
    (0, 0, 0): (BACKGROUND,),
    (110, 190, 255): ("sky",),
    (20, 150, 50): ("tree", "trees", "vegetation", "forest"),
    (160, 220, 80): ("grass", "terrain"),
    (20, 70, 220): ("water", "sea", "river", "lake"),
    (85, 85, 110): ("road", "street"),
    (215, 205, 185): ("pavement", "sidewalk"),
    (180, 105, 65): ("building", "facade"),
}
"""Scenery is recognised at a glance in the colour that it has."""
MOST_COLOURS = 150


def class_colours(
    classes: Sequence[str], settled: Mapping[str, Colour] | None = None
) -> list[Colour]:
    """Each class's colour, which later classes do not change. Those in `settled` keep theirs."""
    return [*_palette(tuple((name, (settled or {}).get(name)) for name in classes))]


@lru_cache(16)
def _palette(classes: tuple[tuple[str, Colour | None], ...]) -> tuple[Colour, ...]:
    """A class of no known colour gets the one that looks least like grey and those before it."""
    grid = np.array([*product(range(0, 256, 51), repeat=3)], np.uint8)
    grid = grid[(grid.max(axis=1) >= 204) | (np.ptp(grid, axis=1) == 0)]  # Dark tints do not show.
    looks, natural = _looks(grid), {name: c for c, names in NATURAL.items() for name in names}
    greys = looks[np.ptp(grid, axis=1) == 0]
    from_grey = np.linalg.norm(looks[:, None] - greys, axis=2).min(axis=1)
    colours: list[Colour] = []
    for index, (name, colour) in enumerate(classes):
        if index % MOST_COLOURS == 0:
            distance = from_grey
        if not colour and (usual := natural.get(name.lower())) not in colours:
            colour = usual
        red, green, blue = colour or grid[distance.argmax()].tolist()
        colours.append((red, green, blue))
        taken = _looks(np.array(colours[-1:], np.uint8))
        distance = np.minimum(distance, np.linalg.norm(looks - taken, axis=1))
    return tuple(colours)


def _looks(colours: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.asarray(cv2.cvtColor(colours[None], cv2.COLOR_RGB2Lab)[0], np.float64)
