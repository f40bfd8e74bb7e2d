"""The scale at which photos are seen, in prediction and in training."""

import cv2
import numpy as np
import pytest
from helpers import BRIEF, TINY_DINO, blocks, named, photo

import segrow
from segrow import Sample

KINDS = ["wall", "grass", "lemon"]


@pytest.mark.parametrize("enlarged", [1, 2])
def test_a_mosaic_is_seen_as_its_scenes_were(lemons, enlarged):
    scenes = [one.image for one in blocks(KINDS, named("grass", "lemon"), 5, 16)]
    mosaic = np.vstack([np.hstack(scenes[k : k + 4]) for k in range(0, 16, 4)])
    mosaic = mosaic.repeat(enlarged, 0).repeat(enlarged, 1)
    assert lemons(mosaic).scale == pytest.approx(lemons(scenes[0]).scale / enlarged, rel=0.05)


def test_an_enlarged_photo_is_shrunk_and_that_is_said(lemons, caplog):
    small = blocks(KINDS, named("grass", "lemon"), 5, 1)[0].image
    found = lemons(large := small.repeat(7, 0).repeat(7, 1))
    assert np.mean(found.mask[3::7, 3::7] == lemons(small).mask) > 0.98
    assert f"1120x1120 is seen at the scale {round(found.scale, 2):g}" in caplog.text
    assert lemons(large, scale=0.3).scale == pytest.approx(0.3, rel=0.02)


def test_training_keeps_small_objects_large_enough(tmp_path, caplog):
    def dotted(seed):
        mask = np.zeros((320, 320), np.uint8)
        for x, y in np.random.default_rng(seed).integers(10, 310, (12, 2)).tolist():
            cv2.circle(mask, (x, y), 6, 1, -1)
        image = photo(320, 320, seed) // 4 + 150 * mask[..., None]
        return Sample.from_mask(image, mask, ["background", "dot"])

    data, settings = [dotted(0), dotted(1)], {"network": TINY_DINO | {"short_side": 32}, **BRIEF}
    segrow.train(data, out=tmp_path / "model", **settings)
    assert "since dot would be too small" in caplog.text
    model, shrunk = segrow.load(tmp_path / "model"), segrow.train(data, scale=0.1, **settings)
    assert (model(data[0].image).scale, shrunk(data[0].image).scale) == (1, 0.1)
    assert (
        model.evaluate([dotted(2)]).classes["dot"]
        > shrunk.evaluate([dotted(2)]).classes["dot"] + 20
    )
