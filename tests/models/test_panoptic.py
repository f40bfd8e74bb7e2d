"""Query networks and the panoptic task, from training to the commands."""

import json

import layouts
import numpy as np
import pytest
from helpers import (
    BRIEF,
    FROZEN,
    LIGHT,
    QUICK,
    QUICK_OPTIONS,
    TINY_DINO,
    TINY_QUERY_NETWORK,
    same_weights,
    save,
    snippets,
    squares,
)
from metrics.test_pq import write
from PIL import Image

import segrow
from segrow import Sample, SegrowError
from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.methods import QUERY_METHODS
from segrow.training.config import StepConfig

NETWORKS = {"mask2former-r18": TINY_QUERY_NETWORK, "mask2former-dino-s": FROZEN}


def options(network):
    return [*QUICK_OPTIONS, *(p for k, v in network.items() for p in ("--set", f"network.{k}={v}"))]


@pytest.fixture(scope="module")
def trained():
    return segrow.train(
        squares(12),
        **LIGHT,
        network=FROZEN,
        iterations=800,
        batch_size=4,
        learning_rate=2e-3,
    )


def test_a_panoptic_model_tells_objects_apart(trained):
    held_out = squares(6, seed=1)
    assert trained.evaluate(held_out).all > 70
    assert trained.evaluate(held_out, task="semantic").all > 70
    prediction = trained.predict(held_out[0].image)
    assert sorted(segment.name for segment in prediction.panoptic.segments) == [
        "blue",
        "red",
        "red",
    ]


@pytest.mark.parametrize("overlaps", ["order", "score"])
def test_an_exported_file_gives_the_models_segments(trained, overlaps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = trained._state.segmenter.network
    settings = network.settings.model_copy(update={"overlaps": overlaps})
    monkeypatch.setattr(network, "settings", settings)
    # Where two masks nearly tie, the last bit of a resized pixel decides.
    assert min(trained.export("model.onnx").values()) >= 99
    image, names = squares(1, seed=1)[0].image, {}
    Image.fromarray(image).save("frame.jpg", "PNG")
    opening, _, panoptic = snippets("docs/onnx.md", "python")[-3:]
    exec(opening + panoptic, names)
    assert len(names["found"]) == len(trained.predict(image).panoptic.segments) > 0
    mask = sum(own * trained.classes.index(name) for name, _, own in names["found"])
    assert np.mean(mask == trained.predict(image).mask) > 0.99
    loaded = segrow.load("model.onnx")
    assert [one.area for one in loaded(image).objects] == [
        own.sum() for _, _, own in sorted(names["found"], key=lambda one: -one[1])
    ]
    best, *_ = loaded(image).objects
    assert np.allclose(loaded(image).probability(best.name)[best.mask], best.score)
    stricter = loaded(image, threshold={best.name: min(1, best.score + 1e-4)})
    assert best.name not in [one.name for one in stricter.objects]


def test_written_predictions_have_scores_and_are_a_data_set(trained, tmp_path):
    save(tmp_path / "a.png", image := squares(1, seed=1)[0].image)
    trained.predict_files(tmp_path / "a.png", out := tmp_path / "out")
    (written,) = json.loads((out / "panoptic.json").read_text())["annotations"]
    scores, found = [s["score"] for s in written["segments_info"]], trained.predict(image).panoptic
    assert scores == pytest.approx([segment.score for segment in found.segments], abs=1e-4)
    assert trained._state.segmenter.network.threshold < min(scores) < max(scores) <= 1
    for given in (out, out / "panoptic.json"):
        report = segrow.inspect(given)
        classes = report["splits"]["all"]["classes"]
        assert (report["usable"], report["problems"]) == (True, [])
        assert sum(counts["segments"] for counts in classes.values()) == len(scores)
        assert trained.evaluate(given).all == 100


def test_written_predictions_score_as_the_model_does(trained, tmp_path):
    held_out = squares(3, seed=1)
    for sample in held_out:  # One at a time, so that each call adds to the JSON file.
        save(tmp_path / f"{sample.id}.png", sample.image)
        trained.predict_files(tmp_path / f"{sample.id}.png", tmp_path / "out")
    trained.save(tmp_path / "model")
    scores = trained.evaluate(held_out)
    assert segrow.evaluate(tmp_path / "out", held_out) == scores
    assert segrow.evaluate(tmp_path / "model", held_out) == scores
    assert segrow.evaluate(tmp_path / "out", held_out, task="semantic").all > 70
    Image.new("RGB", (64, 64), "red").save(tmp_path / "out/panoptic/s1.png")
    with pytest.raises(SegrowError, match="s1 are not those in its PNG"):
        segrow.evaluate(tmp_path / "out", held_out)


@pytest.mark.parametrize("method", [name for name in QUERY_METHODS if name != "joint"])
def test_hidden_labels_change_nothing(method):
    def two_steps(old, new):
        first = segrow.train(old, classes="red", **LIGHT, method=method, network=FROZEN, **QUICK)
        return first.learn(new, classes="blue", method=method, masks={"threshold": 0}, **QUICK)

    new = squares(3, seed=1)
    blue_only = [Sample.from_instances(s.image, s.labels.ids + 1, {3: "blue"}) for s in new]
    assert same_weights(two_steps(squares(3), new), two_steps(squares(3, hidden="cyan"), blue_only))


@pytest.mark.parametrize("model", NETWORKS)
@pytest.mark.parametrize("task", ["semantic", "panoptic"])
@pytest.mark.parametrize(("form", "method"), [("selected", "simcis"), ("learned", "pseudo")])
def test_both_tasks_go_through_every_verb(model, task, form, method, cli, tmp_path):
    data, first, second, out = (tmp_path / name for name in ("data", "first", "second", "out"))
    for split in ("train", "val"):
        layouts.voc(data, split, layouts.one_class_each(4, size=50)[1::2])
    choices = [
        "--model",
        model,
        "--task",
        task,
        "--method",
        method,
        "--classes",
        "aeroplane,bicycle",
    ]
    network = NETWORKS[model] | {"form": form, "threshold": 0.001}
    assert cli("train", data, "--out", first, *choices, *options(network)).code == 0
    learn = ["learn", first, data, "--out", second, "--classes", "bird", *QUICK_OPTIONS]
    assert "does not fit" in cli(*learn, "--method", "saf" if form == "selected" else "simcis").err
    assert cli(*learn).code == 0
    assert cli("predict", second, data / "VOCdevkit/VOC2012/JPEGImages", "--out", out).code == 0
    scores = json.loads(cli("eval", second, data, "--json").out)
    assert scores["metric"] == {"semantic": "miou", "panoptic": "pq"}[task]
    assert list(scores["classes"])[-3:] == ["aeroplane", "bicycle", "bird"]
    assert json.loads(cli("eval", out, data, "--json").out) == scores
    assert "mean (new)" in cli("eval", second, data).out


def test_a_data_sets_own_category_ids_are_kept(tmp_path):
    def coco_set(name, ids, samples):
        root, names = tmp_path / name, {i: n for n, i in ids.items()}
        labelled = {f"{index:04}": sample.labels for index, sample in enumerate(samples, 1)}
        classes = [names.get(position, "background") for position in range(max(names) + 1)]
        write(root / "annotations/panoptic_train2017.json", labelled, classes, ids)
        for stem, sample in zip(labelled, samples, strict=True):
            save(root / f"train2017/{stem}.png", sample.image)
        return root

    def written(model):
        model.predict_files(old / "train2017", tmp_path / "out", overwrite=True)
        return json.loads((tmp_path / "out/panoptic.json").read_text())

    def ids_in(document):
        return {category["name"]: category["id"] for category in document["categories"]}

    old = coco_set("old", {"red": 17, "blue": 92}, squares(2))
    network = FROZEN | {"threshold": 0.001}
    segrow.train(old, **LIGHT, network=network, out=tmp_path / "model", **QUICK)
    model = segrow.load(tmp_path / "model")
    document = written(model)
    assert ids_in(document) == {"red": 17, "blue": 92}
    used = {s["category_id"] for entry in document["annotations"] for s in entry["segments_info"]}
    assert used
    assert used <= {17, 92}
    assert document["images"] == [
        {"id": id, "file_name": f"000{id}.png", "height": 64, "width": 64} for id in (1, 2)
    ]
    new = coco_set("new", {"red": 5, "cyan": 17}, squares(2, hidden="cyan"))
    grown = model.learn(new, map={"red": "pink"}, **QUICK).edit(rename={"blue": "navy"})
    assert ids_in(written(grown)) == {"red": 17, "navy": 92, "pink": 5, "cyan": 93}


def test_the_panoptic_task_needs_instances_and_a_network_that_parts_them(streets):
    with pytest.raises(SegrowError, match="has no instances"):
        segrow.train(streets, task="panoptic")
    with pytest.raises(SegrowError, match="cannot tell objects apart"):
        segrow.train(squares(1), task="panoptic", model="deeplabv3-r18")


def test_a_method_that_needs_queries_gets_them_and_so_do_its_rivals():
    def model_of(method):
        return StepConfig.resolve({"task": "panoptic", "method": method}, first=True).model

    assert [model_of(name) for name in ("mib", "csl+replay")] == ["dino-s", LIGHT["model"]]
    joint, _ = resolve_configs(
        find_recipe("voc-15-1"), {"task": "panoptic"}, "joint", ["vq@seed=1"]
    )
    assert joint.model == LIGHT["model"]


def test_the_default_model_does_the_panoptic_task_too(tmp_path):
    network = TINY_DINO | {"smoothing": 0}
    first = segrow.train(
        squares(6), classes="background,red", task="panoptic", network=network, **BRIEF
    )
    model, (sample,) = first.learn(squares(6, seed=2), classes="blue"), squares(1, seed=1)
    assert sorted(one.name for one in model(sample.image).panoptic.segments) == [
        "blue",
        "red",
        "red",
    ]
    assert model.evaluate([sample], task="semantic").all > 70
    save(tmp_path / "s0.png", sample.image)
    model.predict_files(tmp_path / "s0.png", tmp_path / "out")
    assert segrow.evaluate(tmp_path / "out", [sample]).all == model.evaluate([sample]).all > 70
