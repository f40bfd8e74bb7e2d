"""PASCAL VOC 2012, with SBD's extra masks where SegmentationClassAug/ holds them."""

from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.images import read_mask
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, paired
from segrow.data.sample import UNLABELLED, Labels, by_position, values_in
from segrow.errors import SegrowError
from segrow.files import read_text, visible_entries

CLASSES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
CODE = MaskCode(by_position(CLASSES))
VOID = 255
LIST_FOLDERS = ("ImageSets/Segmentation", "splits")


def find_splits(root: Path) -> dict[str, Opener]:
    if not (root / "JPEGImages").is_dir():
        return {}
    if (root / "labelmap.txt").exists():
        raise SegrowError(
            f"{root} has its own labelmap.txt, as CVAT exports do. segrow reads this layout only "
            "with PASCAL VOC's 20 classes. Convert it to images/, masks/ and classes.txt."
        )
    lists = {
        path.stem: path
        for folder in LIST_FOLDERS
        if (root / folder).is_dir()
        for path in visible_entries(root / folder)
        if path.suffix == ".txt"
    }
    # Published results train on the augmented list.
    if "train_aug" in lists and (root / "SegmentationClassAug").is_dir():
        lists["train"] = lists["train_aug"]
    return {name: partial(_open, root, path) for name, path in lists.items()}


def _open(root: Path, list_file: Path) -> Dataset:
    official = by_stem(root / "SegmentationClass")
    masks = by_stem(root / "SegmentationClassAug") | official
    pairs = paired(by_stem(root / "JPEGImages"), masks)
    stems = [_stem(line.strip()) for line in read_text(list_file).splitlines() if line.strip()]
    problems = [
        f"{list_file} lists {stem}, which has no {'image' if stem in masks else 'mask'}."
        for stem in stems
        if stem not in pairs
    ]
    data = CODE.dataset(list_file, {stem: pairs[stem] for stem in stems if stem in pairs}, problems)
    if not (root / "SegmentationObject").is_dir():
        return data
    read = {
        stem: partial(_read_instances, path, root / "SegmentationObject" / path.name)
        for stem, path in official.items()
    }
    return data.with_instances(CLASSES[1:], read)


def _read_instances(class_file: Path, object_file: Path) -> Labels:
    """Each object takes the class that most of its pixels have."""
    labels, objects = (
        CODE.read(class_file, {name: name for name in CLASSES}),
        read_mask(object_file),
    )
    if objects.shape != labels.ids.shape:
        raise SegrowError(f"{object_file} is not the size of {class_file}.")
    segments = {
        value: labels.segments[np.bincount(inside).argmax()]
        for value in values_in(objects)
        if value not in (0, VOID)
        and len(inside := labels.ids[(objects == value) & (labels.ids >= 0)])
    }
    ignored = (labels.ids != UNLABELLED) & ~np.isin(objects, list(segments))
    return Labels.from_segments(objects, segments, CLASSES[1:], ignored)


def _stem(line: str) -> str:
    """A line is a bare stem, or the paths of an image and its mask."""
    return PurePosixPath(line.split()[0]).stem if "JPEGImages/" in line else line
