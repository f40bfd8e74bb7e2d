"""Colour masks with a table of the classes' colours. CamVid's 32-class form is one such set."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from segrow.data.class_lists import is_colour_table, read_classes, read_colours
from segrow.data.readers.pairs import MaskCode, Opener, folder_splits
from segrow.data.readers.places import SPLIT_NAMES
from segrow.errors import SegrowError, listed
from segrow.files import visible_entries

CAMVID_TABLE = "label_colors.txt"
CAMVID_FOLDERS = ("701_StillsRaw_full", "LabeledApproved_full")
FOLDERS = (("images", "masks"), ("images", "labels"), ("images", "annotations"), CAMVID_FOLDERS)
TABLE_WORDS = ("class", "colo", "label", "palette")


def find_splits(root: Path) -> dict[str, Opener]:
    files = [
        path
        for path in (visible_entries(root) if root.is_dir() else ())
        if path.suffix.lower() in (".txt", ".csv", ".tsv")
        and any(word in path.stem.lower() for word in TABLE_WORDS)
    ]
    tables = [path for path in files if is_colour_table(path)]
    if not tables:
        return {}
    table = read_colours(tables[0])
    if any(read_colours(other) != table for other in tables[1:]):
        raise SegrowError(
            f"{root} has colour tables that differ: {listed([p.name for p in tables])}."
        )
    if root / "classes.txt" in files and root / "classes.txt" not in tables:
        # Masks of numbers go by that list.
        order, colours = read_classes(root / "classes.txt"), dict(table)
        table = [(name, colours.get(name)) for name in order] + table
    code = MaskCode.of_colours(table)
    if tables[0].name == CAMVID_TABLE or ("Column_Pole", (192, 192, 128)) in table:
        code = replace(code, forgives_specks=True)  # One of CamVid's own masks has some.
    for images, masks in FOLDERS:
        if splits := folder_splits(root, images, masks, lambda _: code):
            return splits
    return {
        name: partial(code.pair_folders, root / name, root / f"{name}_labels")
        for name in sorted(SPLIT_NAMES)
        if (root / f"{name}_labels").is_dir()
    }
