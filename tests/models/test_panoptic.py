"""Query networks and the panoptic task, from the readers to the commands."""

import json

import layouts
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import (
    BRIEF,
    QUICK,
    QUICK_OPTIONS,
    TINY_DINO,
    TINY_QUERY_NETWORK,
    names_of,
    photo,
    real_data,
    same_weights,
    save,
    snippets,
)
from metrics.test_pq import write
from PIL import Image

import segrow
from segrow import Sample, SegrowError
from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe, recipe_names
from segrow.data.readers import open_split
from segrow.data.sample import Labels, Segment
from segrow.methods import QUERY_METHODS
from segrow.models.feature_cache import FeatureCache
from segrow.models.frozen import FrozenBackbone
from segrow.training.config import StepConfig

FROZEN = {"backbone": "test_vit", "pretrained": False, "size": 64, "width": 32, "queries": 6}
LIGHT = {"model": "mask2former-dino-s", "task": "panoptic"}
NETWORKS = {"mask2former-r18": TINY_QUERY_NETWORK, "mask2former-dino-s": FROZEN}


def options(network):
    return [*QUICK_OPTIONS, *(p for k, v in network.items() for p in ("--set", f"network.{k}={v}"))]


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


def segments_of(data):
    labels = data.for_task("panoptic")[0].labels
    return labels.ids.tolist(), [(s.name, s.crowd) for s in labels.segments]


def test_cityscapes_instances_and_crowds(tmp_path):
    layouts.cityscapes(tmp_path, "val", [np.uint8([[0, 13, 13, 13, 255, 255]])])
    values = np.uint16([[7, 26000, 26001, 26, 29000, 4]])
    save(tmp_path / "gtFine/val/aachen/aachen_000000_000019_gtFine_instanceIds.png", values)
    assert segments_of(open_split(tmp_path, "val", ())) == (
        [[0, 2, 3, 1, -2, -2]],
        [("road", False), ("car", True), ("car", False), ("car", False)],
    )


def test_voc_objects_take_their_class_from_the_class_mask(tmp_path):
    layouts.voc(tmp_path, "val", [np.uint8([[0, 8, 8, 12, 255]])])
    save(
        tmp_path / "VOCdevkit/VOC2012/SegmentationObject/val_000000.png",
        np.uint8([[0, 1, 3, 2, 255]]),
    )
    assert segments_of(open_split(tmp_path, "val", ())) == (
        [[-1, 0, 2, 1, -2]],
        [("cat", False), ("dog", False), ("cat", False)],
    )


def test_ade20k_paints_instances_over_stuff_and_voids_uncovered_things(tmp_path):
    layouts.ade20k(tmp_path, "val", [np.uint8([[0, 0, 7, 7, 149, 255]])])
    instances = np.uint8([[[0, 0, 0], [1, 5, 0], [1, 5, 0], [0, 0, 0], [100, 9, 0], [0, 0, 0]]])
    save(
        tmp_path / "ADEChallengeData2016/annotations_instance/validation/ADE_val_00000001.png",
        instances,
    )
    data = open_split(tmp_path, "val", ())
    assert data.thing_classes == {f"class {value}" for value in layouts.ADE20K_THINGS}
    assert names_of(data[0].labels).tolist() == [
        ["class 1"] * 2 + ["class 8"] * 2 + ["class 150", "#"]
    ]
    assert segments_of(data) == (
        [[0, 1, 1, -2, 2, -2]],
        [("class 1", False), ("class 8", False), ("class 150", False)],
    )


def test_real_coco_segments_have_the_areas_in_their_json():
    root = real_data("coco-panoptic-mini")
    data = open_split(root, "val", ()).for_task("panoptic")
    annotations = json.loads((root / "annotations/panoptic_val2017.json").read_text())[
        "annotations"
    ]
    assert (len(data), len(data.classes), len(data.thing_classes)) == (16, 133, 80)
    for sample, annotation in zip(data, annotations, strict=True):
        ids = sample.labels.ids
        assert np.bincount(ids[ids >= 0]).tolist() == [
            s["area"] for s in annotation["segments_info"]
        ]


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


def test_joined_stuff_has_the_best_score_of_its_parts():
    parts = tuple(Segment("sky", score=score) for score in (0.4, 0.8, 0.5, 0.9))
    (sky,) = Labels(np.int16([[0, 1, 2]]), parts, frozenset({"sky"})).joined(()).segments
    assert sky.score == 0.8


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


def test_coco_instances_and_cityscapes_have_ids_of_their_own(tmp_path):
    save(tmp_path / "coco/a.png", photo(8, 8))
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 3, "segmentation": [[0, 0, 5, 0, 5, 5]]}],
        "categories": [{"id": 3, "name": "car"}, {"id": 18, "name": "dog"}],
    }
    (tmp_path / "coco/instances.json").write_text(json.dumps(document))
    assert open_split(tmp_path / "coco", "all", ()).category_ids == {"car": 3, "dog": 18}
    layouts.cityscapes(tmp_path / "city", "train", layouts.one_class_each(2))
    ids = open_split(tmp_path / "city", "train", ()).category_ids
    assert (ids["road"], ids["car"]) == (7, 26)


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


def test_features_are_computed_once_for_each_content_and_size(monkeypatch, tmp_path):
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path))
    calls, compute = [], FrozenBackbone._compute
    monkeypatch.setattr(
        FrozenBackbone, "_compute", lambda *a, **k: calls.append(1) or compute(*a, **k)
    )

    def train(**network):
        sample = Sample.from_instances(photo(64, 64), np.eye(64, dtype=int), {1: "a"})
        return segrow.train([sample], **LIGHT, network=FROZEN | network, iterations=4)

    cold, warm = train(), train()
    assert len(calls) == 2  # The image and its mirror.
    assert same_weights(cold, warm)
    for entry in tmp_path.rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert same_weights(cold, train())
    train(size=32)
    assert len(calls) == 6


def test_the_cache_stays_under_its_cap(tmp_path):
    cache = FeatureCache(tmp_path, most_bytes=5000)
    for index in range(20):
        cache(str(index), lambda: torch.ones(250))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 5000
    assert cache("19", lambda: torch.zeros(1)).sum() == 250


def test_a_frozen_backbone_is_named_not_copied_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    files = [tmp_path / name for name in ("first.safetensors", "second.safetensors")]
    for file in files:
        safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    network = FROZEN | {"pretrained": True, "weights": str(files[0])}
    segrow.train(squares(2), **LIGHT, network=network, **QUICK).save(tmp_path / "model")
    stored = safetensors.torch.load_file(tmp_path / "model/weights.safetensors")
    assert [name for name in stored if name.startswith("backbone")] == ["backbone.checksum"]
    manifest = tmp_path / "model/manifest.json"
    manifest.write_text(manifest.read_text().replace("first.safe", "second.safe"))
    files[0].unlink()
    with pytest.raises(SegrowError, match="not the one that this model was trained on"):
        segrow.load(tmp_path / "model")


@pytest.fixture(scope="module")
def ade20k(tmp_path_factory):
    root = tmp_path_factory.mktemp("ade20k")
    masks = np.arange(150, dtype=np.uint8).reshape(30, 1, 5).repeat(40, 1).repeat(8, 2)
    layouts.ade20k(root, "train", masks)
    layouts.ade20k(root, "val", masks[::15])
    return root


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (name, task)
        for name in recipe_names()
        for task in ("panoptic", "semantic")
        if name.startswith("ade20k-100" if task == "semantic" else "ade20k")
    ],
)
def test_ade20k_recipes_run_on_the_official_layout(name, task, ade20k, tmp_path):
    network = TINY_QUERY_NETWORK | {"short_side": 64}
    results = segrow.bench(name, ade20k, "simcis", tmp_path, task=task, network=network, **QUICK)
    _, base, added = name.split("-")
    sizes = [len(row["added"]) for row in results["methods"]["simcis"]["steps"]]
    assert sizes == [int(base), *[int(added)] * ((150 - int(base)) // int(added))]
    assert (
        results["methods"]["simcis"]["model"][-3:] == {"panoptic": "r50", "semantic": "101"}[task]
    )


def test_the_ten_class_orders():
    recipe, classes = find_recipe("ade20k-100-5"), [str(index) for index in range(150)]
    orders = [recipe.scenario_with({"order": n}).ordered_classes(classes, "") for n in range(1, 11)]
    assert len(set(map(tuple, orders))) == 10
    assert (orders[0][:3], orders[9]) == (["71", "135", "3"], classes[::-1])
