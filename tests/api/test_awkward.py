"""Awkward images and names, through whole commands."""

import json

import numpy as np
import pytest
from helpers import (
    QUICK,
    QUICK_OPTIONS,
    TINY,
    TINY_DINO,
    TINY_OPTIONS,
    TINY_QUERY_NETWORK,
    photo,
    save,
)
from PIL import ExifTags, Image

import segrow
from segrow.data.readers.class_lists import ClassList

QUERIES = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK}
FAMILIES = {
    "graft": {"network": TINY_DINO},
    "saf+mib": TINY,
    "plop": TINY,
    "simcis-plus": QUERIES,
    "comformer": QUERIES,
}


@pytest.mark.parametrize("method", FAMILIES)
def test_images_of_nothing_of_void_and_of_one_class_train(method):
    def samples(name):
        masks = [np.full(size, v) for size, v in [((64, 64), 255), ((9, 90), 0), ((70, 33), 1)]]
        masks.append(np.pad([[1]], (0, 299)))  # Most crops leave none of it.
        return [segrow.Sample.from_mask(photo(*m.shape), m, ["background", name]) for m in masks]

    quick = QUICK | {"method": method, "batch_size": 1, "iterations": 8}
    model = segrow.train(samples("a"), **FAMILIES[method], **quick).learn(samples("b"), **quick)
    assert all(p.isfinite().all() for p in model._state.segmenter.network.parameters())
    assert model.classes == ["background", "a", "b"]


def test_names_stay_text_and_never_become_paths(cli, tmp_path):
    names, data, out = ["<script>", "=1+1", "../x"], tmp_path / "data", tmp_path / "a" / "b"
    save(data / "images/1.png", photo(64, 64))
    save(data / "masks/1.png", (np.arange(64 * 64).reshape(64, 64) % 3).astype(np.uint8))
    (data / "classes.txt").write_text("\n".join(names))
    cli(
        "train",
        data,
        "--classes",
        "<script>,=1+1",
        "--out",
        out / "1",
        *TINY_OPTIONS,
        *QUICK_OPTIONS,
    )
    cli("learn", out / "1", data, "--classes", "../x", "--out", out / "2", *QUICK_OPTIONS)
    cli("predict", out / "2", data / "images", "--out", out / "masks")
    assert list(json.loads(cli("eval", out / "masks", data, "--json").out)["classes"]) == names
    assert "<script>" not in (out / "2-report.html").read_text("utf-8")
    assert not [path for path in tmp_path.rglob("*") if path.stem in ("x", *names)]


def test_predictions_come_out_upright(model, tmp_path):
    image, exif = photo(40, 64), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(tmp_path / "a.png", np.rot90(image).copy(), exif=exif)
    assert np.array_equal(model.predict(tmp_path / "a.png").mask, model.predict(image).mask)


def test_a_colour_table_may_have_a_title_and_floats(tmp_path):
    (tmp_path / "colours.csv").write_text("My classes,,,\nof May\nname,b,g,r\nroad,1.0,2.0,3.0\n")
    table = ClassList.read(tmp_path / "colours.csv")
    assert (table.names, table.colours) == ({0: "road"}, {(3, 2, 1): 0})
    (tmp_path / "colours.csv").write_text("name,r,g,b\nsky\nroad,1,2,3\n")
    with pytest.raises(segrow.SegrowError, match=r"line 2 .*: sky"):
        ClassList.read(tmp_path / "colours.csv")
