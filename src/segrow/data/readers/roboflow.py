"""Roboflow's PNG masks: each split's folder holds a.jpg, a_mask.png and _classes.csv."""

from functools import partial
from pathlib import Path

from segrow.data.class_lists import read_values
from segrow.data.dataset import Dataset
from segrow.data.readers.pairs import MaskCode, Opener, by_stem

TABLE = "_classes.csv"


def find_splits(root: Path) -> dict[str, Opener]:
    if (root / TABLE).is_file():
        return {"all": partial(_open, root)}
    folders = (table.parent for table in sorted(root.glob(f"[!._]*/{TABLE}")))
    return {folder.name.lower(): partial(_open, folder) for folder in folders}


def _open(folder: Path) -> Dataset:
    code = MaskCode({255: None, **read_values(folder / TABLE)})
    masks = by_stem(folder, "_mask")
    mask_files = set(masks.values())
    images = {id: path for id, path in by_stem(folder).items() if path not in mask_files}
    return code.pair(folder, images, masks, folder)
