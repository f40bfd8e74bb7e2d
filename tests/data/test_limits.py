"""Any input gives a result or a segrow error, and input past a limit is refused quickly."""

import json
import random
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import exports
import numpy as np
import pytest
from exports import FORMATS, write

import segrow
from segrow import SegrowError
from segrow.data import rle
from segrow.data.readers import find_splits
from segrow.data.scan import scan
from segrow.utils.yaml_text import parse_yaml

SCENES = exports.make_scenes(2)
ODD_VALUES = [None, True, -1, 0, 0.5, 1e300, 10**30, float("nan"), "", " ", "\0", "../x", "a\nb"]
ODD_VALUES += [[], {}, [[]], [None] * 6, [[1, 2], [3]], [["a"] * 6], {"counts": 1, "size": 2}]
ODD_TEXT = [*'\n\t ,;:"#&*![]{}-.0/\\\0²', "1e999", "nan", "9" * 30, "x" * 300, "!!python/name:os"]

CAPPED = """
import resource, sys
import segrow.api.inspection
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        print(segrow.inspect(path)["problems"])
    except segrow.SegrowError as error:
        print(error)
"""


def disturbed_tree(tree, rng):
    if not isinstance(tree, list | dict) or not tree or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if rng.random() < 0.1:
        del tree[key]
    else:
        tree[key] = disturbed_tree(tree[key], rng)
    return tree


def disturbed_text(text, rng):
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(text) + 1)
        text = text[:place] + rng.choice(ODD_TEXT) + text[place + rng.choice([0, 1, 9]) :]
    return text


@pytest.mark.parametrize("export", FORMATS)
def test_any_annotation_file_gives_a_result_or_a_segrow_error(export, tmp_path):
    export(tmp_path, SCENES)
    files = sorted(p for p in tmp_path.rglob("*") if p.suffix in (".json", ".txt", ".csv", ".yaml"))
    rng, outcomes = random.Random(0), set()
    for _ in range(120):
        path = rng.choice(files)
        text = path.read_text(encoding="utf-8")
        is_json = path.suffix == ".json"
        write(
            path,
            json.dumps(disturbed_tree(json.loads(text), rng))
            if is_json
            else disturbed_text(text, rng),
        )
        try:
            for opener in find_splits(tmp_path).values():
                outcomes.update(type(result).__name__ for result in scan(opener(), objects=True))
        except SegrowError:
            outcomes.add("str")
        write(path, text)
    assert outcomes == {"ImageSummary", "str"}


def test_any_run_length_data_gives_a_mask_or_a_value_error():
    rng, mask = np.random.default_rng(0), SCENES[0].masks()[0]
    text = exports.encoded(SCENES[0].shapes[0][1])["counts"]
    read = 0
    for decode, data in ((rle.from_coco, text), (rle.from_brush, exports.brush(mask))):
        for _ in range(200):
            changed = bytearray(data)
            changed[rng.integers(len(data))] = rng.integers(256)
            with suppress(ValueError):
                region = decode(bytes(changed) if data is text else list(changed), mask.shape)
                assert region.within(mask).shape == region.mask.shape
                read += 1
    assert 0 < read < 400


def test_yaml_aliases_work_but_cannot_be_endless():
    assert parse_yaml("a: &x {b: 1}\nc: *x", "it") == {"a": {"b": 1}, "c": {"b": 1}}
    with pytest.raises(SegrowError, match="aliases"):
        parse_yaml("a: &x [*x]", "it")


def huge_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    chunks = [
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in (header, b"IDAT")
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    def coco_with(name, **changes):
        exports.save_photos(tmp_path / name, SCENES)
        write(tmp_path / name / "a.json", exports.coco_document(SCENES) | changes)

    def outlines(*parts):
        return [{"image_id": 0, "category_id": 7, "segmentation": part} for part in parts]

    for name, side in (("pixels", 12_000), ("more-pixels", 2**30)):
        exports.plain(tmp_path / name, SCENES)
        next((tmp_path / name).glob("train/images/*")).write_bytes(huge_png(side))
    coco_with(
        "stated-size",
        images=[{"id": 0, "file_name": "é shot.0.png", "height": 10**6, "width": 10**6}],
    )
    coco_with("classes", categories=[{"id": i, "name": f"c{i}"} for i in range(5000)])
    coco_with("outline", annotations=outlines([[0, 0, 9e5, 9e5] * 5000]))
    coco_with("shapes", annotations=outlines(*[[[0, 0, 9, 0, 9, 9]]] * 20_000))
    coco_with("file")
    with (tmp_path / "file/a.json").open("ab") as file:
        file.truncate(2**31)
    write(tmp_path / "json-nesting/a.json", '{"images": ' + "[" * 10**6)
    write(tmp_path / "yaml-nesting/data.yaml", "names: " + "[" * 10**5)
    levels = [f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(12)]
    write(tmp_path / "aliases/data.yaml", "\n".join(["a0: &a0 [x]", *levels, "names: *a12"]))
    write(tmp_path / "count/data.yaml", "nc: 999999999\ntrain: .")

    cases = sorted(tmp_path.iterdir())
    result = subprocess.run([sys.executable, "-c", CAPPED, *cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for case, line in zip(cases, result.stdout.splitlines(), strict=True):
        assert "limit" in line.replace(str(tmp_path), ""), case


def test_a_file_that_only_claims_to_be_a_photo_is_not_opened_as_something_else(tmp_path):
    exports.plain(tmp_path, SCENES)
    next(tmp_path.glob("train/images/*")).write_text(
        "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"
    )
    assert "is not an image" in segrow.inspect(tmp_path)["problems"][0]
