"""The augmentation of Mask2Former's code for ADE20K, which SimCIS and its baselines share."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from segrow.data.images import Pixels
from segrow.data.sample import IGNORE, Sample
from segrow.data.transforms import mirror, resize_sample, scaled

LONGEST_SIDE = 4
"""The most that the long side may be, in crops."""
PADDING = 128
BRIGHTNESS, GAIN, HUE = 32, 0.5, 18


@dataclass(frozen=True)
class Mask2FormerAugmentation:
    """One random draw of size, crop, colour and flip, applied in that order and then padded."""

    crop: int
    scale: float
    """The short side, in crops."""
    place: tuple[float, float]
    """The crop's position along y and x, as a share of the room that it has to move."""
    flip: bool
    brightness: float
    contrast: float
    saturation: float
    hue: int
    contrast_first: bool

    @classmethod
    def draw(cls, rng: np.random.Generator, crop: int, scales: tuple[float, float]) -> Self:
        low, high = (max(1, round(10 * scale)) for scale in scales)
        scale, place = int(rng.integers(low, high + 1)) / 10, (rng.random(), rng.random())
        flip, contrast_first, *used = (rng.random(6) < 0.5).tolist()
        brightness, contrast, saturation = (
            rng.uniform(-1, 1, 3) * (BRIGHTNESS, GAIN, GAIN) * used[:3]
        )
        hue = int(rng.integers(-HUE, HUE + 1)) * used[3]
        colours = (brightness, 1 + contrast, 1 + saturation, hue, contrast_first)
        return cls(crop, scale, place, flip, *colours)

    def __call__(self, sample: Sample) -> Sample:
        size = sample.labels.ids.shape
        factor = self.crop * min(self.scale / min(size), LONGEST_SIDE / max(size))
        sample = resize_sample(sample, size := scaled(size, factor))
        top, left = (int(self.place[k] * (max(size[k] - self.crop, 0) + 1)) for k in (0, 1))
        window = np.s_[top : top + self.crop, left : left + self.crop]
        labels = replace(sample.labels, ids=sample.labels.ids[window])
        crop = Sample(sample.id, self._recoloured(sample.image[window]), labels)
        crop = mirror(crop) if self.flip else crop
        lack = [(0, self.crop - side) for side in crop.labels.ids.shape]
        image = np.pad(crop.image, [*lack, (0, 0)], constant_values=PADDING)
        ids = np.pad(crop.labels.ids, lack, constant_values=IGNORE)
        return Sample(sample.id, image, replace(labels, ids=ids))

    def _recoloured(self, image: Pixels) -> Pixels:
        image = _linear(image, 1, self.brightness)
        image = _linear(image, self.contrast) if self.contrast_first else image
        if self.saturation != 1 or self.hue:
            hsv = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), np.uint8)
            hsv[..., 1] = _linear(hsv[..., 1], self.saturation)
            hsv[..., 0] = (hsv[..., 0].astype(np.int16) + self.hue) % 180
            image = np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
        return image if self.contrast_first else _linear(image, self.contrast)


def _linear(values: Pixels, gain: float, offset: float = 0) -> Pixels:
    table = (np.arange(256) * gain + offset).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.LUT(values, table))
