"""What `network.as_released`, `class_room` and the ADE20K recipes' training settings change."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import QUICK, TINY, TINY_QUERY_NETWORK, blocks, drawn, named, photo
from torch.nn import functional

import segrow
from segrow.data.released_augmentation import Mask2FormerAugmentation
from segrow.data.sample import IGNORE, UNLABELLED, Sample, Segment
from segrow.data.transforms import Augmentation, Resized
from segrow.models.mask2former.geometry import masks_at, values_at
from segrow.training import batches
from segrow.training.config import StepConfig
from segrow.training.optimizer import make_optimizer

RELEASED = TINY_QUERY_NETWORK | {"as_released": True}


def built(**settings):
    given = {"model": "mask2former-r18", "network": RELEASED} | settings
    config = StepConfig.resolve(given, first=True)
    return config.architecture.build(config.network, 3, pretrained=False), config.training


def test_points_are_read_as_grid_sample_reads_them():
    ids, points = torch.randint(-2, 3, (2, 5, 7)), torch.rand(2, 300, 2)
    masks = (ids[:, None] == torch.arange(3)[:, None, None]).float()
    wanted = functional.grid_sample(masks, 2 * points[:, None] - 1, align_corners=False)[:, :, 0]
    assert masks_at(ids, points, torch.arange(3)[None], bilinear=True).allclose(wanted, atol=1e-5)
    assert values_at(masks, points, fade=True).allclose(wanted, atol=1e-5)


def test_a_segment_that_the_crop_removed_stays_a_panoptic_target():
    labels = drawn("aa#", "ss.").labels
    lost = (Segment("a"), Segment("s"), Segment("t"), Segment("t"), Segment("a", crowd=True))
    labels, network = replace(labels, segments=(*labels.segments, *lost)), built()[0]
    targets = network.targets(labels, "panoptic", frozenset("a"))
    assert [segment.name for segment in targets.segments] == ["a", "s", "a", "t"]
    assert targets.ids.tolist() == [[0, 0, UNLABELLED], [1, 1, UNLABELLED]]
    assert len(network.targets(labels, "semantic", frozenset()).segments) == 2


def test_attention_starts_as_pytorchs_own_does():
    ours = built()[0].decoder.layers[0].self_attention
    theirs = torch.nn.MultiheadAttention(64, 4).in_proj_weight
    assert ours.key.weight.std().item() == pytest.approx(theirs.std().item(), rel=0.05)
    assert not any(one.bias.any() for one in (ours.query, ours.key, ours.value, ours.output))


def test_weight_decay_spares_only_norms_and_the_decoders_embeddings():
    network, training = built(decay_vectors="biases")
    groups = make_optimizer(network, training).param_groups
    decays = {one: group["weight_decay"] > 0 for group in groups for one in group["params"]}
    decoder, encoder = network.decoder, network.pixel_decoder
    assert all(decays[one] for one in (decoder.classifier.bias, encoder.level_embedding))
    spared = (decoder.level_embedding, decoder.norm.weight, encoder.lateral[1].bias)
    assert not any(decays[one] for one in spared)


def test_spare_rows_are_used_up_in_turn_and_never_predicted(tmp_path):
    data = blocks(["wall", "grass", "lemon", "orange"], named("grass", "lemon", "orange"), count=2)
    network = RELEASED | {"class_room": 2, "threshold": 0, "short_side": 64}
    settings = QUICK | {"augmentation": "mask2former"}
    model = segrow.train(
        data, classes="grass", model="mask2former-r18", network=network, **settings
    )
    for name, rows in (("lemon", 3), ("orange", 4)):
        classifier = model._state.segmenter.network.decoder.classifier
        assert len(classifier.bias) == 3
        classifier.bias.data[len(model.classes) :] = 100
        assert model.predict(data[0].image).mask.max() < len(model.classes)
        model = model.learn(data, classes=name, out=tmp_path / name, **settings)
        assert (
            segrow.load(tmp_path / name)._state.segmenter.network.decoder.classifier.out_features
            == rows
        )


def test_photos_are_padded_with_the_mean_and_their_long_side_is_capped(tmp_path):
    network = RELEASED | {"short_side": 40, "enlarge": True}
    data = blocks(["wall", "grass"], named("grass"), count=1)
    model = segrow.train(data, model="mask2former-r18", network=network, **QUICK)
    padded, working = model._state.pipeline().prepared(photo(100, 800))
    assert working == (20, 160)
    assert (padded[20:] == (124, 116, 104)).all()


def test_the_released_augmentation_draws_as_its_code_does():
    rng = np.random.default_rng(0)
    draws = [Mask2FormerAugmentation.draw(rng, 64, (0.5, 2)) for _ in range(3200)]
    scales = Counter(draw.scale for draw in draws)
    assert sorted(scales) == [tenths / 10 for tenths in range(5, 21)]
    assert min(scales.values()) > 150
    for unchanged in ([d.brightness == 0 for d in draws], [d.contrast == 1 for d in draws]):
        assert np.mean(unchanged) == pytest.approx(0.5, abs=0.03)

    sample = Sample.from_mask(photo(100, 150), np.zeros((100, 150), int), ["a"])
    crop = replace(draws[0], scale=0.5, flip=True)(sample)
    assert (crop.labels.ids[:32, :48] == 0).all()
    assert (crop.labels.ids == IGNORE).sum() == 64 * 64 - 32 * 48
    assert (crop.image[crop.labels.ids == IGNORE] == 128).all()


@pytest.mark.parametrize("augmentation", ["usual", "mask2former"])
def test_a_crop_at_twice_the_working_size_has_the_photos_own_pixels(augmentation, monkeypatch):
    stripes = np.zeros((128, 128, 3), np.uint8)
    stripes[::2] = 255
    data = [Sample.from_mask(stripes, np.eye(128, dtype=int), ["a", "b"])]
    crops, make = [], batches.CropBatches._views
    monkeypatch.setattr(
        batches.CropBatches, "_views", lambda *given: crops.extend(make(*given)) or crops[-1:]
    )
    network = TINY["network"] | {"short_side": 64}
    settings = QUICK | {"scales": (2, 2), "augmentation": augmentation}
    segrow.train(data, model=TINY["model"], network=network, **settings)
    assert min(np.abs(np.diff(crop.image.astype(int), axis=0)).min() for crop in crops) > 50


def test_edits_to_a_resized_sample_outlive_its_original():
    sample = Resized.of(Sample.from_mask(photo(64, 64), np.zeros((64, 64), int), ["a"]), (32, 32))
    labels = replace(sample.labels, ids=np.full((32, 32), UNLABELLED, np.int16))
    augment = Augmentation(64, 2, (0, 0), False, 0, 0)
    relabelled = augment(replace(sample, labels=labels))
    assert (relabelled.labels.ids == UNLABELLED).all()
    assert (relabelled.image == photo(64, 64)).all()
    assert not augment(replace(sample, image=np.zeros_like(sample.image))).image.any()
