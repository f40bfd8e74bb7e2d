"""Resizing and augmentation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import Pixels
from segrow.data.sample import IGNORE, Sample

PADDING_COLOUR = (124, 116, 104)


def shrink_image(image: Pixels, short_side: int | None) -> Pixels:
    """Bring the short side down to `short_side`. Never enlarges."""
    height, width = image.shape[:2]
    if short_side is None or min(height, width) <= short_side:
        return image
    factor = short_side / min(height, width)
    size = (round(width * factor), round(height * factor))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def shrink(sample: Sample, short_side: int | None) -> Sample:
    image = shrink_image(sample.image, short_side)
    if image is sample.image:
        return sample
    ids = resize_ids(sample.labels.ids, image.shape[:2])
    return Sample(sample.id, image, replace(sample.labels, ids=ids))


def resize_ids(ids: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
    """Resize a map of ids to (height, width)."""
    return cv2.resize(ids, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


@dataclass(frozen=True)
class Augmentation:
    """One random draw of scale, crop, flip and colour, which several samples can share."""

    crop: int
    scale: float
    place: tuple[float, float]
    """The crop's position along x and y, as a share of the room that it has to move."""
    flip: bool
    gain: float
    offset: float

    @classmethod
    def draw(
        cls, rng: np.random.Generator, crop: int, scales: tuple[float, float], jitter: float
    ) -> Self:
        gain, offset = rng.uniform(-jitter, jitter, 2)
        scale = float(np.exp(rng.uniform(*np.log(scales))))
        return cls(crop, scale, (rng.random(), rng.random()), rng.random() < 0.5, gain, offset)

    def __call__(self, sample: Sample) -> Sample:
        ids = sample.labels.ids
        room = np.array(ids.shape[::-1]) * self.scale - self.crop
        # Scaling about pixel centres moves the origin by half a pixel.
        left, top = np.round(room * self.place) - (self.scale - 1) / 2
        matrix = np.array([[self.scale, 0, -left], [0, self.scale, -top]])
        if self.flip:
            matrix[0] = np.array([0, 0, self.crop - 1]) - matrix[0]
        tones = ((np.arange(256) - 64) * (1 + self.gain) + 64 * (1 + self.offset)).round()
        image = self._warp(sample.image, matrix, cv2.INTER_LINEAR, PADDING_COLOUR)
        return Sample(
            sample.id,
            np.asarray(cv2.LUT(image, tones.clip(0, 255).astype(np.uint8))),
            replace(sample.labels, ids=self._warp(ids, matrix, cv2.INTER_NEAREST, (IGNORE,))),
        )

    def _warp(
        self, array: NDArray[Any], matrix: NDArray[Any], mode: int, fill: tuple[int, ...]
    ) -> NDArray[Any]:
        return cv2.warpAffine(array, matrix, (self.crop, self.crop), flags=mode, borderValue=fill)
