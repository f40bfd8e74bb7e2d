"""Instances and category ids, as the official data sets store them."""

import json

import layouts
import numpy as np
from helpers import (
    names_of,
    photo,
    real_data,
    save,
)

from segrow.data.readers import open_split
from segrow.data.sample import Labels, Segment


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


def test_joined_stuff_has_the_best_score_of_its_parts():
    parts = tuple(Segment("sky", score=score) for score in (0.4, 0.8, 0.5, 0.9))
    (sky,) = Labels(np.int16([[0, 1, 2]]), parts, frozenset({"sky"})).joined(()).segments
    assert sky.score == 0.8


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
