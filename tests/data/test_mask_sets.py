"""Sets of masks as people name and arrange them."""

import re
import shutil

import numpy as np
import pytest
import tifffile
from exports import write
from helpers import as_text, photo, save
from PIL import Image

import segrow
from segrow import SegrowError
from segrow.data.dataset import Dataset
from segrow.data.loading import open_for_scoring, open_held_out
from segrow.data.readers import open_split

MASK = np.array([[0, 1, 1], [2, 0, 0]], np.uint8)
TEXT = [".aa", "b.."]
NAMES = "background\na\nb"


def lay_out(
    root, masks=(MASK,), names=NAMES, photos="images/{}.png", labels="masks/{}.png", seed=0
):
    for index, mask in enumerate(masks):
        save(root / photos.format(index), photo(*mask.shape[:2], seed + index))
        save(root / labels.format(index), mask)
    if names:
        write(root / "classes.txt", names)
    return root


def texts(root, split=None):
    assert segrow.inspect(root)["usable"], problems(root)
    return [as_text(sample.labels) for sample in open_split(root, split, ("train", "all"))]


def problems(root):
    try:
        return "\n".join(segrow.inspect(root)["problems"])
    except SegrowError as error:
        return str(error)


def sizes(root):
    return {name: split["images"] for name, split in segrow.inspect(root)["splits"].items()}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("classes.txt", "_background_\na\nb"),
        ("classes.txt", "__background__\na\nb"),
        ("classes.txt", "BG\na\nb"),
        ("labels.txt", "__ignore__\n_background_\na\nb"),
        ("classes.txt", "Class name\nbackground\na\nb"),
        ("classes.txt", "# my classes\nbackground\na\nb"),
        ("classes.txt", "background\tthe rest\na\tok\nb\t"),
        ("classes.txt", "background,\na,ok\nb,\n,\n"),
        ("classes.txt", "0 background\n1 a\n2 b"),
        ("classes.txt", "b: 2\na: 1\nbg: 0"),
        ("class_names.txt", "background 0\na 1\nb 2"),
        ("classes.csv", 'Of May;;\n;;\nName;Pixel value;Notes\nb;2,0;\na;1;"3; ok"\nbg;0;'),
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, a\n2, b"),
        ("data.yaml", "names: [_background_, a, b]"),
        ("config.yml", "classes:\n  background: 0\n  b: 2\n  a: 1"),
        ("id2label.json", '{"0": "background", "1": "a", "2": "b"}'),
        ("colours.csv", "id,name,r,g,b\n2,b,9,9,0\n1,a,9,0,0\n0,_background_,0,0,0"),
    ],
)
def test_classes_as_people_list_them(file, text, tmp_path):
    write(lay_out(tmp_path, names=None) / file, text)
    assert texts(tmp_path) == [TEXT]


def test_names_with_commas_and_numbers_stay_whole(tmp_path):
    for names in (["bg", "person, individual", "car"], ["bg", "class 1", "class 2"]):
        lay_out(tmp_path, names="\n".join(names))
        assert open_split(tmp_path, "all", ()).classes == names[1:]


def test_a_title_above_the_names_does_not_shift_them(tmp_path):
    assert "are a title" in problems(lay_out(tmp_path, names=f"Leaves of May\n{NAMES}"))
    assert texts(lay_out(tmp_path, names="a\nbackground\nb")) == [["a..", "baa"]]


@pytest.mark.parametrize("word", ["unlabelled", "Unlabeled", "void", "ignore", "__ignore__"])
def test_void_is_ignore_and_leaves_something_to_tell_apart(word, tmp_path):
    assert texts(lay_out(tmp_path, names=f"{word}\na\nb")) == [["#aa", "b##"]]
    lay_out(tmp_path, [MASK % 2], f"{word}\na")
    assert "leaves only a" in problems(tmp_path)
    assert not segrow.inspect(tmp_path)["usable"]


def test_samples_know_the_same_words():
    image, segments = photo(2, 3), {0: "bg", 1: "a", 2: "void"}
    for sample in (
        segrow.Sample.from_mask(image, MASK, list(segments.values())),
        segrow.Sample.from_instances(image, MASK, segments),
    ):
        data = Dataset.from_samples([sample])
        assert (data.classes, as_text(data[0].labels)) == (["a"], [".aa", "#.."])


@pytest.mark.parametrize("folder", ["SegmentationClass", "SegmentationClassPNG"])
def test_vocs_names_are_only_for_voc(folder, tmp_path):
    lay_out(tmp_path, [MASK], None, "JPEGImages/{}.jpg", folder + "/{}.png")
    assert "no file that names their classes" in problems(tmp_path)
    write(tmp_path / "class_names.txt", "_background_\na\nb")
    assert texts(tmp_path) == [TEXT]


def follow_advice(root):
    """Add the lines that the message shows."""
    assert not segrow.inspect(root)["usable"]
    lines = re.findall(r"'(\d+ = \w+)'", segrow.inspect(root)["problems"][0])
    write(root / "classes.txt", "\n".join([(root / "classes.txt").read_text(), *lines]))


@pytest.mark.parametrize("stray", [False, True])
def test_255_is_not_silently_ignored_beside_masks_of_1(stray, tmp_path):
    white, other = np.zeros((2, 8, 8), np.uint8)
    white[:4] = 255
    other[:4] = 255 if stray else 1
    other[0, 0] = 1
    follow_advice(lay_out(tmp_path, [white, other], "background\na"))
    assert texts(tmp_path) == [["a" * 8] * 4 + ["." * 8] * 4] * 2


@pytest.mark.parametrize("values", [(0, 128, 255), (0, 38, 75)])
def test_the_lines_that_a_message_shows_mend_the_list(values, tmp_path):
    follow_advice(lay_out(tmp_path, [np.uint8(values)[MASK]]))
    assert texts(tmp_path) == [TEXT]


def test_a_list_without_its_background_is_told_so(tmp_path):
    assert "add 'background' as the first line" in problems(lay_out(tmp_path, names="a\nb"))
    (tmp_path / "classes.txt").unlink()
    assert "'0 = background', '1 = NAME', '2 = NAME'" in problems(tmp_path)
    write(tmp_path / "data.yaml", "names: [a, b]")
    write(tmp_path / "data.yaml", re.search("'(\"names\".*)'", problems(tmp_path))[1])
    assert texts(tmp_path) == [TEXT]


@pytest.mark.parametrize(
    ("photos", "labels"),
    [
        ("images/@/{}.jpg", "labels/@/{}.png"),
        ("Image/@/{}.jpg", "Ground Truth/@/{}.bmp"),
        ("img_dir/@/{}.jpg", "ann_dir/@/{}.tif"),
        ("images/@/{}.jpg", "annotations/@/{}.gif"),
        ("@/imgs/IMG_{}.jpg", "@/gt/img {}_gt.pgm"),
        ("@set/images/image_{}.jpg", "@set/masks/mask_00{}.png"),
        ("images/@ingset/{}.jpg", "masks/@ingset/{}.jpg.png"),
        ("@_images/{}.jpg", "@_masks/{}_mask.png"),
        ("@/{}.jpg", "@annot/{}.png"),
        ("@/{}_sat.jpg", "@/{}_mask.png"),
        ("images/@/@{}.jpg", "masks/@{}.png"),
    ],
)
def test_the_usual_arrangements(photos, labels, tmp_path):
    for split, masks in (("train", [MASK, MASK[::-1]]), ("test", [MASK])):
        places = (pattern.replace("@", split) for pattern in (photos, labels))
        lay_out(tmp_path, masks, NAMES, *places, seed=10 * len(masks))
    assert sizes(tmp_path) == {"train": 2, "test": 1}
    assert texts(tmp_path) == [TEXT, TEXT[::-1]]


def test_masks_may_be_arrays_or_the_pages_of_a_stack(tmp_path):
    lay_out(tmp_path)
    (tmp_path / "masks/0.png").unlink()
    np.save(tmp_path / "masks/0.npy", np.where(MASK == 2, -1, MASK.astype(int)))
    tifffile.imwrite(tmp_path / "images/s.tif", np.stack([photo(2, 3, 1), photo(2, 3, 2)]))
    pages = [Image.fromarray(mask) for mask in (MASK, MASK[::-1])]
    save(tmp_path / "masks/s.tif", pages[0], save_all=True, append_images=pages[1:])
    assert texts(tmp_path) == [[".aa", "#.."], TEXT, TEXT[::-1]]
    assert problems(tmp_path) == ""


@pytest.mark.parametrize(
    ("extra", "values"),
    [
        ("masks_dir: seg_v2", (0, 1, 2)),
        ("", (0, 1, 2)),
        ("masks_dir: seg_v2\nlabel_mapping: {7: 0, 2: 1, 1: 2, 0: ignore_label}", (7, 2, 1)),
    ],
)
def test_ultralytics_semantic_form(extra, values, tmp_path):
    for seed, split in enumerate(("train", "val")):
        places = (
            f"{folder}/{split}/{{}}.png" for folder in ("images", "seg_v2" if extra else "masks")
        )
        lay_out(tmp_path, [np.uint8(values)[MASK]], None, *places, seed=seed)
    names = "names:\n  0: background\n  1: a\n  2: b"
    write(tmp_path / "data.yaml", f"train: images/train\nval: images/val\n{names}\n{extra}")
    assert texts(tmp_path) == texts(tmp_path / "data.yaml", "val") == [TEXT]


@pytest.mark.parametrize(("photos", "labels"), [("10k", "labels"), ("a/10k", "seg_maps/labels")])
def test_bdd100k_as_its_archives_unpack(photos, labels, tmp_path):
    lay_out(tmp_path, [MASK], None, photos + "/train/{}.jpg", labels + "/train/{}_train_id.png")
    assert open_split(tmp_path, "train", ()).labels(0).areas() == {
        "road": 3,
        "sidewalk": 2,
        "building": 1,
    }


def test_skipped_files_are_counted_and_named(tmp_path):
    write(lay_out(tmp_path) / "images/day 2/a.cr2", "raw")
    assert re.search("Skipped 1 file .*day 2/a.cr2", problems(tmp_path))


@pytest.fixture
def split_set(tmp_path):
    for split, seed in (("train", 0), ("val", 10)):
        lay_out(
            tmp_path, [MASK] * 2, NAMES, f"images/{split}/{{}}.png", f"masks/{split}/{{}}.png", seed
        )
    return tmp_path


def scored(root):
    """The photos that `train` and that `eval` would score."""
    sets = open_held_out(root, None, None, (), "semantic"), open_for_scoring(root, None, None, ())
    return [[record.id for record in data.records] for data in sets]


def test_a_training_photo_is_never_scored_as_held_out(split_set):
    shutil.copy(split_set / "images/train/0.png", split_set / "images/val/1.png")
    assert scored(split_set) == [["0"], ["0"]]
    assert "is also in the training split (1.png)" in problems(split_set)
    shutil.copy(split_set / "images/train/0.png", split_set / "images/val/0.png")
    assert open_held_out(split_set, None, None, (), "semantic") is None
    with pytest.raises(SegrowError, match="none is held out"):
        open_for_scoring(split_set, None, None, ())
    assert len(open_for_scoring(split_set, "val", None, ())) == 2
    assert "the same photo more than once" in problems(split_set)


def test_an_empty_val_gives_way_to_test(split_set):
    for folder in ("images", "masks"):
        (split_set / folder / "val").rename(split_set / folder / "test")
        (split_set / folder / "val").mkdir()
    assert segrow.inspect(split_set)["usable"]
    assert "no labelled images in the split val" in problems(split_set)
    assert scored(split_set) == [["0", "1"]] * 2


def test_a_split_that_training_does_not_read_does_not_stop_it(split_set):
    lay_out(split_set, [MASK + 7], NAMES, "images/test/{}.png", "masks/test/{}.png", 20)
    assert "no class has" in problems(split_set)
    assert segrow.inspect(split_set)["usable"]
