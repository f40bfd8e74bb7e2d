"""A step's result must not depend on anything that it may not see."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import QUICK, TINY, TINY_DINO, contents, photo, same_weights, save, scenes
from PIL import Image

import segrow
from segrow.benchmarking import run
from segrow.data.streets import CLASSES
from segrow.methods import PER_PIXEL_METHODS
from segrow.methods.saf.foreground_replay import Saf, SafSettings

ALL_METHODS = [*(name for name in PER_PIXEL_METHODS if name != "joint"), "saf+mib"]
SCENARIO = {"protocol": "saf", "classes": CLASSES, "steps": [7, 1], "exclusive": ["cyclist"]}


def scrambled(sample, visible):
    """The same sample with random labels wherever its class is not `visible`."""
    hidden = [value for value, name in enumerate(CLASSES) if name not in visible]
    values = [CLASSES.index(segment.name) for segment in sample.labels.segments]
    mask = sample.labels.paint(values, unlabelled=255, ignore=255)
    noise = np.random.default_rng(0).choice(hidden, mask.shape)
    mask = np.where(np.isin(mask, hidden), noise, mask)
    return segrow.Sample.from_mask(sample.image, mask, CLASSES)


def same_memory(first, second):
    def flat(model):
        return {k: t.tolist() for part in model._state.memory.values() for k, t in part.items()}

    return flat(first) == flat(second)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_labels_of_past_and_future_classes_change_nothing(method):
    old, new = scenes(3, ["car", "cyclist", "cone"]), scenes(3, ["car", "cyclist", "cone"], seed=1)
    base = ["sky", "road", "cyclist"]

    def two_steps(first, second):
        tiny = {"network": TINY_DINO} if "graft" in method else TINY
        model = segrow.train(first, classes=base, method=method, **tiny, **QUICK)
        return model.learn(second, classes="car", method=method, **QUICK)

    clean = two_steps(old, new)
    noisy = two_steps([scrambled(s, base) for s in old], [scrambled(s, ["car"]) for s in new])
    assert same_weights(clean, noisy)
    assert same_memory(clean, noisy)
    # The comparison does notice a change that the step may see.
    flipped = [replace(s, labels=replace(s.labels, ids=s.labels.ids[::-1])) for s in new]
    assert not same_weights(clean, two_steps(old, flipped))


@pytest.mark.parametrize("method", ["pseudo", "replay-16", "saf+mib"])
def test_bench_steps_read_no_old_image(method, streets, tmp_path, monkeypatch):
    def bench(data, out):
        settings = QUICK | {"saf": {"foreground": "cyclist,cone"}, "scenario": SCENARIO}
        segrow.bench("camvid-7-1", data, method, out, **TINY, **settings)
        return segrow.load(out / method / "step-2")

    data = shutil.copytree(streets, tmp_path / "data")
    untouched, run_step = bench(streets, tmp_path / "first"), run.run_step

    def after_deleting_old_images(previous, *arguments, **options):
        if previous:
            for index in range(6):
                (data / "images" / "train" / f"{index:03}.png").unlink()
                (data / "masks" / "train" / f"{index:03}.png").unlink()
        return run_step(previous, *arguments, **options)

    monkeypatch.setattr(run, "run_step", after_deleting_old_images)
    assert same_weights(untouched, bench(data, tmp_path / "second"))
    assert not (data / "images" / "train" / "000.png").exists()


def test_held_out_images_do_not_shape_the_model(streets, tmp_path):
    other = shutil.copytree(streets, tmp_path / "data")
    for path in (other / "images" / "val").iterdir():
        save(path, photo(64, 96))
    first, second = (segrow.train(d, **TINY, **QUICK) for d in (streets, other))
    assert same_weights(first, second)


def test_learn_needs_only_the_model_folder_and_the_new_data(model, model_folder, cones, tmp_path):
    moved = shutil.copytree(model_folder, tmp_path / "moved")
    from_disk = segrow.load(moved).learn(cones, method="saf", **QUICK)
    assert same_weights(from_disk, model.learn(cones, method="saf", **QUICK))
    assert contents(moved) == contents(model_folder)


def test_a_saved_memory_holds_the_foreground_pixels_and_no_others(model_folder, streets):
    saf = Saf(SafSettings())
    saf.load_memory(segrow.load(model_folder)._state.memory["saf"])
    assert len(saf.stored) == 12
    for cutout in saf.stored:
        image, mask = (
            np.asarray(Image.open(streets / folder / "train" / f"{cutout.id}.png"))
            for folder in ("images", "masks")
        )
        assert not {"road", "building", "cone"} & set(cutout.labelled)
        foreground = np.isin(mask, [CLASSES.index(name) for name in cutout.labelled])
        part = cutout.unpack()
        assert np.array_equal(part.image[part.labels.ids >= 0], image[foreground])
