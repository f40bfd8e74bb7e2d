"""Small data and settings that the tests share."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from segrow.data.sample import IGNORE, UNLABELLED, Labels, Sample, Segment
from segrow.data.streets import street_scene
from segrow.methods.base import Batch
from segrow.models.network import PixelOutput

TINY_NETWORK = {"backbone": "test_resnet", "pretrained": False, "width": 16}
TINY = {"model": "deeplabv3-r18", "network": TINY_NETWORK}
TINY_DINO = {"backbone": "test_vit", "pretrained": False, "patches": 96, "width": 64}
TINY_QUERY_NETWORK = {
    "backbone": "test_resnet",
    "pretrained": False,
    "queries": 8,
    "width": 64,
    "mask_width": 64,
    "heads": 4,
    "encoder_layers": 1,
    "encoder_feedforward": 40,
    "decoder_layers": 2,
    "decoder_feedforward": 48,
    "points": 256,
}
FROZEN = {"backbone": "test_vit", "pretrained": False, "size": 64, "width": 32, "queries": 6}
LIGHT = {"model": "mask2former-dino-s", "task": "panoptic"}
QUICK = {"iterations": 2, "batch_size": 2, "crop": 64}
QUICK_OPTIONS = ["--iterations", "2", "--batch-size", "2", "--crop", "64"]
TINY_OPTIONS = [part for k, v in TINY_NETWORK.items() for part in ("--set", f"network.{k}={v}")]
TINY_OPTIONS += ["--model", TINY["model"]]
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def real_data(name):
    if not (SHARED_DATA / name).is_dir():
        pytest.skip(f"{name} is not beside the checkout")
    return SHARED_DATA / name


@contextmanager
def chromium():
    """A browser that asks the network for nothing of its own."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "The tests of pages need Chromium. On Debian, `make browser` installs it."
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=offline) as browser,
    ):
        yield browser


def scenes(count, objects, seed=0):
    rng = np.random.default_rng(seed)
    return [street_scene(rng, objects, (96, 64)) for _ in range(count)]


def drawn(*rows, shade=0, labelled=None):
    """A sample from text: a letter is a class, "." is unlabelled and "#" is ignore.

    The red channel counts pixels from `shade`, so that each one can be followed.
    """
    cells = np.array([list(row) for row in rows])
    names = sorted(set(cells.ravel().tolist()) - set(".#"))
    codes = {".": UNLABELLED, "#": IGNORE} | {name: i for i, name in enumerate(names)}
    ids = np.vectorize(codes.get)(cells).astype(np.int16)
    image = np.full((*ids.shape, 3), 200, np.uint8)
    image[..., 0] = shade + np.arange(ids.size).reshape(ids.shape)
    labels = Labels(ids, tuple(map(Segment, names)), frozenset(labelled or names))
    return Sample("drawn", image, labels)


def names_of(labels):
    """Each pixel's class name, "." or "#"."""
    return np.array([*(segment.name for segment in labels.segments), "#", "."])[labels.ids]


def as_text(labels):
    return ["".join(row) for row in names_of(labels)]


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = array if isinstance(array, Image.Image) else Image.fromarray(np.asarray(array))
    image.save(path, **options)


def photo(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def same_weights(first, second):
    ours, theirs = (model._state.segmenter.network.state_dict() for model in (first, second))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def pixel_batch(rows, weights=(1,), balance=0):
    """A batch whose pixels have these classifier rows: 0 is unlabelled and -1 ignore."""
    rows = torch.tensor(rows)
    table = torch.arange(1, 4).expand(len(rows), -1)
    return Batch(None, rows - 1, table, torch.zeros(len(rows), 4, dtype=bool), weights, balance)


def outputs(logits):
    return SimpleNamespace(student=PixelOutput(logits))


def snippets(page, language):
    """The code blocks of a page of the manual."""
    text = (Path(__file__).parents[1] / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


COLOURS = {
    "wall": (200, 190, 160),
    "grass": (40, 170, 60),
    "window": (30, 60, 200),
    "lemon": (240, 230, 40),
    "orange": (240, 150, 30),
}
BRIEF = {"iterations": 80, "batch_size": 2, "learning_rate": 0.01}


def blocks(shown, labels, seed=0, count=4):
    """Images of coloured squares. `labels` gives the class of each kind that is labelled."""
    rng, names = np.random.default_rng(seed), ["background", *dict.fromkeys(labels.values())]
    values = np.array([names.index(labels.get(kind, "background")) for kind in shown])
    samples = []
    for index in range(count):
        kinds = rng.integers(len(shown), size=(5, 5)).repeat(32, 0).repeat(32, 1)
        image = np.array([COLOURS[kind] for kind in shown])[kinds] + rng.normal(0, 8, (160, 160, 3))
        pixels = image.clip(0, 255).astype(np.uint8)
        samples.append(Sample.from_mask(pixels, values[kinds], names, id=str(index)))
    return samples


def named(*kinds):
    return {kind: kind for kind in kinds}


def squares(count, seed=0, hidden="blue"):
    """Two red squares and one other, on black."""
    rng, samples = np.random.default_rng(seed), []
    for index in range(count):
        ids = np.zeros((64, 64), int)
        for number, cell in enumerate(rng.permutation(4)[:3], 1):
            ids[cell // 2 * 32 + 4 :, cell % 2 * 32 + 4 :][:24, :24] = number
        image = np.uint8([[0, 0, 0], [255, 0, 0], [255, 0, 0], [0, 0, 255]])[ids]
        samples.append(
            Sample.from_instances(image, ids, {1: "red", 2: "red", 3: hidden}, id=f"s{index}")
        )
    return samples
