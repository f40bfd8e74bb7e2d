from dataclasses import replace

import numpy as np
import pytest
from helpers import as_text, drawn

from segrow import Sample
from segrow.data.transforms import Augmentation

PLAIN = Augmentation(crop=3, scale=1, place=(0, 0), flip=False, gain=0, offset=0)


def test_padding_is_ignore_and_flips_with_the_image():
    assert as_text(PLAIN(drawn("ab", ".a")).labels) == ["ab#", ".a#", "###"]
    flipped = replace(PLAIN, flip=True)(drawn("ab", ".a"))
    assert as_text(flipped.labels) == ["#ba", "#a.", "###"]
    assert flipped.image[:2, 1:, 0].tolist() == [[1, 0], [3, 2]]


@pytest.mark.parametrize("seed", range(10))
def test_image_and_labels_stay_aligned(seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.integers(0, 2, (6, 8)), np.ones((10, 10), int))
    sample = Sample.from_mask((255 * mask).astype(np.uint8), mask, ["dark", "light"])
    crop = Augmentation.draw(rng, 48, (0.5, 2), jitter=0)(sample)
    inside = crop.labels.ids >= 0
    agree = (crop.image[..., 0] > 127) == crop.labels.mask_of(["light"])
    assert agree[inside].mean() > 0.98
