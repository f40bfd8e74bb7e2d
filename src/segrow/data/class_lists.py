"""Text files that name a data set's classes: lists, and tables of values or of colours."""

import csv
import re
from itertools import takewhile
from pathlib import Path

from segrow.data.images import Colour
from segrow.data.names import check_class_count, respell
from segrow.errors import SegrowError, listed
from segrow.files import read_text

MOST_BYTES = 2**20
LONGEST_LINE = 1000
MOST_HEAD_ROWS = 4
HEX_COLOUR = re.compile("#[0-9a-fA-F]{6}")
WHOLE_NUMBER = re.compile("[0-9]{1,5}")


def read_classes(path: Path) -> list[str]:
    """One name a line. A line's number, from 0, is the class's value in the masks."""
    # A spreadsheet quotes some names, and pads rows with separators.
    lines = (line.strip().rstrip(",;") for line in _lines(path))
    names = [
        s[1:-1].replace('""', '"') if len(s) > 1 and s[0] == s[-1] == '"' else s for s in lines
    ]
    if not names:
        raise SegrowError(f"{path} is empty. Write one class name a line.")
    if "" in names:
        raise SegrowError(
            f"{path}: line {names.index('') + 1} is blank, so the mask values of the classes "
            "below it are unclear. Remove it, or name a class there."
        )
    check_class_count(names, path)
    if len(names) == 1 and re.search("[,;\t]", names[0]):
        raise SegrowError(f"{path} has all its classes on one line. Write one name a line.")
    if all(re.fullmatch(r"\d+[\s,;:]+\D.*|.*[,;:\t]\s*\d+", name) for name in names[1:] or names):
        raise SegrowError(
            f"{path} has numbered lines. Write the names alone: a line's position is its value."
        )
    return respell(names)


def read_values(path: Path) -> dict[int, str]:
    """Rows of a mask value and a name, with or without a header."""
    values: dict[int, str] = {}
    for index, (number, fields) in enumerate(_rows(path)):
        if len(fields) == 2 and WHOLE_NUMBER.fullmatch(fields[0]):
            if values.setdefault(int(fields[0]), fields[1]) != fields[1]:
                raise SegrowError(f"{path}, line {number}: the value {fields[0]} has two names.")
        elif index:
            raise SegrowError(f"{path}, line {number} is not a mask value and a class name.")
    if not values:
        raise SegrowError(f"{path} names no class.")
    check_class_count(values, path)
    return dict(zip(values, respell(values.values()), strict=True))


def is_colour_table(path: Path) -> bool:
    return path.is_file() and any(
        _colour_row(fields) for _, fields in _rows(path)[: MOST_HEAD_ROWS + 1]
    )


def read_colours(path: Path) -> list[tuple[str, Colour | None]]:
    """Rows of a name and a colour in either order: R G B, #rrggbb, or CVAT's name:R,G,B::."""
    table: list[tuple[str, Colour | None]] = []
    channels, rows = "rgb", _rows(path)
    for index, (number, fields) in enumerate(rows[_title_rows(rows) :]):
        if row := _colour_row(fields):
            name, colour = row
            table.append((name, colour and (colour if channels == "rgb" else colour[::-1])))
        elif index:
            raise SegrowError(
                f"{path}, line {number} is not a class name and a colour: {listed(fields)}"
            )
        elif "bgr" in _initials(fields):
            channels = "bgr"
    if not table:
        raise SegrowError(f"{path} names no class.")
    check_class_count(table, path)
    names, owners = respell(name for name, _ in table), dict[Colour, str]()
    for name, (_, colour) in zip(names, table, strict=True):
        if colour and owners.setdefault(colour, name) != name:
            raise SegrowError(f"{path} gives {owners[colour]} and {name} the same colour.")
    return [(name, colour) for name, (_, colour) in zip(names, table, strict=True)]


def _title_rows(rows: list[tuple[int, list[str]]]) -> int:
    """How many stand above a header that names the channels."""
    above = takewhile(lambda row: not _colour_row(row[1]), rows[:MOST_HEAD_ROWS])
    return next((i for i, row in enumerate(above) if re.search("rgb|bgr", _initials(row[1]))), 0)


def _initials(fields: list[str]) -> str:
    return "".join(field[0].lower() for field in fields)


def _colour_row(fields: list[str]) -> tuple[str, Colour | None] | None:
    if cvat := re.fullmatch(r"(.+?):(\d+,\d+,\d+|):[^:]*:[^:]*", ",".join(fields)):
        if not cvat[2]:
            return cvat[1], None
        fields = [cvat[1], *cvat[2].split(",")]
    tokens = [token.strip("()[]:,") for field in fields for token in field.split()]
    words = [token for field in fields for token in field.split()]
    # The colour ends the row, or starts it. An id may come first.
    for start in (len(tokens) - 1, len(tokens) - 3, 1, 0):
        size = 1 if start >= 0 and tokens[start:] and HEX_COLOUR.fullmatch(tokens[start]) else 3
        part = tokens[start : start + size] if start >= 0 else []
        if size == 1:
            values = list(bytes.fromhex(part[0][1:]))
        else:
            values = [int(token) for token in part if WHOLE_NUMBER.fullmatch(token)]
        rest = words[:start] + words[start + size :]
        if len(rest) > 1 and WHOLE_NUMBER.fullmatch(fields[0]) and start:
            rest = rest[1:]
        if len(values) == 3 and max(values) < 256 and rest:
            return " ".join(rest).removesuffix(":"), (values[0], values[1], values[2])
    return None


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """The line number and fields of each line that is neither blank nor a comment."""
    rows = []
    for number, line in enumerate(_lines(path), 1):
        if not re.match(r"\s*(#(?![0-9a-fA-F]{6}\b)|sep=.$)", line):
            delimiter = next((mark for mark in "\t;" if mark in line), ",")
            (fields,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            # A table that went through floats has 128.0 for 128.
            cells = (re.sub(r"^(\d+)\.0+$", r"\1", field.strip()) for field in fields)
            if kept := list(filter(None, cells)):
                rows.append((number, kept))
    return rows


def _lines(path: Path) -> list[str]:
    lines = read_text(path, MOST_BYTES).rstrip().splitlines()
    if any(len(line) > LONGEST_LINE for line in lines):
        raise SegrowError(f"{path} has a line longer than the limit, {LONGEST_LINE} characters.")
    return lines
