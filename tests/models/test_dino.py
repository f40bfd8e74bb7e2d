"""The network on a frozen ViT, and the pool of patches that it trains on."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import TINY_DINO, photo, same_weights, scenes
from scipy.ndimage import gaussian_filter
from torch.nn import functional

import segrow
from segrow.data.sample import LazySamples
from segrow.inference import sizing
from segrow.methods import PER_PIXEL_METHODS
from segrow.methods.base import step_rng
from segrow.models.network import seeded
from segrow.models.segmenter import Segmenter
from segrow.training import patch_pool
from segrow.training.config import StepConfig
from segrow.training.patch_batches import PatchBatches
from segrow.training.patch_pool import PatchPool

PATCH = 16


def random_segmenter(classes=("a", "b"), **changes):
    config = StepConfig.resolve({"network": TINY_DINO | changes}, first=True)
    with seeded(0):
        network = config.architecture.build(config.network, len(classes), pretrained=False)
        torch.nn.init.normal_(network.head.readout.linear.weight)
    return Segmenter(network.eval(), tuple(classes), True, precision="fp32")


def plain_logits(network, image, features, smooth=False):
    """The network's formula, over a whole image at once."""
    down, across, _ = features.shape
    padded = functional.pad(image.float() / 32 - 4, (3, 3, 3, 3), "replicate")
    pixels = network.embed(network.edges(padded).permute(1, 2, 0))

    def painted(cells, filters):
        cells = functional.pixel_shuffle(cells.reshape(down, across, -1).permute(2, 0, 1), 4)
        if smooth:  # The blur reaches past the image, where the outermost cells are repeated.
            cells = np.pad(cells.numpy(), [(0, 0), (2, 2), (2, 2)], "edge")
            cells = torch.from_numpy(
                gaussian_filter(cells, 1, radius=2, mode="nearest", axes=(1, 2))
            )
        rim = PATCH // 2 * smooth
        size = [side + 2 * rim for side in image.shape[1:]]
        coarse = functional.interpolate(cells[None], size, mode="bilinear")[0]
        grid = filters.reshape(down, across, -1).permute(2, 0, 1)[None]
        grid = functional.interpolate(
            grid, image.shape[1:], mode="bilinear" if smooth else "nearest"
        )
        fine = torch.einsum("hwe,kehw->khw", pixels, grid[0].unflatten(0, filters.shape[1:]))
        return coarse[:, rim : size[0] - rim, rim : size[1] - rim] + fine

    head_output, grafts = network.head(features.flatten(0, 1)), network.head.grafts
    trained = painted(*head_output.patch_logits)
    logits = dict(zip(network.head.trained_rows, trained, strict=True))
    if grafts:
        changes = painted(*grafts(head_output.basis()))
        changes += torch.einsum("gt,thw->ghw", grafts.gates, trained.softmax(dim=0))
        for row, change in zip(grafts.rows.tolist(), changes, strict=True):
            logits[row] = logits.get(row, trained.amax(dim=0) - 4) + change
    return torch.stack([logits[row] for row in sorted(logits)])


def with_random_grafts(segmenter, rows):
    """Two more classes as grafts, a third in a branch, and grafts for the known `rows`."""
    head, count = segmenter.network.head, len(segmenter.rows)
    head.graft([*rows, count, count + 1])
    head.grow(1)
    with seeded(1):
        for parameter in (*head.grafts.parameters(), head.branches[0].readout.linear.bias):
            torch.nn.init.normal_(parameter, std=3)
    return replace(segmenter, classes=(*segmenter.classes, "x", "y", "z"))


@pytest.mark.parametrize("grafted", [False, True])
@pytest.mark.parametrize("smoothing", [0, 1])
@torch.no_grad()
def test_prediction_follows_the_plain_formula(smoothing, grafted):
    segmenter = random_segmenter([f"c{i}" for i in range(20)], patches=1, smoothing=smoothing)
    segmenter = with_random_grafts(segmenter, [7, 3]) if grafted else segmenter
    network, image = segmenter.network, photo(3 * PATCH, 5 * PATCH)
    pixels = torch.from_numpy(image).permute(2, 0, 1)
    (tile,) = network.tiles(pixels)
    expected = plain_logits(network, pixels, tile.features, smoothing)
    found = network.logits(tile.features, tile.photo, range(len(expected)))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)
    assert (segmenter.segment(image) == expected.argmax(dim=0).numpy()).mean() > 0.999


@torch.no_grad()
def test_training_sees_the_logits_and_labels_that_prediction_does():
    segmenter = with_random_grafts(random_segmenter(patches=1), [2])
    mask = np.random.default_rng(0).choice([0, 1, 2, 255], (PATCH, PATCH))
    sample = segrow.Sample.from_mask(photo(PATCH, PATCH), mask, ["background", "a", "b"])
    settings = StepConfig.resolve({}, first=True).training
    (batch,) = PatchBatches(segmenter, [sample], settings, partial(step_rng, 0, 1)).epoch()
    places, pixels = batch.images.places, torch.from_numpy(sample.image).permute(2, 0, 1)
    expected = plain_logits(segmenter.network, pixels, batch.images.features[None].float())
    found = segmenter.run(batch.images).logits[0, :, 0]
    torch.testing.assert_close(found, expected.flatten(1)[:, places], atol=1e-3, rtol=1e-4)
    assert (
        batch.pixel_rows().ravel().tolist() == np.where(mask == 255, -1, mask).take(places).tolist()
    )


def test_a_tiled_image_is_learned_and_labelled_in_place(monkeypatch):
    monkeypatch.setattr(sizing, "MOST_PATCHES_WHOLE", 30)
    monkeypatch.setattr(sizing, "LONGEST_CORE", 4)
    monkeypatch.setattr(sizing, "MARGIN", 1)

    def stripes(seed):
        """Far narrower than a patch, so that only the full-resolution path can find them."""
        mask = np.random.default_rng(seed).integers(0, 2, (1, 48)).repeat(3, 1).repeat(112, 0)
        image = (photo(*mask.shape, seed) // 4 + 150 * mask[..., None]).astype(np.uint8)
        return segrow.Sample.from_mask(image, mask, ["background", "stripe"])

    model = segrow.train([stripes(0)], network=TINY_DINO | {"patches": 1}, iterations=150)
    assert model.evaluate([stripes(1)]).all > 95


@pytest.mark.parametrize("size", [(1, 1), (9, 13), (3, 900), (333, 500), (1600, 900)])
def test_any_size_gets_a_mask_of_that_size(size):
    assert random_segmenter().segment(photo(*size)).shape == size


@pytest.mark.parametrize("backbone", ["vit_tiny_patch16_224", "eva02_tiny_patch14_224"])
def test_other_vits_serve_as_the_backbone(backbone):
    network = {"backbone": backbone, "pretrained": False, "patches": 24}
    model = segrow.train(scenes(1, ["car"]), network=network, iterations=2)
    assert model.predict(photo(40, 50)).mask.shape == (40, 50)


def test_a_backbone_that_is_no_vit_is_refused():
    with pytest.raises(segrow.SegrowError, match="test_resnet"):
        random_segmenter(backbone="test_resnet")


def test_the_pool_keeps_its_patches_out_of_memory():
    (scene,), classes = scenes(1, ["car"]), ("sky", "building", "tree", "pavement", "road", "car")
    tracemalloc.start()
    pool = PatchPool(
        LazySamples(100, lambda _: scene), random_segmenter(classes), np.random.default_rng(0)
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(pool) * pool.read(np.arange(1)).nbytes / 4


def test_a_full_pool_favours_rare_classes_but_weighs_them_truly(monkeypatch):
    monkeypatch.setattr(patch_pool, "MOST_PATCHES", 600)
    mask = np.zeros((10 * PATCH, 10 * PATCH), int)
    mask[:PATCH, : 5 * PATCH] = 1
    sample = segrow.Sample.from_mask(photo(*mask.shape), mask, ["background", "a"])
    pool = PatchPool([sample] * 30, random_segmenter(), np.random.default_rng(0))
    rare = pool.read(np.arange(len(pool)))["rows"][:, 0] == 1
    assert len(pool) == pytest.approx(600, rel=0.1)
    assert rare.mean() > 0.15
    assert np.average(rare, weights=pool.weights(0)) == pytest.approx(0.05, abs=0.01)


def test_data_that_is_nearly_all_ignore_still_trains():
    mask = np.full((64, 64), 255)
    mask[5, 6:8] = 0, 1
    sample = segrow.Sample.from_mask(photo(64, 64), mask, ["a", "b"])
    assert segrow.train([sample], network=TINY_DINO, iterations=2).classes == ["a", "b"]


@pytest.mark.parametrize(
    "method", [n for n, one in PER_PIXEL_METHODS.items() if n != "joint" and one.fits("patch")]
)
def test_every_per_pixel_method_runs_and_survives_saving(method, streets, cones, tmp_path):
    settings = {"method": method, "iterations": 3, "batch_size": 1}
    model = segrow.train(streets, classes="road,cyclist", network=TINY_DINO, **settings)
    model.save(tmp_path / "first")
    grown = model.learn(cones, **settings)
    assert same_weights(grown, segrow.load(tmp_path / "first").learn(cones, **settings))
    grown.save(tmp_path / "second")
    assert segrow.load(tmp_path / "second").evaluate(streets) == grown.evaluate(streets)
