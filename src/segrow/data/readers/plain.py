"""images/, masks/ and classes.txt, with or without split folders."""

from functools import partial
from pathlib import Path

from segrow.data.class_lists import read_classes
from segrow.data.images import read_mask
from segrow.data.names import BACKGROUND
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, folder_splits
from segrow.data.sample import by_position
from segrow.errors import SegrowError


def find_splits(root: Path) -> dict[str, Opener]:
    return folder_splits(root, "images", "masks", partial(_mask_code, root / "classes.txt"))


def _mask_code(class_list: Path, folders: list[Path]) -> MaskCode:
    """A set of one class may mark it with 255 on 0, and need not list its background."""
    names = read_classes(class_list)
    classes = [name for name in names if name != BACKGROUND]
    if len(classes) != 1 or names[-1] == BACKGROUND:
        return MaskCode(by_position(names))
    uses_ones = any(_has_ones(path) for folder in folders for path in by_stem(folder).values())
    return MaskCode({0: BACKGROUND, 1: classes[0], 255: None if uses_ones else classes[0]})


def _has_ones(path: Path) -> bool:
    try:
        mask = read_mask(path)
    except SegrowError:  # It is reported later, with all the others.
        return False
    return mask.dtype != bool and bool((mask == 1).any())
