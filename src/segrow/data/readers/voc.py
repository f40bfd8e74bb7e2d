"""PASCAL VOC's layout: VOC 2012 with SBD's extra masks, and CVAT's exports with a labelmap.txt."""

import unicodedata
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from segrow.data.class_lists import read_colours
from segrow.data.dataset import Dataset
from segrow.data.images import read_object_mask
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, paired
from segrow.data.readers.places import SPLIT_NAMES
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
LIST_FOLDERS = ("ImageSets/Segmentation", "splits")


def find_splits(root: Path) -> dict[str, Opener]:
    if not ((root / "JPEGImages").is_dir() or (root / "SegmentationClass").is_dir()):
        return {}
    own = root / "labelmap.txt"
    code = MaskCode.of_colours(read_colours(own)) if own.exists() else CODE
    lists = {
        path.stem.lower(): path
        for folder in LIST_FOLDERS
        if (root / folder).is_dir()
        for path in visible_entries(root / folder)
        if path.suffix == ".txt"
    }
    # Published results train on the augmented list.
    if "train_aug" in lists and (root / "SegmentationClassAug").is_dir():
        lists["train"] = lists["train_aug"]
    if not lists:
        return {"all": partial(_open, root, None, code)}
    if len(lists) == 1 and SPLIT_NAMES.isdisjoint(lists):  # CVAT calls it "default".
        lists = {"all": lists.popitem()[1]}
    return {name: partial(_open, root, path, code) for name, path in lists.items()}


def _open(root: Path, list_file: Path | None, code: MaskCode) -> Dataset:
    official = by_stem(root / "SegmentationClass")
    masks = by_stem(root / "SegmentationClassAug") | official
    images = by_stem(root / "JPEGImages") or by_stem(root / "images")
    if not images:
        raise SegrowError(
            f"{root} has no photos in JPEGImages/. In CVAT, export with 'Save images'."
        )
    pairs = paired(images, masks)
    lines = read_text(list_file).splitlines() if list_file else masks
    stems = [_stem(line.strip()) for line in lines if line.strip()]
    problems = [
        f"{list_file or root} lists {stem}, which has no {'image' if stem in masks else 'mask'}."
        for stem in stems
        if stem not in pairs
    ]
    data = code.dataset(
        list_file or root, {stem: pairs[stem] for stem in stems if stem in pairs}, problems
    )
    if not (root / "SegmentationObject").is_dir():
        return data
    files = {stem: (p, root / "SegmentationObject" / p.name) for stem, p in official.items()}
    return data.with_instances(data.names, partial(_read_instances, code), files)


def _read_instances(code: MaskCode, class_file: Path, object_file: Path) -> Labels:
    """Each object takes the class that most of its pixels have."""
    labels = code.read(class_file, {name: name for name in code.meanings.values() if name})
    objects = read_object_mask(object_file)
    if objects.shape != labels.ids.shape:
        raise SegrowError(f"{object_file} is not the size of {class_file}.")
    segments = {
        value: labels.segments[np.bincount(inside).argmax()]
        for value in values_in(objects)
        if value and len(inside := labels.ids[(objects == value) & (labels.ids >= 0)])
    }
    ignored = (labels.ids != UNLABELLED) & ~np.isin(objects, list(segments))
    return Labels.from_segments(objects, segments, labels.labelled, ignored)


def _stem(line: str) -> str:
    """A line is a bare stem, or the paths of an image and its mask."""
    stem = PurePosixPath(line.split()[0]).stem if "JPEGImages/" in line else line
    return unicodedata.normalize("NFC", stem.replace("\\", "/"))
