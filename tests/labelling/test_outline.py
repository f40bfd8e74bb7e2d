import json
import sys

import numpy as np
import pytest
import torch
import transformers
from exports import write
from helpers import contents, names_of, save
from pycocotools.coco import COCO
from stand_ins import SIDE, ColourSam

import segrow
from segrow.data.readers import open_split
from segrow.data.streets import street_scene
from segrow.labelling.prompts import Outliner, bounds, iou, tidied
from segrow.labelling.sam import DEFAULT_SAM, Point, Prompt, Sam

HEIGHT, WIDTH = 100, SIDE
LEFT, TOP, RIGHT, BOTTOM, X, Y = 90, 20, 130, 60, 110, 40
DISC = np.hypot(*(np.indices((HEIGHT, WIDTH)).T + 0.5 - (Y, X)).T) < 20
PHOTO = np.where(DISC[..., None], (240, 150, 30), (20, 60, 90)).astype(np.uint8)
BOX = [LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP]
CORNERS = [[LEFT, TOP], [RIGHT, BOTTOM]]


def coco(*annotations, names=("disc",)):
    return {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 5 + k, "name": name} for k, name in enumerate(names)],
        "annotations": [{"image_id": 1, "category_id": 5} | one for one in annotations],
    }


def labelme(kind, points):
    shape = {"label": "disc", "shape_type": kind, "points": points}
    return {"a.json": {"shapes": [shape], "imagePath": "images/a.png"}}


def cvat(shape):
    return {"annotations.xml": f'<annotations><image name="a.png">{shape}</image></annotations>'}


def studio(value):
    result = [{"from_name": "tag", "value": value}]
    return {"x.json": [{"data": {"image": "a.png"}, "annotations": [{"result": result}]}]}


def supervisely(kind, points):
    figure = {"classTitle": "disc", "geometryType": kind, "points": {"exterior": points}}
    document = {"size": {"height": HEIGHT, "width": WIDTH}, "objects": [figure]}
    return {"meta.json": {"classes": []}, "ds/ann/a.png.json": document}


VOC = f"""<annotation><filename>stale.png</filename><object><name>disc</name>
<part><name>rim</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>
<bndbox><xmin>{LEFT + 1}</xmin><ymin>{TOP + 1}</ymin>
<xmax>{RIGHT}</xmax><ymax>{BOTTOM}</ymax></bndbox>
</object></annotation>"""
EXPORTS = {
    "coco box": {"x.json": coco({"bbox": BOX, "segmentation": []})},
    "yolo box": {"classes.txt": "disc", "labels/a.txt": f"0 {X / WIDTH} 0.4 {40 / WIDTH} 0.4"},
    "voc box": {"Annotations/a.xml": VOC},
    "cvat box": cvat(f'<box label="disc" xtl="{LEFT}" ytl="{TOP}" xbr="{RIGHT}" ybr="{BOTTOM}"/>'),
    "cvat points": cvat(f'<points label="disc" points="{X},{Y};{X + 9},{Y}"/>'),
    "labelme box": labelme("rectangle", CORNERS),
    "labelme point": labelme("point", [[X, Y]]),
    "studio box": studio(
        {"x": 56.25, "y": TOP, "width": 25, "height": 40, "rectanglelabels": ["disc"]}
    ),
    "studio point": studio({"x": 68.75, "y": Y, "width": 0.4, "keypointlabels": ["disc"]}),
    "supervisely box": supervisely("rectangle", CORNERS),
    "supervisely point": supervisely("point", [[X, Y]]),
}


def exported(root, files):
    save(root / ("ds/img" if "meta.json" in files else "images") / "a.png", PHOTO)
    for name, content in files.items():
        write(root / name, content)
    return root


@pytest.mark.parametrize("kind", EXPORTS)
def test_boxes_and_points_of_every_format_become_masks(kind, tmp_path):
    data = exported(tmp_path / "data", EXPORTS[kind])
    before, report = contents(data), segrow.inspect(data)
    if "labelme" not in kind:  # LabelMe itself fills such shapes.
        assert "segrow outline DATA" in report["problems"][0]
    (found,) = segrow.outline(data, tmp_path / "out", sam=ColourSam())
    assert (found.name, found.sureness) == ("disc", pytest.approx(0.9, abs=0.05))
    (sample,) = open_split(tmp_path / "out", "all", ())
    assert np.array_equal(names_of(sample.labels), np.where(DISC, "disc", "."))
    theirs = COCO(tmp_path / "out/annotations.json")
    assert np.array_equal(theirs.annToMask(theirs.anns[1]), DISC)
    assert theirs.anns[1]["bbox"] == BOX
    assert segrow.inspect(tmp_path / "out")["problems"] == []
    assert contents(data) == before


def test_outlines_splits_and_empty_photos_are_kept(tmp_path):
    wall = {"category_id": 6, "segmentation": [[60, 0, 160, 0, 160, 90, 60, 90]]}
    crowd = {"bbox": [0, 0, 20, 20], "iscrowd": 1}
    loose = {"bbox": [LEFT - 15, TOP - 15, 70, 70]}
    for split, annotations in {"train": [{"bbox": BOX}, wall, crowd], "valid": [loose]}.items():
        document = coco(*annotations, names=("disc", "wall"))
        document["images"].append({"id": 2, "file_name": "b.png"})
        exported(tmp_path / "data" / split, {"x.json": document})
        save(tmp_path / "data" / split / "images/b.png", PHOTO[:9])
    found = segrow.outline(tmp_path / "data", tmp_path / "out", sam=ColourSam())
    assert [one.photo for one in found] == ["valid/images/a", "train/images/a"]
    assert (tmp_path / "out/least-sure.jpg").exists()
    before, after = (open_split(tmp_path / name, "train", ()) for name in ("data", "out"))
    assert after.category_ids == before.category_ids
    expected = names_of(before.labels(0)).astype("U4")
    expected[TOP:BOTTOM, LEFT:RIGHT] = np.where(DISC, "disc", "wall")[TOP:BOTTOM, LEFT:RIGHT]
    assert np.array_equal(names_of(after.labels(0)), expected)
    assert after.only(["wall"]).labels(0).areas() == {"wall": 9000}
    assert after.labels(1).areas() == {}
    assert len(open_split(tmp_path / "out", "valid", ())) == 2


def test_in_vocs_folders_a_mask_wins_over_the_photos_boxes(tmp_path):
    for stem in "ab":
        save(tmp_path / f"data/JPEGImages/{stem}.png", PHOTO)
        write(tmp_path / f"data/Annotations/{stem}.xml", VOC)
    write(tmp_path / "data/classes.txt", "background\nDisc")
    save(tmp_path / "data/SegmentationClass/a.png", np.eye(HEIGHT, WIDTH, dtype=np.uint8))
    segrow.outline(tmp_path / "data", tmp_path / "out", sam=ColourSam())
    areas = [sample.labels.areas() for sample in open_split(tmp_path / "out", "all", ())]
    assert areas == [{"Disc": HEIGHT}, {"Disc": DISC.sum()}]


@pytest.mark.parametrize(
    ("files", "out", "cause"),
    [
        ({"x.json": coco({"segmentation": [[0, 0, 9, 0, 9, 9]]})}, "out", "no box or point"),
        ({"a.xml": VOC.replace("<xmin>91", "<xmin>x")}, "out", "a.xml has a bad disc shape"),
        ({"a.xml": VOC[:-5]}, "out", "a.xml is not valid XML"),
        ({"a.xml": VOC}, "data/out", "never changed"),
        ({"a.xml": VOC}, "out", "pass its folder as --sam"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(files, out, cause, tmp_path, cli):
    data = exported(tmp_path / "data", files)
    before = contents(tmp_path)
    done = cli("outline", data, "--out", tmp_path / out, "--sam", data)
    assert (done.code, cause in done.err) == (1, True), done.err
    assert contents(tmp_path) == before


def test_a_missing_extra_is_named(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    done = cli("outline", exported(tmp_path / "data", {"a.xml": VOC}), "--out", tmp_path / "out")
    assert "pip install '.[label]'" in done.err


def test_without_the_server_library_only_label_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    for name in ("server", "launch"):
        monkeypatch.delitem(sys.modules, f"segrow.labelling.{name}", raising=False)
    assert callable(segrow.label)
    assert "pip install '.[label]'" in cli("label", tmp_path, "--out", tmp_path / "out").err


def test_specks_and_pinholes_go_and_real_parts_stay():
    clean = np.zeros((80, 80), bool)
    clean[:50, :50], clean[10:30, 10:30], clean[60:, 60:] = True, False, True
    noisy = clean.copy()
    noisy[40, 40], noisy[70, 5] = False, True
    assert np.array_equal(tidied(noisy), clean)


def test_real_sam_agrees_with_transformers_and_finds_a_car(tmp_path, cli):
    scene = street_scene(np.random.default_rng(1), ["car"], (480, 270))
    cars = scene.labels.mask_of(["car"])
    left, top, right, bottom = box = bounds(cars)
    save(tmp_path / "data/a.png", scene.image)
    annotation = {"bbox": [left, top, right - left, bottom - top]}
    (tmp_path / "data/x.json").write_text(json.dumps(coco(annotation)))
    assert cli("outline", tmp_path / "data", "--out", tmp_path / "out").code == 0
    (sample,) = open_split(tmp_path / "out", "all", ())
    assert iou(sample.labels.mask_of(["disc"]), cars) > 0.85

    point, size = Point((left + right) / 2, bottom - 0.3 * (bottom - top)), cars.shape
    processor = transformers.Sam2Processor.from_pretrained(DEFAULT_SAM)
    inputs = processor(
        images=scene.image,
        input_points=[[[list(point[:2])]]],
        input_labels=[[[1]]],
        input_boxes=[[list(box)]],
        return_tensors="pt",
    )
    with torch.no_grad():
        logits = transformers.Sam2Model.from_pretrained(DEFAULT_SAM)(**inputs).pred_masks
    (theirs,) = processor.post_process_masks(logits, inputs["original_sizes"])[0].numpy()
    sam = Sam()
    embedding = sam.embed(scene.image)
    ours = sam.decode(embedding, Prompt(size, [point], box), several=True)
    assert min(iou(a.mask(size), b) for a, b in zip(ours, theirs, strict=True)) > 0.95
    clicked = Outliner(sam, embedding, size).at_points([point])
    assert max(iou(one.mask, cars) for one in clicked) > 0.85
