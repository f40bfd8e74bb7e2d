"""What `predict` writes, read back by each tool's own library and by segrow."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from helpers import save, scenes
from PIL import Image
from pycocotools.coco import COCO

import segrow
from segrow import SegrowError
from segrow.data.readers import open_split

NAMES = {"car": '=car, "fast" <&>', "tree": "árbol"}


@pytest.fixture(scope="module")
def predicted(street_model, tmp_path_factory):
    """A model, a folder of photos, and each photo's mask as class names."""
    model, photos = street_model.edit(rename=NAMES), tmp_path_factory.mktemp("photos")
    first, second = (sample.image for sample in scenes(2, ["car", "cyclist"], seed=4))
    save(photos / "a b.png", first)
    (exif := Image.Exif())[274] = 6
    save(photos / "turned.jpg", np.rot90(second), exif=exif)
    masks = {name: np.array(one.classes)[one.mask] for name, one in model.stream(photos)}
    return model, photos, masks


def by_pycocotools(out):
    coco = COCO(out / "annotations.json")
    for id, image in coco.imgs.items():
        for one in coco.imgToAnns[id]:
            name = coco.cats[one["category_id"]]["name"]
            yield image["file_name"], name, coco.annToMask(one), one["score"]


def by_labelme(out):
    import labelme

    for file in (out / "images").glob("*.json"):
        document = labelme.LabelFile(str(file))
        for shape in document.shapes:
            mask, _ = labelme.utils.shapes_to_label((64, 96), [shape], {shape["label"]: 1})
            yield file.name, shape["label"], mask, shape["other_data"]["score"]


def by_label_studio(out):
    from label_studio_sdk.converter.brush import decode_rle
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface((out / "label_config.xml").read_text("utf-8"))
    for task in json.loads((out / "tasks.json").read_bytes()):
        assert interface.validate_prediction(task["predictions"][0])
        file = task["data"]["image"].partition("?d=images/")[2].replace("%20", " ")
        for one in task["predictions"][0]["result"]:
            mask = decode_rle(one["value"]["rle"]).reshape(64, 96, 4)[..., 3]
            yield file, one["value"]["brushlabels"][0], mask, one["score"]


def by_cvat(out):
    from cvat_sdk.masks import decode_mask

    for image in ElementTree.parse(out / "annotations.xml").iterfind("image"):
        for one in image:
            x, y, width, height = (int(one.get(k)) for k in ("left", "top", "width", "height"))
            points = [*map(int, one.get("rle").split(",")), x, y, x + width - 1, y + height - 1]
            mask = decode_mask(points, image_width=96, image_height=64)
            yield image.get("name"), one.get("label"), mask, float(one.findtext("attribute"))


def assert_matches(found, masks, least):
    for name, mask in masks.items():
        assert np.mean(found[name] == mask) >= least


@pytest.mark.parametrize(
    ("form", "read", "least"),
    [
        ("coco", by_pycocotools, 1),
        ("labelme", by_labelme, 0.995),
        ("label-studio", by_label_studio, 1),
        ("cvat", by_cvat, 1),
        ("yolo", None, 0.995),
    ],
)
def test_a_format_holds_the_masks(form, read, least, predicted, tmp_path):
    model, photos, masks = predicted
    out = tmp_path / "out"
    assert model.predict_files(photos, out, format=form) == 2
    report = segrow.inspect(out)
    assert (report["format"], report["problems"]) == (form, [])
    ours = {
        sample.id.removeprefix("images/"): np.array(
            [*(one.name for one in sample.labels.segments), "", ""]
        )[sample.labels.ids]
        for sample in open_split(out, None, ("all", "train"))
    }
    assert_matches(ours, masks, least)
    if read:
        theirs = {name: np.full((64, 96), "", object) for name in masks}
        for file, name, mask, score in read(out):
            assert 0 < score <= 1
            theirs[file.rpartition(".")[0]][mask > 0] = name
        assert_matches(theirs, masks, least)


def test_supervision_reads_the_yolo_objects(predicted, tmp_path):
    import supervision

    model, photos, _ = predicted
    model.predict_files(photos / "a b.png", out := tmp_path / "out", format="yolo")
    paths = (str(out / name) for name in ("images", "labels", "data.yaml"))
    data = supervision.DetectionDataset.from_yolo(*paths, force_masks=True)
    ((_, _, theirs),), ours = data, model(photos / "a b.png").objects
    assert [data.classes[k] for k in theirs.class_id[: len(ours)]] == [one.name for one in ours]
    assert np.allclose(theirs.xyxy[: len(ours)], [one.box for one in ours], atol=1)


def test_annotations_are_not_mixed_or_lost(predicted, tmp_path):
    (model, photos, _), out = predicted, tmp_path / "out"
    model.predict_files(photos / "a b.png", out, format="coco")
    for paths, options, message in [
        (photos / "turned.jpg", {"format": "coco"}, "does not add to them"),
        (photos, {"format": "coco", "min_area": 9}, "other options"),
        (photos, {"format": "cocco"}, "Did you mean 'coco'"),
    ]:
        with pytest.raises(SegrowError, match=message):
            model.predict_files(paths, out, **options)
    (out / "annotations.json").write_text("corrected")
    with pytest.raises(SegrowError, match=r"annotations\.json"):
        model.predict_files(photos, out, format="cvat", overwrite=True)
    assert (out / "annotations.json").read_text() == "corrected"


def test_the_spreadsheets_count_the_objects_of_every_run(predicted, cli, tmp_path):
    (model, photos, _), out = predicted, tmp_path / "out"
    model.save(tmp_path / "model")
    for photo in ("a b.png", "turned.jpg"):
        options = ["--threshold", "road=0.2", "--min-area", 5, "--scale", 2]
        assert cli("predict", tmp_path / "model", photos / photo, "--out", out, *options).code == 0
    found = model(photos / "a b.png", threshold={"road": 0.2}, min_area=5, scale=2)
    objects, (counts, second) = (
        [*csv.DictReader((out / name).read_text("utf-8-sig").splitlines())]
        for name in ("objects.csv", "counts.csv")
    )
    assert (counts["image"], second["image"]) == ("a b", "turned")
    areas = [int(row["area"]) for row in objects if row["image"] == "a b"]
    assert areas == [one.area for one in found.objects]
    assert int(counts["road area"]) == (found.mask == model.classes.index("road")).sum() > 0
    assert int(counts["road count"]) == sum(one.name == "road" for one in found.objects) > 0
    assert f"'{NAMES['car']} count" in counts


@pytest.mark.parametrize("turn", [0, 0.125])
def test_a_geotiffs_mask_lies_where_it_does(model, turn, tmp_path):
    place = rasterio.Affine(0.5, turn, 4e5, turn, -0.5, 5e6)
    image, shape = scenes(1, ["car"])[0].image, {"width": 96, "height": 64, "count": 3}
    with rasterio.open(
        tmp_path / "a.tif", "w", dtype="uint8", crs="EPSG:32633", transform=place, **shape
    ) as file:
        file.write(image.transpose(2, 0, 1))
    save(tmp_path / "b.tif", image)
    for photo in ("a.tif", "b.tif"):
        model.predict_files(tmp_path / photo, tmp_path / "out")
    (written,) = (tmp_path / "out/geotiff").iterdir()
    with rasterio.open(written) as file:
        assert (file.crs.to_epsg(), file.transform) == (32633, place)
        assert np.array_equal(file.read(1), model(image).mask)
