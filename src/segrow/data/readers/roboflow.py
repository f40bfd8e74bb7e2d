"""Roboflow's PNG masks: each split's folder holds a.jpg, a_mask.png and _classes.csv."""

from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.readers.class_lists import ClassList
from segrow.data.readers.mask_codes import mask_code
from segrow.data.readers.mask_folders import name_splits
from segrow.data.readers.pairs import Opener, by_stem

TABLE = "_classes.csv"


def find_splits(root: Path) -> dict[str, Opener]:
    if (root / TABLE).is_file():
        folders = {"all": root}
    else:
        tables = sorted(root.glob(f"[!._]*/{TABLE}"))
        folders = name_splits([table.parent for table in tables])
    # A plain set may use the same table, with folders of its own.
    if not any(any(folder.glob("*_mask.*")) for folder in folders.values()):
        return {}
    return {name: partial(_open, folder) for name, folder in folders.items()}


def _open(folder: Path) -> Dataset:
    masks = by_stem(folder, "_mask")
    mask_files = set(masks.values())
    images = {id: path for id, path in by_stem(folder).items() if path not in mask_files}
    code = mask_code(ClassList.read(folder / TABLE), list(masks.values()))
    return code.pair(folder, images, masks, folder)
