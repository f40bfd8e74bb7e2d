import json
import shutil

import numpy as np
import pytest
from helpers import QUICK, TINY, photo, same_weights, scenes
from PIL import Image

import segrow
from segrow import Sample, SegrowError
from segrow.data.streets import CLASSES


def test_learn_returns_a_new_model_and_leaves_the_old(model, model_folder, cones, streets):
    grown = model.learn(cones, **QUICK)
    assert grown.classes == list(CLASSES)
    assert model.classes == list(CLASSES[:-1])
    assert same_weights(model, segrow.load(model_folder))
    scores = grown.evaluate(streets)
    assert scores.new == scores.classes["cone"]
    assert scores.base == pytest.approx(np.mean([scores.classes[name] for name in model.classes]))


def test_a_loaded_model_scores_as_before_saving(model, model_folder, streets):
    scores = model.evaluate(streets)
    assert scores.all > 20
    assert segrow.load(model_folder).evaluate(streets) == scores
    assert model.steps[0].scores == scores.as_json()


def test_the_seed_decides_the_result(streets):
    first, again, other = (segrow.train(streets, **TINY, seed=seed, **QUICK) for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_background_is_predicted_only_if_the_first_data_has_it(cones, streets):
    assert segrow.train(cones, **TINY, **QUICK).classes == ["background", "cone"]
    asked = segrow.train(streets, classes="background,car", **TINY, **QUICK)
    assert asked.classes == ["background", "car"]
    with pytest.raises(SegrowError, match="everywhere"):
        segrow.train(streets, classes="car")


def test_classes_are_matched_by_name(model, cones):
    assert model.learn(cones, map={"cone": " CAR"}, **QUICK).classes == model.classes
    assert model.learn(cones, map={"cone": "bollard"}, **QUICK).classes[-1] == "bollard"


def test_a_memory_outlives_a_step_that_does_not_use_it(model, cones):
    later = model.learn(cones, method="finetune", **QUICK)
    assert later.steps[1].memory_bytes == model.steps[0].memory_bytes > 0


def test_a_declared_class_without_pixels_is_not_learned(caplog):
    samples = scenes(2, ["car"])
    assert segrow.train(samples, **TINY, **QUICK).classes == sorted(CLASSES[:-2])
    assert "cone, cyclist" in caplog.text
    with pytest.raises(SegrowError, match="labelled cone"):
        segrow.train(samples, classes="road,cone")


def test_one_small_image_in_batches_of_one_trains():
    sample = Sample.from_mask(photo(9, 13), np.eye(9, 13, dtype=int), ["background", "a"])
    settings = {"iterations": 2, "batch_size": 1}
    first = segrow.train([sample], **TINY, **settings)
    assert first.learn([sample], map={"a": "b"}, **settings).classes == ["background", "a", "b"]


def test_more_than_255_classes_round_trip_through_masks(tmp_path):
    mask = np.arange(300).reshape(15, 20)
    sample = Sample.from_mask(photo(15, 20), mask, [f"c{i:03}" for i in range(300)], id="a")
    model = segrow.train([sample], **TINY, method="pseudo", **QUICK)
    Image.fromarray(sample.image).save(tmp_path / "a.png")
    model.predict_files(tmp_path / "a.png", tmp_path / "out")
    assert Image.open(tmp_path / "out/masks/a.png").mode == "I;16"
    assert segrow.evaluate(tmp_path / "out", [sample]) == model.evaluate([sample])


def test_predict_takes_paths_images_and_arrays(model, streets):
    path = streets / "images" / "val" / "000.png"
    array = np.array(Image.open(path))
    expected = model.predict(path)
    assert len(np.unique(expected.mask)) > 2
    assert expected.overlay().size == (96, 64)
    several = [model.predict(one) for one in (str(path), Image.open(path), array)]
    several += [*model.predict([path, array]), *model.predict(array[None])]
    several += model.predict(path.parent)[:1]
    assert all(np.array_equal(prediction.mask, expected.mask) for prediction in several)


def test_a_large_image_is_shrunk_and_its_mask_enlarged(model, streets):
    small = Image.open(streets / "images" / "val" / "000.png").resize((768, 512))
    large = model.predict(small.resize((2304, 1536))).mask
    assert (large[1::3, 1::3] == model.predict(small).mask).mean() > 0.97


def test_a_loss_that_is_not_finite_stops_the_step(model, cones):
    with pytest.raises(SegrowError, match="loss was"):
        model.learn(cones, **QUICK | {"iterations": 10}, optimizer="sgd", learning_rate=1e30)


def test_the_network_cannot_change_in_learn(model, cones):
    with pytest.raises(SegrowError, match="fixed by the first step"):
        model.learn(cones, network={"width": 32})


def edit_manifest(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("weights.safetensors", lambda data: data[:-1], "weights.safetensors is damaged"),
        ("memory.safetensors", lambda data: data[:-1] + b"!", "memory.safetensors is damaged"),
        ("manifest.json", lambda data: data[:50], "not valid JSON"),
        ("manifest.json", edit_manifest(format_version=99), "Upgrade segrow"),
        ("manifest.json", edit_manifest(classes=3), "damaged at 'classes'"),
        ("manifest.json", edit_manifest(steps=[]), "damaged at 'steps'"),
        ("manifest.json", edit_manifest(classes=[{"name": "a", "step": 1}]), "does not fit"),
        ("manifest.json", edit_manifest(network={"backbone": "hf-hub:a/b"}), "no model named"),
    ],
)
def test_a_damaged_model_is_refused(model_folder, tmp_path, file, damage, cause):
    copy = shutil.copytree(model_folder, tmp_path / "model")
    (copy / file).write_bytes(damage((copy / file).read_bytes()))
    with pytest.raises(SegrowError, match=cause):
        segrow.load(copy)
