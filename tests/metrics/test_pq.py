"""PQ against hotcoco's, through files in COCO's panoptic form."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import drawn, photo, real_data, save
from hotcoco import panoptic

import segrow
from segrow.data.readers import open_split
from segrow.data.sample import IGNORE, Labels, Segment
from segrow.inference import coco
from segrow.metrics.pq import PanopticQuality

CLASSES, THINGS = ["a", "b", "c", "d", "e"], ["a", "b", "c"]


def write(path, labelled, classes, things):
    annotations = []
    for name, labels in labelled.items():
        png, annotation = coco.encode(name, labels, classes)
        save(path.with_suffix("") / f"{name}.png", png)
        annotations.append(annotation)
    images = [
        {"id": int(n), "height": x.ids.shape[0], "width": x.ids.shape[1]}
        for n, x in labelled.items()
    ]
    categories = coco.categories(classes, things)
    path.write_text(
        json.dumps({"annotations": annotations, "categories": categories, "images": images})
    )


def random_labels(rng):
    names = rng.choice(CLASSES, 10).tolist()
    segments = tuple(Segment(name, name in THINGS and rng.random() < 0.4) for name in names)
    ids = np.full((32, 40), IGNORE, np.int16)
    for index, (top, left) in enumerate(rng.integers(0, 28, (10, 2))):
        ids[top : top + rng.integers(3, 20), left : left + rng.integers(3, 20)] = index
    return Labels(ids, segments, frozenset(CLASSES))


def disturbed(labels, classes, rng):
    """Shifted, with some segments merged, some renamed and some dropped."""
    count, reach = len(labels.segments), max(2, len(labels.ids) // 40)
    targets = [
        rng.choice([i, rng.integers(count), IGNORE], p=[0.8, 0.1, 0.1]) for i in range(count)
    ]
    ids = labels.paint(targets, unlabelled=IGNORE, ignore=rng.choice([IGNORE, 0]))
    segments = [
        Segment(s.name if rng.random() < 0.8 else str(rng.choice(classes))) for s in labels.segments
    ]
    return replace(
        labels, ids=np.roll(ids, rng.integers(-reach, reach + 1, 2), (0, 1)), segments=segments
    )


def assert_equals_hotcoco(scores, truth_file, folder):
    expected = panoptic.pq_compute(str(truth_file), str(folder / "panoptic.json"))
    names = {str(c["id"]): c["name"] for c in json.loads(truth_file.read_text())["categories"]}
    result = scores.as_json()
    assert 5 < result["all"] < 95
    groups = {
        "All": {**result, "pq": result["all"]},
        "Things": result["things"],
        "Stuff": result["stuff"],
    }
    for measure in ("pq", "sq", "rq"):
        for group, ours in groups.items():
            assert ours[measure] == pytest.approx(100 * expected[group][measure])
        for category, theirs in expected["per_class"].items():
            ours = result["per_class"][names[str(category)]][measure]
            assert (ours or 0) == pytest.approx(100 * max(0, theirs[measure]))


@pytest.mark.parametrize("seed", range(5))
def test_pq_equals_hotcocos_on_random_maps_with_void_and_crowd(seed, tmp_path):
    rng, truth_file = (
        np.random.default_rng(seed),
        tmp_path / "data/annotations/panoptic_val2017.json",
    )
    truths = {f"{index:04}": random_labels(rng) for index in range(30)}
    write(truth_file, truths, CLASSES, THINGS)
    for name in truths:
        save(tmp_path / f"data/val2017/{name}.jpg", photo(32, 40))
    predictions = {name: disturbed(labels, CLASSES, rng) for name, labels in truths.items()}
    write(tmp_path / "out/panoptic.json", predictions, CLASSES, THINGS)
    scores = segrow.evaluate(tmp_path / "out", tmp_path / "data", task="panoptic")
    assert_equals_hotcoco(scores, truth_file, tmp_path / "out")


@pytest.mark.parametrize("split", ["train", "val"])
def test_pq_equals_hotcocos_on_disturbed_copies_of_coco(split, tmp_path):
    root, rng = real_data("coco-panoptic-mini"), np.random.default_rng(0)
    data, truth_file = open_split(root, split, ()), root / f"annotations/panoptic_{split}2017.json"
    by_id = {c["id"]: c["name"] for c in json.loads(truth_file.read_text())["categories"]}
    classes = [by_id.get(position, "background") for position in range(max(by_id) + 1)]
    predictions = {s.id: disturbed(s.labels, data.classes, rng) for s in data}
    write(tmp_path / "panoptic.json", predictions, classes, data.thing_classes)
    assert_equals_hotcoco(segrow.evaluate(tmp_path, root, split=split), truth_file, tmp_path)


@pytest.mark.parametrize(
    ("truth", "expected"),
    [("aa....", 0), ("aa####", 0), ("..ffff", None), ("..####", None), ("......", 0)],
)
def test_background_is_not_void_but_a_class_not_learned_yet_is(truth, expected):
    quality = PanopticQuality(["a"])
    quality.add(drawn(truth).labels, drawn("..aaaa").labels)
    assert quality.scores(["a"]).classes == {"a": expected}
