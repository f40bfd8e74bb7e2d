"""images/, masks/ and classes.txt, with or without split folders under the first two."""

import re
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.images import read_mask
from segrow.data.names import BACKGROUND, respell
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, sub_folders
from segrow.data.sample import by_position
from segrow.errors import SegrowError
from segrow.files import read_text

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test"}
MOST_CLASSES = 4096


def find_splits(root: Path) -> dict[str, Opener]:
    images, masks = root / "images", root / "masks"
    if not (images.is_dir() and masks.is_dir()):
        return {}
    code = _mask_code(read_classes(root / "classes.txt"), masks)
    folders = sub_folders(images)
    if SPLIT_NAMES.isdisjoint(name.lower() for name in folders):
        return {"all": partial(code.pair_folders, images, masks)}

    def open_split(name: str) -> Dataset:
        return code.pair_folders(images / name, masks / name)

    return {name.lower(): partial(open_split, name) for name in folders if (masks / name).is_dir()}


def read_classes(path: Path) -> list[str]:
    """One name a line. A line's number, from 0, is the class's value in the masks."""
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if not names:
        raise SegrowError(f"{path} is empty. Write one class name a line.")
    if "" in names:
        raise SegrowError(
            f"{path}: line {names.index('') + 1} is blank, so the mask values of the classes "
            "below it are unclear. Remove it, or name a class there."
        )
    if len(names) > MOST_CLASSES:
        raise SegrowError(f"{path} lists {len(names)} classes. The limit is {MOST_CLASSES}.")
    if len(names) == 1 and re.search("[,;\t]", names[0]):
        raise SegrowError(f"{path} has all its classes on one line. Write one name a line.")
    if all(re.fullmatch(r"\d+[\s,;:]+\D.*|.*[,;:\t]\s*\d+", name) for name in names[1:] or names):
        raise SegrowError(
            f"{path} has numbered lines. Write the names alone: a line's position is its value."
        )
    return respell(names)


def _mask_code(names: list[str], masks: Path) -> MaskCode:
    """A set of one class may mark it with 255 on 0, and need not list its background."""
    classes = [name for name in names if name != BACKGROUND]
    if len(classes) != 1 or names[-1] == BACKGROUND:
        return MaskCode(by_position(names))
    uses_ones = any((read_mask(path) == 1).any() for path in by_stem(masks).values())
    return MaskCode({0: BACKGROUND, 1: classes[0], 255: None if uses_ones else classes[0]})
