"""Finding the file that names the classes of a folder of masks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from segrow.data.dataset import evenly_spaced
from segrow.data.mask_files import read_mask_file
from segrow.data.names import BACKGROUND, respell
from segrow.data.readers.class_lists import NAME_KEYS, YAML_SUFFIXES, ClassList
from segrow.data.readers.class_tables import shows_colours
from segrow.data.readers.mending import MOST_STRAYS, quoted_lines
from segrow.data.readers.places import shows_yaml_key
from segrow.data.sample import values_in
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import visible_entries

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".names")
LIST_STEM = re.compile(
    "(class(es)?|labels?|categor(y|ies))(names?|list|map(ping)?|dict|index|indices|ids|values)?"
    "(seg)?|names|id2label|label2id"
)
TABLE_WORDS = ("class", "colo", "label", "palette")
MASKS_SAMPLED = 32


def find_class_list(root: Path) -> ClassList | None:
    """A table of colours, joined with classes.txt; or else the list that `root` holds."""
    files = [path for path in visible_entries(root) if path.is_file()]
    usual = next((path for path in files if path.name.lower() == "classes.txt"), None)
    if tables := [table for path in files if (table := _colour_table(path))]:
        table = _agreed(tables, "colour tables")
        if usual and all(other.path != usual for other in tables):
            return _coloured(ClassList.read(usual), table)
        return table
    lists = [ClassList.read(path) for path in ([usual] if usual else filter(_is_list, files))]
    return _agreed(lists, "class lists") if lists else None


def lacking_names(root: Path, masks: Sequence[Path]) -> SegrowError:
    """The error for masks whose classes no file names, with the file to write."""
    values = set[int]()
    for index in evenly_spaced(len(masks), MASKS_SAMPLED):
        with suppress(SegrowError):
            values.update(values_in(read_mask_file(masks[index])))
    start = f"{root} has photos and masks, but no file that names their classes. Write"
    if not values:
        return SegrowError(
            f"{start} {root / 'classes.txt'}, one name a line; or for masks in colour "
            f"{root / 'colours.csv'}, with lines such as 'road,128,64,128'."
        )
    names = {value: "NAME" if value else BACKGROUND for value in sorted(values)[:MOST_STRAYS]}
    return SegrowError(
        f"{start} {root / 'classes.txt'} with a class or 'ignore' for each NAME in "
        f"{quoted_lines(names)}, and so for any other value."
    )


def _has_list_stem(path: Path) -> bool:
    return bool(LIST_STEM.fullmatch(re.sub(r"[\W_]", "", path.stem.lower())))


def _is_list(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return _has_list_stem(path) or shows_yaml_key(path, "|".join(NAME_KEYS))
    if suffix == ".json":  # COCO's file is often labels.json.
        return _has_list_stem(path) and path.stem.lower() not in ("labels", "label")
    return suffix == ".names" or (suffix in TEXT_SUFFIXES and _has_list_stem(path))


def _colour_table(path: Path) -> ClassList | None:
    if path.suffix.lower() in TEXT_SUFFIXES and any(w in path.stem.lower() for w in TABLE_WORDS):
        try:
            table = ClassList.read(path)
        except SegrowError:
            if shows_colours(path):
                raise
        else:
            return table if table.colours else None
    return None


def _agreed(lists: Sequence[ClassList], kind: str) -> ClassList:
    first, *others = lists
    if any((other.names, other.colours) != (first.names, first.colours) for other in others):
        files = listed([one.path.name for one in lists])
        raise SegrowError(f"{first.path.parent} has {kind} that differ: {files}. Keep one.")
    return first


def _coloured(classes: ClassList, table: ClassList) -> ClassList:
    """Masks of numbers go by `classes`, and masks in colour by `table`."""
    names = dict(classes.names)
    values = {name: value for value, name in reversed(names.items())}
    spelt = dict(zip(table.names, respell(table.names.values(), names.values()), strict=True))
    for name in spelt.values():
        if name not in values:
            values[name] = min(set(range(len(names) + 1)).difference(names))
            names[values[name]] = name
    colours = {colour: values[spelt[value]] for colour, value in table.colours.items()}
    return replace(classes, names=names, colours=colours)
