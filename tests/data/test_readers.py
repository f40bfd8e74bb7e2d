import shutil
import struct
import zlib

import cv2
import layouts
import numpy as np
import pytest
from helpers import as_text, names_of, photo, real_data, save
from PIL import Image

from segrow import SegrowError
from segrow.data.images import read_image
from segrow.data.readers import find_splits, open_split
from segrow.data.scan import scan_checked

MASK = np.array([[0, 1, 1], [2, 255, 0]], np.uint8)
TEXT = [".aa", "b#."]


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "images" / "one.png", photo(2, 3))
    save(tmp_path / "masks" / "one.png", MASK)
    (tmp_path / "classes.txt").write_text("background\na\nb\n")
    return tmp_path


def whole(root):
    return open_split(root, "all", ())


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (layouts.cityscapes, ["road", "traffic light", "sky", "#"]),
        (layouts.bdd100k, ["road", "traffic light", "sky", "#"]),
        (layouts.old_bdd100k, ["road", "traffic light", "sky", "#"]),
        (layouts.camvid, ["sky", "sign", "bicyclist", "#"]),
        (layouts.voc, [".", "bus", "cow", "#"]),
    ],
)
def test_official_layouts_are_recognised_and_read(write, expected, tmp_path):
    mask = np.array([[0, 6, 10, 255]], np.uint8)
    write(tmp_path, "train", [mask] * 3)
    write(tmp_path, "val", [mask])
    splits = {name: opener() for name, opener in find_splits(tmp_path).items()}
    assert {name: len(scan_checked(data)) for name, data in splits.items()} == {
        "train": 3,
        "val": 1,
    }
    assert names_of(splits["val"][0].labels).tolist() == [expected]
    assert splits["val"].has_background == ("." in expected)


@pytest.mark.parametrize(
    ("name", "sizes", "class_count"),
    [
        ("camvid", {"train": 367, "test": 233}, 11),
        ("voc-mini", {"train": 905, "val": 362}, 20),
        ("bdd100k-sample", {"train": 16, "val": 8}, 19),
    ],
)
def test_real_sets_are_read(name, sizes, class_count):
    for split, size in sizes.items():
        data = open_split(real_data(name), split, ())
        assert (len(data), len(data.classes)) == (size, class_count)
        assert all(entry.classes for entry in scan_checked(data.subset(range(8))))


def test_bdd100k_leaves_out_its_known_bad_images(tmp_path, caplog):
    layouts.bdd100k(tmp_path, "train", [MASK] * 3)
    save(tmp_path / "images/10k/train/00000000-0.jpg", photo(3, 2))
    (tmp_path / "labels/sem_seg/masks/train/00000001-0.png").unlink()
    assert len(scan_checked(open_split(tmp_path, "train", ()))) == 1
    assert "00000000-0.jpg, 00000001-0.jpg" in caplog.text


def test_voc_trains_on_the_augmented_list(tmp_path):
    layouts.voc(tmp_path, "train", [MASK])
    root = tmp_path / "VOCdevkit" / "VOC2012"
    save(root / "JPEGImages/extra.jpg", photo(2, 3))
    save(root / "SegmentationClassAug/extra.png", MASK)
    lines = "/JPEGImages/extra.jpg /SegmentationClassAug/extra.png\r\ntrain_000000\r\n"
    (root / "ImageSets/Segmentation/train_aug.txt").write_text(lines)
    assert [r.id for r in open_split(root, "train", ()).records] == ["extra", "train_000000"]


def palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(photo(256, 1).tobytes())
    return image


@pytest.mark.parametrize(
    "encode",
    [
        palette,
        lambda mask: mask.astype(np.uint16),
        lambda mask: np.dstack([mask] * 3),
        lambda mask: Image.fromarray(mask).convert("RGBA"),
        lambda mask: Image.fromarray(mask).convert("LA"),
    ],
)
def test_masks_in_any_mode_give_their_values(root, encode):
    save(root / "masks" / "one.png", encode(MASK))
    assert as_text(whole(root)[0].labels) == TEXT


@pytest.mark.parametrize(
    "text", ["\ufeffbackground\r\na\r\nb", " Background \na\t\nb\n\n\n", "background\ra\rb\r"]
)
def test_class_lists_as_people_save_them(root, text):
    (root / "classes.txt").write_bytes(text.encode())
    assert as_text(whole(root)[0].labels) == TEXT


@pytest.mark.parametrize("classes", ["a", "background\na"])
@pytest.mark.parametrize(
    "mask", [np.uint8([[0, 255, 0]] * 2), np.array([[False, True, False]] * 2)]
)
def test_in_a_one_class_set_255_is_the_class(root, classes, mask):
    save(root / "masks" / "one.png", mask)
    (root / "classes.txt").write_text(classes)
    assert as_text(whole(root)[0].labels) == [".a.", ".a."]


def test_in_a_one_class_set_that_uses_1_255_is_ignore(root):
    save(root / "masks" / "one.png", np.uint8([[0, 1, 255]] * 2))
    (root / "classes.txt").write_text("background\na")
    assert as_text(whole(root)[0].labels) == [".a#", ".a#"]


def test_files_pair_by_stem_through_litter_and_sub_folders(root):
    for folder, value in (("x", 1), ("y é", 2)):
        save(root / "images" / folder / "a.b.JPG", photo(2, 3))
        save(root / "masks" / folder / "a.b.png", np.full((2, 3), value, np.uint8))
    for litter in ("images/._one.png", "images/Thumbs.db", "masks/.DS_Store"):
        (root / litter).write_text("litter")
    found = {sample.id: as_text(sample.labels)[0] for sample in whole(root)}
    assert found == {"one": ".aa", "x/a.b": "aaa", "y é/a.b": "bbb"}


def test_renaming_swaps_and_merges_in_one_go(root):
    assert as_text(whole(root).renamed({"a": "b", "B": "a"})[0].labels) == [".bb", "a#."]
    assert as_text(whole(root).renamed({"a": "c", "b": "C"})[0].labels) == [".cc", "c#."]
    assert as_text(whole(root).renamed({"a": "background"})[0].labels) == ["...", "b#."]


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_photos_come_out_upright(tmp_path, orientation, turns):
    upright, exif = photo(4, 6), Image.Exif()
    exif[0x0112] = orientation
    save(tmp_path / "a.png", np.rot90(upright, turns), exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png"), upright)


@pytest.mark.parametrize(
    "image",
    [
        Image.new("L", (3, 2), 128),
        Image.new("RGBA", (3, 2), (128, 128, 128, 255)),
        Image.new("CMYK", (3, 2), (0, 0, 0, 127)),
        Image.new("I;16", (3, 2), 128 * 257),
    ],
)
def test_photos_in_any_mode_become_rgb(tmp_path, image):
    image.save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), np.full((2, 3, 3), 128))


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_shallow_grey_masks_give_their_values(root, depth):
    values = np.array([[0, 1, 1], [1, 0, 0]], np.uint8)
    bits = np.unpackbits(values[..., None], axis=2)[..., -depth:].reshape(2, -1)
    rows = np.pad(np.packbits(bits, axis=1), ((0, 0), (1, 0)))
    header = b"IHDR" + struct.pack(">IIBBBBB", 3, 2, depth, 0, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    body = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (root / "masks" / "one.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    assert as_text(whole(root)[0].labels) == [".aa", "a.."]


@pytest.mark.parametrize("channels", [3, 4])
def test_deep_colour_masks_give_their_values(root, channels):
    cv2.imwrite(root / "masks" / "one.png", np.dstack([MASK.astype(np.uint16)] * channels))
    assert as_text(whole(root)[0].labels) == TEXT


def test_a_one_class_set_may_mix_masks_of_one_bit_and_of_255(root):
    (root / "classes.txt").write_text("a")
    save(root / "images" / "two.png", photo(2, 3))
    save(root / "masks" / "one.png", MASK == 1)
    save(root / "masks" / "two.png", (MASK == 1) * np.uint8(255))
    assert as_text(whole(root)[0].labels) == as_text(whole(root)[1].labels) == [".aa", "..."]


def test_all_problems_are_named_at_once(root):
    for name in ("lonely", "cut", "size", "stray", "jpeg", "colour"):
        save(root / "images" / f"{name}.png", photo(2, 3))
    shutil.copy(root / "masks" / "one.png", root / "masks" / "cut.png")
    (root / "images" / "cut.png").write_bytes((root / "images" / "cut.png").read_bytes()[:50])
    save(root / "masks" / "size.png", MASK.T)
    save(root / "masks" / "stray.png", MASK | 8)
    save(root / "masks" / "jpeg.jpg", MASK)
    save(root / "masks" / "colour.png", photo(2, 3))
    with pytest.raises(SegrowError) as error:
        scan_checked(whole(root))
    for cause in (
        "6 problems",
        "lonely.png has no mask",
        "cut.png cannot be read",
        "size.png: the image is 3x2 but its mask is 2x3",
        "stray.png holds values that no class has: 8, 9, 10",
        "jpeg.jpg is a JPEG",
        "colour.png is in colour",
    ):
        assert cause in str(error.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\n\nb", "line 2 is blank"),
        (b"", "is empty"),
        ("é\nb".encode("cp1252"), "not UTF-8"),
        (b"background\n1 a\n2 b", "numbered"),
        (b"name\na\nb", "a header or a class"),
        (b"1 2 3\ta\tgood\n4 5 6\tb\tbad", "several columns of text"),
        (b"background,a,b", "one line"),
    ],
)
def test_an_unclear_class_list_is_refused(root, data, cause):
    (root / "classes.txt").write_bytes(data)
    with pytest.raises(SegrowError, match=cause):
        whole(root)
