"""A quick stand-in for SAM, and photos of coloured shapes that it can outline."""

import cv2
import numpy as np
from helpers import COLOURS, save

from segrow.labelling.sam import Candidate

SIDE = 160


class ColourSam:
    """Outlines the patch of one colour at each point, or else at the middle of the box."""

    def embed(self, image):
        return image

    def decode(self, image, prompt, *, several):
        scale = np.divide(image.shape[:2], prompt.size)[::-1]
        points = list(prompt.points)
        if prompt.box and not any(point.inside for point in points):
            points.insert(0, (*np.reshape(prompt.box, (2, 2)).mean(axis=0), True))
        mask = np.zeros(image.shape[:2], bool)
        for x, y, inside in points:
            x, y = np.minimum((x, y) * scale, np.array(mask.shape[::-1]) - 1).astype(int)
            alike = np.abs(image.astype(int) - image[y, x]).max(axis=2) < 45
            parts = cv2.connectedComponents(alike.view(np.uint8), connectivity=4)[1]
            mask[parts == parts[y, x]] = inside
        larger = cv2.dilate(mask.view(np.uint8), np.ones((9, 9))) > 0
        found = [(mask, 0.9), (larger, 0.5)][: 1 + several]
        return [Candidate(np.where(one, 4, -4).astype(np.float32), score) for one, score in found]


def fruit(seed):
    """A photo of grass and wall, with a window and an orange, and where each of the two is."""
    rng = np.random.default_rng(seed)
    image = np.full((SIDE, SIDE, 3), COLOURS["wall"], float)
    image[:, :32] = COLOURS["grass"]
    masks = {}
    for name, row in zip(("window", "orange"), rng.permutation([0, 3]), strict=True):
        top, left = 32 * row, 32 * rng.integers(1, 4)
        masks[name] = np.zeros((SIDE, SIDE), bool)
        masks[name][top : top + 64, left : left + 64] = True
        image[masks[name]] = COLOURS[name]
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), masks


def write_fruit(folder, count):
    """Returns the masks by file name."""
    scenes = {f"{seed}.png": fruit(seed) for seed in range(count)}
    for name, (image, _) in scenes.items():
        save(folder / name, image)
    return {name: masks for name, (_, masks) in scenes.items()}


def middle(mask, view):
    """The (x, y) of a mask's centre on a photo's canvas."""
    ys, xs = mask.nonzero()
    return xs.mean() * view["width"] / mask.shape[1], ys.mean() * view["height"] / mask.shape[0]
