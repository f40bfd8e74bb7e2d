"""A data set's classes with their mask values and colours, from a text, YAML or JSON file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segrow.data.images import Colour
from segrow.data.names import MOST_CLASSES, check_class_count, is_void, respell
from segrow.data.readers.class_tables import Row, read_rows
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_json
from segrow.utils.yaml_text import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
NAME_KEYS = ("names", "classes", "class_names", "id2label", "label2id", "labels")
WHOLE_NUMBER = re.compile("[0-9]{1,9}")


@dataclass(frozen=True)
class ClassList:
    path: Path
    names: Mapping[int, str]
    """The class names by mask value."""
    colours: Mapping[Colour, int]
    """The mask value that each colour stands for."""
    numbered: bool
    """Whether the file gives the values. Otherwise they are positions."""

    @classmethod
    def read(cls, path: Path) -> "ClassList":
        if path.suffix.lower() in YAML_SUFFIXES:
            return cls.of_tree(read_yaml(path, text_only=True), path)
        if path.suffix.lower() == ".json":
            return cls.of_tree(read_json(path), path)
        return cls._of_rows(path, *read_rows(path))

    @classmethod
    def of_tree(cls, tree: Any, path: Path) -> "ClassList":
        """Parse a list of names or a map between values and names, bare or under a usual key."""
        keyed = [tree[key] for key in NAME_KEYS if isinstance(tree, dict) and key in tree]
        names = keyed[0] if keyed else tree
        if not keyed and isinstance(tree, dict) and WHOLE_NUMBER.fullmatch(str(tree.get("nc"))):
            names = [f"class_{index}" for index in range(min(int(tree["nc"]), MOST_CLASSES + 1))]
        rows = None
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            rows = [Row(name) for name in names]
        elif isinstance(names, dict):
            for pairs in (list(names.items()), [(value, key) for key, value in names.items()]):
                if all(WHOLE_NUMBER.fullmatch(str(v)) and isinstance(n, str) for v, n in pairs):
                    rows = rows or [Row(name, int(value)) for value, name in pairs]
        if rows is None:
            raise SegrowError(f"{path}: 'names' must list the classes, or map numbers to them.")
        return cls._of_rows(path, rows, [])

    @classmethod
    def _of_rows(cls, path: Path, rows: Sequence[Row], added: Sequence[Row]) -> "ClassList":
        if not (rows or added):
            raise SegrowError(f"{path} is empty. Write one class name a line.")
        every = [*rows, *added]
        check_class_count(every, path)
        names, colours = dict[int, str](), dict[Colour, int]()
        for position, name in enumerate(respell(row.name for row in every)):
            _, given, colour = every[position]
            value = position if given is None else given
            if value == -1 and is_void(name):  # A mask of bytes holds it as 255.
                value = 255
            if names.setdefault(value, name) != name:
                raise SegrowError(
                    f"{path}: the value {value} has two names, {names[value]} and {name}."
                )
            if (
                colour
                and value >= 0
                and (owner := names[colours.setdefault(colour, value)]) != name
            ):
                raise SegrowError(f"{path} gives {owner} and {name} the same colour.")
        return cls(path, names, colours, not rows or rows[0].value is not None)


def read_classes(path: Path) -> list[str]:
    """The names of a file whose classes have the values 0, 1, 2 and so on."""
    names = ClassList.read(path).names
    if gaps := set(range(len(names))).difference(names):
        raise SegrowError(f"{path} has numbered lines, but none for {min(gaps)}. Count from 0.")
    return [names[value] for value in range(len(names))]
