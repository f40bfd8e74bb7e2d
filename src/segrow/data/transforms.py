"""Resizing and augmentation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import Pixels
from segrow.data.sample import IGNORE, Labels, Sample

PADDING_COLOUR = (124, 116, 104)
MOST_PIXELS_KEPT = 2**23
"""A larger photo is too dear to resize for every crop, so its crops come from a smaller copy."""
HUE_RANGE = 36
"""How far hue varies at a colour jitter of 1, in OpenCV's 180 steps."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Resized(Sample):
    """A resized sample that keeps its original, so that a crop resamples the photo only once."""

    original: Sample
    unedited: Sample
    """The sample as it was resized, by which later changes to its image or labels are known."""

    @classmethod
    def of(cls, original: Sample, size: tuple[int, int]) -> Sample:
        resized = resize_sample(original, size)
        if resized is original or original.labels.ids.size > MOST_PIXELS_KEPT:
            return resized
        return cls(resized.id, resized.image, resized.labels, original=original, unedited=resized)

    @property
    def source(self) -> tuple[Pixels, Labels]:
        """The original image and labels, or else what they were replaced by."""
        image = self.original.image if self.image is self.unedited.image else self.image
        return image, self.original.labels if self.labels is self.unedited.labels else self.labels


def resize_sample(sample: Sample, size: tuple[int, int]) -> Sample:
    if size == sample.labels.ids.shape:
        return sample
    image, labels = sample.source if isinstance(sample, Resized) else (sample.image, sample.labels)
    ids = resize_ids(labels.ids, size)
    return Sample(sample.id, resize_image(image, size), replace(labels, ids=ids))


def resize_image(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize to (height, width)."""
    if size == image.shape[:2]:
        return image
    shrinks = size[0] <= image.shape[0] and size[1] <= image.shape[1]
    mode = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size[::-1], interpolation=mode))


def scaled(size: tuple[int, ...], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def mirror(sample: Sample) -> Sample:
    labels = replace(sample.labels, ids=sample.labels.ids[:, ::-1].copy())
    return Sample(sample.id, np.asarray(cv2.flip(sample.image, 1)), labels)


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
    saturation: float = 0
    hue: float = 0

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        crop: int,
        scales: tuple[float, float],
        jitter: float,
        colour_jitter: float = 0,
    ) -> Self:
        gain, offset = rng.uniform(-jitter, jitter, 2)
        scale = float(np.exp(rng.uniform(*np.log(scales))))
        place, flip = (rng.random(), rng.random()), rng.random() < 0.5
        saturation, hue = rng.uniform(-colour_jitter, colour_jitter, 2) * (rng.random(2) < 0.5)
        return cls(crop, scale, place, flip, gain, offset, saturation, hue * HUE_RANGE)

    def __call__(self, sample: Sample) -> Sample:
        ids = sample.labels.ids
        if isinstance(sample, Resized) and self.scale != 1:
            return replace(self, scale=1)(resize_sample(sample, scaled(ids.shape, self.scale)))
        room = np.array(ids.shape[::-1]) * self.scale - self.crop
        # Scaling about pixel centres moves the origin by half a pixel.
        left, top = np.round(room * self.place) - (self.scale - 1) / 2
        matrix = np.array([[self.scale, 0, -left], [0, self.scale, -top]])
        if self.flip:
            matrix[0] = np.array([0, 0, self.crop - 1]) - matrix[0]
        tones = ((np.arange(256) - 64) * (1 + self.gain) + 64 * (1 + self.offset)).round()
        image = self._warp(sample.image, matrix, cv2.INTER_LINEAR, PADDING_COLOUR)
        if self.saturation or self.hue:
            hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * (1, 1 + self.saturation, 1)
            hsv[..., 0] = (hsv[..., 0] + self.hue) % 180
            image = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
        return Sample(
            sample.id,
            np.asarray(cv2.LUT(image, tones.clip(0, 255).astype(np.uint8))),
            replace(sample.labels, ids=self._warp(ids, matrix, cv2.INTER_NEAREST, (IGNORE,))),
        )

    def _warp(
        self, array: NDArray[Any], matrix: NDArray[Any], mode: int, fill: tuple[int, ...]
    ) -> NDArray[Any]:
        return cv2.warpAffine(array, matrix, (self.crop, self.crop), flags=mode, borderValue=fill)
