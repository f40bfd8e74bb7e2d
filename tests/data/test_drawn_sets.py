"""Annotation tools' exports in which a label could silently become background."""

import base64
import io
import zlib

import numpy as np
import pytest
from data.test_mask_sets import problems, sizes
from exports import png_text, write
from helpers import names_of, photo, save
from PIL import Image

import segrow
from segrow.data.readers import open_split

H, W = 40, 50
A, B = (4, 4, 24, 14), (30, 20, 42, 28)
"""Boxes as x0, y0, x1, y1."""


def ring(box, scale=(1, 1)):
    x0, y0, x1, y1 = box
    return (np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]) * scale).tolist()


def canvas(*layers):
    names = np.full((H, W), ".")
    for (x0, y0, x1, y1), name in layers:
        names[y0:y1, x0:x1] = name
    return names.tolist()


def painted(root, split=None, only=None):
    assert segrow.inspect(root)["usable"], problems(root)
    data = open_split(root, split, ("train", "all"))
    return [names_of(sample.labels).tolist() for sample in (data.only(only) if only else data)]


def photos(folder, names):
    for name in names:
        save(folder / name, photo(H, W, zlib.crc32(f"{folder.name}{name}".encode())))


def coco(root, files, marks):
    photos(root, files)
    images = [{"id": i, "file_name": file} for i, file in enumerate(files)]
    marks = [{"image_id": 0, "category_id": 0} | mark for mark in marks]
    names = [{"id": i, "name": name} for i, name in enumerate(["a", "b", "_background_", "void"])]
    write(root / "result.json", {"images": images, "annotations": marks, "categories": names})


def outline(box, **more):
    return {"segmentation": [np.ravel(ring(box)).tolist()], **more}


def cvat(root, frames, head=""):
    photos(root / "images", [f"{index}.png" for index in range(len(frames))])
    images = (
        f'<image id="{index}" name="{index}.png" width="{W}" height="{H}">{shapes}</image>'
        for index, shapes in enumerate(frames)
    )
    write(root / "annotations.xml", f"<annotations>{head}{''.join(images)}</annotations>")


def polygon(box, name="a", more=""):
    points = ";".join(f"{x},{y}" for x, y in ring(box))
    return f'<polygon label="{name}" points="{points}" {more}/>'


def yolo(root, names, rows):
    photos(root / "images", names)
    write(root / "classes.txt", "a\nb")
    for name, text in rows.items():
        write(root / "labels" / name, text)


ROW = "0 " + " ".join(map(str, np.ravel(ring(A, (1 / W, 1 / H)))))


def cvat_masks(root, count, labelled):
    photos(root / "JPEGImages", [f"{index}.png" for index in range(count)])
    write(root / "labelmap.txt", "background:0,0,0::\na:9,0,0::")
    write(root / "ImageSets/Segmentation/default.txt", "\n".join(map(str, range(count))))
    for index in range(labelled):
        mask = np.uint8([[0, 0, 0], [9, 0, 0]])[(np.array(canvas((A, "a"))) == "a") * 1]
        save(root / f"SegmentationClass/{index}.png", mask)


UNFINISHED = {
    "coco": lambda root, count, labelled: coco(
        root, [f"{i}.png" for i in range(count)], [outline(A, image_id=i) for i in range(labelled)]
    ),
    "cvat": lambda root, count, labelled: cvat(
        root, [polygon(A)] * labelled + [""] * (count - labelled)
    ),
    "yolo": lambda root, count, labelled: yolo(
        root, [f"{i}.png" for i in range(count)], {f"{i}.txt": ROW for i in range(labelled)}
    ),
    "cvat masks": cvat_masks,
}


@pytest.mark.parametrize("export", UNFINISHED)
def test_many_photos_without_labels_are_left_out_and_a_few_are_background(export, tmp_path):
    UNFINISHED[export](tmp_path / "many", 6, 2)
    assert painted(tmp_path / "many") == [canvas((A, "a"))] * 2
    assert "4 of 6 photos with no label, left out" in problems(tmp_path / "many")
    UNFINISHED[export](tmp_path / "few", 3, 2)
    assert painted(tmp_path / "few") == [canvas((A, "a"))] * 2 + [canvas()]
    assert "1 of 3 photos with no label" in problems(tmp_path / "few")


def test_shapes_of_background_and_void_are_no_classes(tmp_path):
    marks = [outline(A), outline(B, category_id=3), outline((4, 4, 8, 8), category_id=2)]
    coco(tmp_path, ["0.png"], marks)
    assert open_split(tmp_path, "all", ()).classes == ["a", "b"]
    assert painted(tmp_path) == [canvas((A, "a"), (B, "#"), ((4, 4, 8, 8), "."))]


def test_a_box_among_outlines_is_ignored_and_named(tmp_path):
    box = {"segmentation": [], "bbox": [30, 20, 12, 8], "category_id": 1}
    coco(tmp_path / "coco", ["0.png"], [outline(A), box])
    cvat(tmp_path / "cvat", [polygon(A) + '<box label="b" xtl="30" ytl="20" xbr="42" ybr="28"/>'])
    yolo(tmp_path / "yolo", ["0.png"], {"0.txt": f"{ROW}\n1 .72 .6 .24 .2"})
    for root in tmp_path.iterdir():
        assert painted(root) == [canvas((A, "a"), (B, "#"))]
        assert painted(root, only=["a"]) == [canvas((A, "a"))]
        assert "box (1)" in problems(root)
    write(tmp_path / "yolo/labels/0.txt", "1 .72 .6 .24 .2")
    assert "holds boxes, and no outline" in problems(tmp_path / "yolo")


def test_a_photo_listed_twice_is_one_sample(tmp_path):
    coco(tmp_path, ["0.png", "0.png"], [outline(A), outline(B, image_id=1)])
    photos(tmp_path, ["forgotten.png"])
    assert painted(tmp_path) == [canvas((A, "a"), (B, "a"))]
    assert "0.png twice" in problems(tmp_path)
    assert "1 photo with no entry: forgotten.png" in problems(tmp_path)


def test_splits_under_longer_names(tmp_path):
    for folder in ("trainingset", "ValSet", "testing_data"):
        coco(tmp_path / folder, ["0.png"], [outline(A)])
    assert sizes(tmp_path) == {"train": 1, "val": 1, "test": 1}


def test_yolo_labels_pair_through_spelling_or_are_named(tmp_path):
    stems = {"IMG 1.JPG": "img_1.TXT", "b.png": "b.png.txt", "c (2).png": "0a1b2c3d-c_2.txt"}
    yolo(tmp_path, [*stems, "d.png"], dict.fromkeys([*stems.values(), "other.txt"], ROW))
    assert painted(tmp_path) == [canvas((A, "a"))] * 3
    assert "with no photo: other.txt" in problems(tmp_path)
    assert "left out 1 photo with no label file: d.png" in problems(tmp_path)


def studio(root, value):
    photos(root, ["0.png"])
    values = [{"points": ring(A, (100 / W, 100 / H)), "polygonlabels": ["a"]}, value]
    result = [{"from_name": "tag", "value": one} for one in values]
    write(root / "a.json", [{"data": {"image": "0.png"}, "annotations": [{"result": result}]}])


CORNERS = ring(B, (100 / W, 100 / H))
VERTICES = [
    {"x": x, "y": y, "id": f"p{i}", "prevPointId": f"p{i - 1}" if i else None}
    for i, (x, y) in enumerate(CORNERS)
]
BLACK_STROKE = np.zeros((H, W, 4), np.uint8)
BLACK_STROKE[B[1] : B[3], B[0] : B[2], 3] = 255


@pytest.mark.parametrize(
    ("value", "name", "kind"),
    [
        ({"imageDataURL": f"data:image/png;base64,{png_text(BLACK_STROKE)}"}, "b", "bitmasklabels"),
        ({"vertices": [VERTICES[i] for i in (0, 2, 1, 3)], "closed": True}, "b", "vectorlabels"),
        ({"vertices": VERTICES, "closed": False}, "#", "vectorlabels"),
        ({"rings": [CORNERS]}, "#", "newlabels"),
        ({"points": CORNERS}, "#", "region without a label"),
    ],
)
def test_label_studios_other_regions_are_drawn_or_ignored(value, name, kind, tmp_path):
    studio(tmp_path, value | ({kind: ["b"]} if kind.endswith("labels") else {}))
    assert painted(tmp_path) == [canvas((A, "a"), (B, name))]
    assert (kind in problems(tmp_path)) == (name == "#")


def test_a_region_that_could_be_anywhere_leaves_no_background(tmp_path):
    studio(tmp_path, {"blob": "?", "newlabels": ["b"]})
    assert painted(tmp_path) == [canvas(((0, 0, W, H), "#"), (A, "a"))]


def test_json_min_finds_uploads_and_leaves_out_tasks_without_an_annotation(tmp_path):
    photos(tmp_path, ["IMG 1 (2).png", "empty.png", "undone.png"])
    first = {"id": 1, "image": "/data/upload/1/0a1b2c3d-IMG_1_2.png"}
    regions = [
        [{"points": ring(box, (100 / W, 100 / H)), "polygonlabels": ["a"]}] for box in (A, B)
    ]
    tasks = [
        first | {"annotation_id": 2, "updated_at": "2026-02", "tag": regions[0]},
        first | {"annotation_id": 1, "updated_at": "2026-01", "tag": regions[1]},
        {"id": 2, "image": "empty.png", "annotation_id": 3},
        {"id": 3, "image": "undone.png", "annotation_id": None},
    ]
    write(tmp_path / "a.json", tasks)
    assert painted(tmp_path) == [canvas((A, "a")), canvas()]
    assert "left out 1 task" in problems(tmp_path)


@pytest.mark.parametrize(
    ("kind", "points", "name"),
    [
        ("rotation", ring((30, 20, 41, 27)), "b"),
        ("quadrilateral", ring((30, 20, 41, 27)), "b"),
        ("cuboid", ring((32, 22, 38, 25)) + ring((30, 20, 41, 27)), "b"),
        ("mask", [[30.9, 20.6], [41.9, 27.6]], "b"),
        ("blob", ring(B), "#"),
    ],
)
def test_shapes_of_labelme_and_its_descendants(kind, points, name, tmp_path):
    photos(tmp_path, ["0.png", "undone.png"])
    mask = png_text(np.ones((8, 12), np.uint8))
    shapes = [
        {"label": "a", "points": ring((4, 4, 23, 13))},
        {"label": "b", "shape_type": kind, "points": points, "mask": mask},
    ]
    write(tmp_path / "0.json", {"shapes": shapes, "imagePath": "0.png"})
    assert painted(tmp_path) == [canvas((A, "a"), (B, name))]
    assert "no JSON file: undone.png" in problems(tmp_path)


def test_cvats_xml_has_masks_ellipses_and_layers(tmp_path):
    inner = (8, 6, 12, 10)
    frames = [
        '<mask label="a" rle="1, 2, 1, 1, 1" left="7" top="9" width="3" height="2"/>',
        polygon(inner, "b", 'z_order="0"') + polygon(A, "a", 'z_order="1"'),
        polygon(inner, "b") + polygon(A, "a") + '<tag label="b"/>',
        '<ellipse label="a" cx="25" cy="20" rx="15" ry="5" rotation="90"/>',
    ]
    cvat(
        tmp_path, frames, "<meta><task><labels><label><name>c</name></label></labels></task></meta>"
    )
    mask, above, level, ellipse = painted(tmp_path)
    assert mask == canvas(((8, 9, 10, 10), "a"), ((8, 10, 9, 11), "a"))
    assert (above, level) == (canvas((A, "a")), canvas((A, "a"), (inner, "b")))
    rows, columns = np.nonzero(np.array(ellipse) == "a")
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1) == (30, 10)
    assert len(rows) == pytest.approx(np.pi * 75, rel=0.03)
    assert open_split(tmp_path, "all", ()).classes == ["c", "a", "b"]


def test_cvats_tracks_and_subsets(tmp_path):
    tracks = ""
    for subset, box in (("Train", A), ("Validation", B)):
        photos(tmp_path / "images" / subset, ["frame_000000.PNG", "frame_000001.PNG"])
        shapes = (polygon(box, more=f'frame="{n}" outside="{n}"') for n in (0, 1))
        tracks += f'<track label="b" subset="{subset}">{"".join(shapes)}</track>'
    write(tmp_path / "annotations.xml", f"<annotations>{tracks}</annotations>")
    assert painted(tmp_path) == [canvas((A, "b"))]
    assert painted(tmp_path, "validation") == [canvas((B, "b"))]


def test_a_supervisely_project(tmp_path):
    png, crop = io.BytesIO(), Image.fromarray(np.ones((8, 12), np.uint8))
    crop.putpalette([0, 0, 0, 255, 255, 255])
    crop.save(png, "PNG", transparency=0)
    data = base64.b64encode(zlib.compress(png.getvalue())).decode()
    rings = {"exterior": ring((4, 4, 23, 13)), "interior": [ring((8, 6, 11, 9))]}
    objects = [
        {"classTitle": "a", "geometryType": "polygon", "points": rings},
        {"classTitle": "b", "geometryType": "bitmap", "bitmap": {"data": data, "origin": B[:2]}},
        {
            "classTitle": "b",
            "geometryType": "rectangle",
            "points": {"exterior": [[0, 30], [4, 34]]},
        },
    ]
    for split in ("train", "test"):
        photos(tmp_path / split / "img", [f"{split}.png"])
        document = {"size": {"height": H, "width": W}, "objects": objects}
        write(tmp_path / split / f"ann/{split}.png.json", document)
    write(tmp_path / "meta.json", {"classes": [{"title": "a"}, {"title": "b"}]})
    write(tmp_path / "config.json", {"images": {}})
    expected = canvas((A, "a"), ((8, 6, 12, 10), "."), (B, "b"), ((0, 30, 5, 35), "#"))
    assert painted(tmp_path) == painted(tmp_path, "test") == [expected]
