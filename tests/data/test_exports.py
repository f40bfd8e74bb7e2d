"""Annotation tools' exports."""

import json
import unicodedata

import exports
import numpy as np
import pytest
from exports import FORMATS, NAMES, SIZE, WITH_OBJECTS, coco_document, save_photos, write
from helpers import as_text, names_of, photo, real_data, save
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

import segrow
from segrow import SegrowError
from segrow.data import rle
from segrow.data.readers import open_split, recognise
from segrow.data.readers.class_lists import ClassList
from segrow.data.sample import IGNORE
from segrow.data.scan import scan_checked

SCENES = exports.make_scenes()
TEXT_SUFFIXES = (".json", ".txt", ".csv", ".yaml")


def training(root):
    data = open_split(root, None, ("train", "all"))
    scan_checked(data)
    return data


def everything(root):
    data = training(root)
    return data.classes, [
        (s.image.tolist(), names_of(s.labels).tolist())
        for s in map(data.__getitem__, range(len(data)))
    ]


def whole(region, size):
    canvas = np.zeros(size, bool)
    region.within(canvas)[:] = region.mask
    return canvas


@pytest.mark.parametrize("export", FORMATS)
def test_every_format_reads_back_as_the_same_labels(export, tmp_path):
    export(tmp_path / "download" / "set", SCENES)
    assert recognise(tmp_path / "download")[0] == FORMATS[export]
    data = training(tmp_path / "download")
    assert (sorted(data.classes), len(data), data.has_background) == (NAMES[1:], 3, True)
    for index, scene in enumerate(SCENES):
        expected, objects = np.array([".", *NAMES[1:]])[scene.painted()], scene.objects()
        # LabelMe draws with Pillow, which also fills the outline.
        reach = 5 if export is exports.labelme else 1
        sure = ndimage.minimum_filter(objects, reach) == ndimage.maximum_filter(objects, reach)
        assert np.array_equal(data[index].image, scene.image)
        assert np.array_equal(names_of(data[index].labels)[sure], expected[sure])
        if export in WITH_OBJECTS:
            labels = data.for_task("panoptic").labels(index)
            assert len(set(zip(labels.ids[sure], objects[sure], strict=True))) == 4
            assert [segment.crowd for segment in labels.segments] == [False] * 3


@pytest.mark.parametrize("export", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_exports_as_windows_and_macos_leave_them(export, encoding, tmp_path):
    for name in ("clean", "used"):
        export(tmp_path / name, SCENES)
    for path in [path for path in (tmp_path / "used").rglob("*") if path.is_file()]:
        if path.suffix in TEXT_SUFFIXES:
            text = path.read_text(encoding="utf-8").replace("\n", " \r\n") + "\r\n\r\n"
            path.write_bytes(text.encode(encoding))
        for litter in (f"._{path.name}", "Thumbs.db", ".DS_Store"):
            (path.parent / litter).write_bytes(b"\0\5\x16\7")
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    (tmp_path / "used" / "__MACOSX").mkdir()
    assert everything(tmp_path / "used") == everything(tmp_path / "clean")


@pytest.mark.parametrize("export", FORMATS)
@pytest.mark.parametrize("orientation", [3, 6])
def test_labels_line_up_with_a_photo_that_exif_turns(export, orientation, tmp_path):
    export(tmp_path, SCENES)
    before, exif = everything(tmp_path), Image.Exif()
    exif[0x0112] = orientation
    save(
        tmp_path / training(tmp_path).records[1].origin,
        np.rot90(SCENES[1].image, {3: 2, 6: 1}[orientation]),
        exif=exif,
    )
    assert everything(tmp_path) == before


@pytest.mark.parametrize(
    ("export", "file"),
    [
        (exports.coco, "annotations/instances_train2017.json"),
        (exports.roboflow_coco, "train/_annotations.coco.json"),
        (exports.yolo, "data.yaml"),
        (exports.label_studio, "project-3-at-2026.json"),
    ],
)
def test_the_annotation_file_may_stand_for_its_folder(export, file, tmp_path, monkeypatch):
    export(tmp_path, SCENES)
    monkeypatch.chdir((tmp_path / file).parent)
    assert everything(tmp_path / file) == everything((tmp_path / file).name) == everything(tmp_path)


@pytest.mark.parametrize("export", [e for e in WITH_OBJECTS if e is not exports.cvat_masks])
def test_a_hidden_class_leaves_no_outline(export, tmp_path):
    export(tmp_path, SCENES)
    labels = training(tmp_path).only(["café wall"]).labels(0)
    assert (labels.ids[SCENES[0].objects() == 2] == 0).all()


def test_runs_and_polygons_equal_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size = tuple(rng.integers(1, 70, 2).tolist())
        parts = [rng.uniform(-20, 90, 2 * rng.integers(3, 8)).tolist() for _ in range(2)]
        filled = coco_mask.decode(coco_mask.frPyObjects(parts, *size)).any(axis=2)
        assert np.array_equal(whole(rle.from_polygons(parts, size), size), filled)
        mask = rng.random(size) < rng.choice([0, 0.002, 0.5, 0.998, 1])
        counts = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
        assert np.array_equal(whole(rle.from_coco(counts, size), size), mask)


def test_each_real_coco_annotation_equals_pycocotools():
    root = real_data("facades-roboflow")
    document = json.loads((root / "valid/_annotations.coco.json").read_text())
    for entry in document["annotations"]:
        parts, size = entry["segmentation"], (1024, 1024)
        expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(parts, *size)))
        assert np.array_equal(whole(rle.from_polygons(parts, size), size), expected)
    data = open_split(root, "valid", ())
    assert (len(data), len(data.classes)) == (6, 10)
    with_walls, alone = (part.labels(0).areas()["window"] for part in (data, data.only(["window"])))
    assert with_walls > 0.95 * alone


def test_real_labelme_photos_match_labelmes_own_masks():
    root = real_data("labelme-examples")
    names = np.array(
        (root / "photos-expected/class_names.txt").read_text().splitlines() + ["#"] * 235
    )
    names[0], data = ".", training(root / "photos")
    for index, record in enumerate(data.records):
        mask = np.asarray(Image.open(root / f"photos-expected/SegmentationClass/{record.id}.png"))
        assert (names_of(data.labels(index)) != names[mask]).sum() <= 5
    assert [len(data.labels(index).segments) for index in range(3)] == [3, 6, 3]


def test_every_labelme_shape_is_drawn(tmp_path):
    figures = {
        "rectangle": ([[30, 20], [10, 10]], 21 * 11),
        "oriented_rectangle": ([[40, 10], [50, 10], [50, 20], [40, 20]], 121),
        "circle": ([[80, 30], [80, 50]], np.pi * 20.5**2),
        "line": ([[10, 70], [50, 70]], 410),
        "linestrip": ([[10, 90], [30, 90], [50, 90]], 410),
        "point": ([[70, 70]], np.pi * 5.5**2),
        "points": ([[90, 70], [90, 90]], 2 * np.pi * 5.5**2),
        "mask": ([[117.6, 0], [123, 5]], 3),
    }
    eye = exports.png_text(np.eye(6, dtype=np.uint8))
    shapes = [
        {"label": k, "shape_type": k, "points": p, "mask": eye} for k, (p, _) in figures.items()
    ]
    shapes += [{"label": "__ignore__", "points": [[0, 0], [3, 0], [0, 3]]}]
    shapes += [{"label": "point", "shape_type": "polygon", "points": [[0, 0], [9, 9]]}]
    write(tmp_path / "a.json", {"shapes": shapes, "imagePath": "renamed since.png"})
    save(tmp_path / "a.png", photo(100, 120))
    data = training(tmp_path)
    assert data.labels(0).areas() == pytest.approx(
        {k: a for k, (_, a) in figures.items()}, rel=0.03
    )
    assert data.labels(0).ids[1, 1] == IGNORE
    assert "skipped 1 shape" in data.notes[0]


def test_label_studio_turns_boxes_and_ellipses_clockwise(tmp_path):
    values = [
        {"x": 50, "y": 10, "width": 20, "height": 10, "rotation": 90, "rectanglelabels": ["box"]},
        {"x": 80, "y": 50, "radiusX": 10, "radiusY": 10, "rotation": 90, "ellipselabels": ["oval"]},
    ]
    result = [{"from_name": "tag", "value": value} for value in values]
    tasks = [
        {"data": {"img": "a.png"}, "annotations": [{"result": result}]},
        {"data": {"img": "b.png"}},
    ]
    write(tmp_path / "a.json", tasks)
    save(tmp_path / "a.png", photo(100, 200))
    data = training(tmp_path)
    box, oval = (
        ndimage.find_objects(data.labels(0).mask_of([n]).view(np.uint8)) for n in data.classes
    )
    assert box == [(slice(10, 50), slice(90, 100))]
    assert oval == [(slice(30, 70), slice(150, 170))]
    assert "left out 1 task" in data.notes[0]


def test_coco_skips_and_counts_parts_that_are_no_outline(tmp_path, caplog):
    document = coco_document(SCENES)
    document["annotations"][0]["segmentation"].insert(0, [1, 1, 9, 9])
    document["annotations"].append({"image_id": 0, "category_id": 7, "segmentation": []})
    exports.roboflow_coco(tmp_path / "clean", SCENES)
    save_photos(tmp_path / "odd", SCENES)
    write(tmp_path / "odd/result.json", document)
    assert everything(tmp_path / "odd") == everything(tmp_path / "clean")
    assert "skipped 2 outlines" in caplog.text


def test_coco_ids_and_images_belong_to_their_own_file(tmp_path):
    others = [exports.DecoderInputs(s.stem, s.image[::-1], s.shapes) for s in SCENES]
    for split, scenes in (("train", SCENES), ("val", others)):
        document = coco_document(scenes)
        for entry in (*document["annotations"], *document["categories"]) * (split == "val"):
            key = "id" if "name" in entry else "category_id"
            entry[key] = 21 - entry[key]
        save_photos(tmp_path / "images" / split, scenes)
        write(tmp_path / f"annotations/instances_{split}.json", document)
    train, val = (open_split(tmp_path, split, ())[0] for split in ("train", "val"))
    assert as_text(train.labels) == as_text(val.labels)
    assert np.array_equal(train.image, val.image[::-1])


@pytest.mark.parametrize(("extra", "is_crowd"), [({}, True), ({"attributes": {}}, False)])
def test_a_crowd_among_polygons_is_one_unless_cvat_wrote_it(extra, is_crowd, tmp_path):
    document = coco_document(SCENES)
    document["annotations"][0] = coco_document(SCENES, "runs", iscrowd=1, **extra)["annotations"][0]
    save_photos(tmp_path, SCENES)
    write(tmp_path / "a.json", document)
    assert sum(segment.crowd for segment in training(tmp_path).labels(0).segments) == is_crowd


@pytest.mark.parametrize(
    "text",
    [
        "Dark Sky 1 2 3\nroute 66 255 0 16",
        "1 2 3\t\tDark Sky\n255 0 16\troute 66",
        "sep=;\nid;name;r;g;b\n0;Dark Sky;1;2;3;;\n1;route 66;255;0;16;;\n;;;;;;",
        'Class,Colour\n"Dark Sky","(1, 2, 3)"\n"route 66","(255, 0, 16)"',
        "name, B, G, R\nDark Sky, 3, 2, 1\nroute 66, 16, 0, 255",
        "Dark Sky: #010203\nroute 66: #FF0010",
        "#010203 Dark Sky\n#ff0010 route 66",
        "# label:color_rgb:parts:actions\nDark Sky:1,2,3::\n\nroute 66:255,0,16:head,foot:",
        'name,r,g,b,notes\nDark Sky,1,2,3,ok\nroute 66,255,0,16,"2 of 3; see\nabove"',
        "Notes;Blue;Green;Red;Class\nok;3;2;1;Dark Sky\n;16;0;255;route 66",
        "Dark Sky,1,2,3,ok\nroute 66,255,0,16,check again",
        "Dark Sky 1 2 3 # ok\nroute 66 255 0 16",
        "1 2 3\tDark Sky\tok\n255 0 16\troute 66\tok",
        "Dark Sky,ok,1,2,3\nroute 66,,255,0,16",
        "Dark Sky,1,2,3,255\nroute 66,255,0,16,255",
        "Dark Sky,0,1,2,3\nroute 66,1,255,0,16",
        "0 Dark Sky 1 2 3\n1 route 66 255 0 16",
        "class,hex,pixels\nDark Sky,010203,120\nroute 66,FF0010,7",
        "Dark Sky;rgb(1,2,3)\nroute 66;rgb(255,0,16)",
    ],
)
def test_colour_tables_as_people_write_them(text, tmp_path):
    write(tmp_path / "t.csv", text)
    table = ClassList.read(tmp_path / "t.csv")
    assert table.names == {0: "Dark Sky", 1: "route 66"}
    assert table.colours == {(1, 2, 3): 0, (255, 0, 16): 1}


@pytest.mark.parametrize(
    "text", ['"Pixel Value";" Class"\n3;"a, b";\n;', '3, "a, b"', "x\ty\n3\ta, b"]
)
def test_value_tables_as_spreadsheets_save_them(text, tmp_path):
    write(tmp_path / "t.csv", text)
    assert ClassList.read(tmp_path / "t.csv").names == {3: "a, b"}


def test_with_a_colour_table_colours_decide_and_numbers_are_positions(tmp_path):
    exports.colour_masks(tmp_path, SCENES)
    before, (first, second, _) = everything(tmp_path), sorted((tmp_path / "masks").iterdir())
    shuffled = Image.fromarray(2 - SCENES[0].painted())
    shuffled.putpalette(np.ravel(list(exports.COLOURS.values())[::-1]).tolist())
    save(first, shuffled)
    save(second, SCENES[1].painted())
    assert everything(tmp_path) == before


def test_camvid_with_32_classes_forgives_its_stray_pixels(tmp_path):
    write(tmp_path / "label_colors.txt", "128 128 128\tSky\n128 64 128\tRoad\n0 0 0\t\tVoid\n")
    mask = np.full((20, 20, 3), 128, np.uint8)
    mask[0, :3] = (128, 64, 128), (0, 0, 0), (9, 8, 7)
    save(tmp_path / "LabeledApproved_full/f1_L.png", mask)
    save(tmp_path / "701_StillsRaw_full/f1.png", photo(20, 20))
    data = training(tmp_path)
    assert names_of(data.labels(0))[0, :4].tolist() == ["Road", "#", "#", "Sky"]
    assert not data.has_background


def without_outlines(text):
    document = json.loads(text)
    for entry in document["annotations"]:
        entry["segmentation"] = []
    return json.dumps(document)


@pytest.mark.parametrize(
    ("export", "pattern", "change", "cause"),
    [
        (exports.yolo, "*.0.txt", lambda _: "\n5 0 0 1 0 1 1", "line 2 has the class 5"),
        (exports.yolo, "*.0.txt", lambda _: "0 0 0 30 0 30 30", "in pixels"),
        (exports.yolo, "*.0.txt", lambda text: text.replace(".", ","), "decimal points"),
        (exports.yolo, "*.yaml", lambda text: text.replace("../train/images", "x"), "names x"),
        (exports.roboflow_coco, "*.json", without_outlines, "at most boxes"),
        (exports.roboflow_coco, "*.json", lambda text: text[:-9], "not valid JSON"),
        (
            exports.roboflow_coco,
            "*.json",
            lambda t: t.replace("shot.1", "x"),
            "é x.png, which is not",
        ),
        (exports.roboflow_coco, "*.json", lambda t: t.replace('"id": 7', '"id": 8'), "not list: 7"),
        (exports.roboflow_coco, "*.json", lambda t: t.replace('t": 48', 't": 40'), "mask is 64x40"),
        (
            exports.cvat_coco,
            "*.json",
            lambda t: t.replace('ts": [', 'ts": [2, '),
            "does not fit 64x48",
        ),
        (exports.colour_masks, "*.csv", lambda text: text.replace("250", "251"), "#fa0a5a"),
        (exports.colour_masks, "*.csv", lambda text: text + "\nx,0,0,0", "the same colour"),
        (
            exports.roboflow_masks,
            "*.csv",
            lambda text: text.replace("4, no\n", ""),
            "no class has: 4",
        ),
    ],
)
def test_a_bad_export_is_refused_with_its_cause(export, pattern, change, cause, tmp_path):
    export(tmp_path, SCENES)
    (path,) = tmp_path.rglob(pattern)
    write(path, change(path.read_text(encoding="utf-8")))
    with pytest.raises(SegrowError, match=cause):
        training(tmp_path)


def test_inspect_counts_and_pictures_what_it_understood(cli, tmp_path):
    exports.coco(tmp_path / "data", SCENES)
    found = json.loads(cli("inspect", tmp_path / "data", "--json").out)
    pixels = sum(int((scene.painted() == 2).sum()) for scene in SCENES)
    assert (found["format"], found["problems"]) == ("coco", [])
    assert found["splits"]["train"]["classes"]["no"] == {
        "images": 3,
        "pixels": pixels,
        "segments": 6,
    }
    assert Image.open(found["contact_sheet"]).width > 3 * SIZE[1]
    sheet = ["inspect", tmp_path / "data", "--out", tmp_path / "sheet.png"]
    assert f"{pixels:,}" in cli(*sheet).out
    assert "--overwrite" in cli(*sheet).err


def test_inspect_and_training_name_every_problem_of_every_split(cli, tmp_path):
    data = tmp_path / "data"
    exports.plain(data, [exports.DecoderInputs(s.stem, s.image[::-1], s.shapes) for s in SCENES])
    (data / "train").rename(data / "val")
    exports.plain(data, SCENES)
    broken = [data / "train/images/é shot.0.png", data / "val/masks/é shot.2.png"]
    for path in broken:
        path.write_bytes(path.read_bytes()[:60])
    found, refusal = segrow.inspect(data), cli("train", data, "--out", tmp_path / "out").err
    assert not found["usable"]
    for path, problem in zip(broken, found["problems"], strict=True):
        assert str(path) in problem
        assert problem in refusal
    assert found["splits"]["val"]["classes"]["no"]["images"] == 2


def test_inspect_says_whether_a_model_holds_pixels(cli, model_folder):
    assert json.loads(cli("inspect", model_folder, "--json").out)["holds_pixels"] is True
    assert "It holds pixels" in cli("inspect", model_folder).out
