"""Text files that name a data set's classes: plain lists, and tables of values or of colours."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from segrow.data.images import Colour
from segrow.data.names import is_background, is_void
from segrow.data.readers.table_text import Line, read_lines
from segrow.utils.errors import SegrowError, listed

MOST_HEAD_ROWS = 6
NUMBER = re.compile("-?[0-9]{1,5}")
HEX_COLOUR = re.compile("#[0-9a-fA-F]{6}")
VALUE_LINE = re.compile(r"([0-9]{1,5})\s*=\s*(.+)")
CVAT_LINE = re.compile(r"(.+?):(?:(\d{1,3}),(\d{1,3}),(\d{1,3})|):[^:]*:[^:]*")
NUMBER_FIRST = re.compile(r"(?P<value>-?[0-9]{1,5})(?:[.)]|\s+-)?[\s:=,;]+(?P<name>\D.*)")
NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s:=,;])[\s:=,;]+(?P<value>-?[0-9]{1,5})")
KIND = "(class|label|category|object|mask|pixel)"
NAME_HEADER = re.compile(f"{KIND}?names?|class(es)?|labels?|category|categories|title")
VALUE_HEADER = re.compile(f"{KIND}?(value|val|id|idx|index|number|code|gr[ae]y(level|value)?)")
COLOUR_HEADER = re.compile("(colou?r|rgb|bgr|hex)+(code|values?)?")
CHANNEL_HEADERS = [re.compile(f"(colou?r)?({c[0]}|{c})") for c in ("red", "green", "blue")]


class Row(NamedTuple):
    name: str
    value: int | None = None
    """The class's value in the masks, if the file gives one."""
    colour: Colour | None = None


def read_rows(path: Path) -> tuple[list[Row], list[Row]]:
    """The file's rows in order, and those that lines such as `255 = leaf` add to them."""
    lines, added = [], []
    for line in read_lines(path):
        if match := VALUE_LINE.fullmatch(line.text):
            added.append(Row(match[2], int(match[1])))
        else:
            lines.append(line)
    while lines and not lines[-1].text:
        lines.pop()
    filled = [line for line in lines if line.text]
    if not filled:
        return [], added
    if rows := _by_header(filled, path):
        return rows, added
    if any(map(_colour_row, filled[:MOST_HEAD_ROWS])):
        return _colour_rows(filled, path), added
    return _numbered_rows(filled, path) or _listed_rows(lines, path), added


def shows_colours(path: Path) -> bool:
    """Whether it starts as a table of colours does, however it goes on."""
    return any(map(_colour_row, [line for line in read_lines(path) if line.text][:MOST_HEAD_ROWS]))


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _bad(line: Line, path: Path, wanted: str) -> SegrowError:
    return SegrowError(f"{path}, line {line.number} is not {wanted}: {listed(line.filled)}")


def _by_header(lines: Sequence[Line], path: Path) -> list[Row]:
    """The rows below a header that says what the columns are. Titles may stand above it."""
    for index, line in enumerate(lines[:MOST_HEAD_ROWS]):
        keys, body = [_key(cell) for cell in line.cells], lines[index + 1 :]
        is_header = len(line.filled) > 1 and not any(map(NUMBER.fullmatch, line.cells))
        if is_header and body and any(map(NAME_HEADER.fullmatch, keys)):
            # Commas that were not quoted move cells out of their columns.
            fits = not any(cell for row in body for cell in row.cells[len(keys) :])
            body = [row for row in body if row.filled != line.filled]
            return _in_columns(keys, body, path) if fits and body else []
    return []


def _in_columns(keys: Sequence[str], body: Sequence[Line], path: Path) -> list[Row]:
    def columns(header: re.Pattern[str]) -> list[int]:
        return [index for index, key in enumerate(keys) if header.fullmatch(key)]

    table = [line.cells + [""] * len(keys) for line in body]
    numeric = [i for i in range(len(keys)) if NUMBER.fullmatch(table[0][i])]
    name_at = min(
        columns(NAME_HEADER), key=lambda i: (i in numeric, "name" not in keys[i], "cat" in keys[i])
    )
    values_at = [i for i in (*columns(VALUE_HEADER), *columns(NAME_HEADER)) if i in numeric]
    value_at = min(
        set(values_at) - {name_at}, key=lambda i: ("val" not in keys[i], i), default=None
    )
    channels = [index for header in CHANNEL_HEADERS for index in columns(header)[:1]]
    colour_at = channels if len(channels) == 3 else columns(COLOUR_HEADER)[:1]
    if value_at is None and not colour_at and numeric and any(keys[i] for i in numeric):
        return []  # Its numbers have headers of their own.
    rows = []
    for line, cells in zip(body, table, strict=True):
        text = " ".join(cells[index] for index in colour_at).strip()
        colour = _colour_of(re.findall(r"#?[\w.]+", re.sub(r"^rgba?\b", "", text)))
        if colour and "bgr" in keys[colour_at[0]]:
            colour = colour[::-1]
        value = None if value_at is None else cells[value_at]
        lacks_colour = not colour and (text or (colour_at and value is None))
        if not cells[name_at] or lacks_colour or not (value is None or NUMBER.fullmatch(value)):
            raise _bad(line, path, "a class, as the header describes one")
        rows.append(Row(cells[name_at], None if value is None else int(value), colour))
    return rows


def _colour_of(words: Sequence[str]) -> Colour | None:
    """Parse a colour from a hex code, or from three numbers and perhaps an alpha."""
    if len(words) == 1 and (code := re.fullmatch("#?([0-9a-fA-F]{6})([fF]{2})?", words[0])):
        values = list(bytes.fromhex(code[1]))
    elif len(words) in (3, 4) and all(re.fullmatch("[0-9]{1,3}", word) for word in words):
        values = [int(word) for word in words]
    else:
        return None
    return (values[0], values[1], values[2]) if max(values) < 256 else None


class _Split(NamedTuple):
    """A line without a header: its colour, and the cells before and after that."""

    before: list[str]
    colour: Colour | None
    after: list[str]


def _colour_row(line: Line, *, has_alpha: bool = False) -> _Split | None:
    if cvat := CVAT_LINE.fullmatch(line.text):
        return _Split([cvat[1]], _colour_of(cvat.groups()[1:]) if cvat[2] else None, [])
    cells = [re.sub(r"(?<=\d),(?=\d)|\brgba?(?=\()", " ", cell) for cell in line.filled]
    words = [(index, word) for index, cell in enumerate(cells) for word in cell.split()]
    tokens = [word.strip("()[]:,") for _, word in words]
    spans = [(at, at + 1) for at, token in enumerate(tokens) if HEX_COLOUR.fullmatch(token)]
    size = 3 + has_alpha
    spans += [(at, at + size) for at in reversed(range(len(tokens) - size + 1))]
    spans = [(start, end) for start, end in spans if _colour_of(tokens[start:end])]
    # A name may end in a number or start with one, so a colour with a cell to itself comes first.
    spans.sort(key=lambda span: words[span[0] : span[1]] != _cell_of(words, span[0]))
    if not spans or spans[0] == (0, len(tokens)):
        return None
    start, end = spans[0]
    return _Split(_cells(words[:start]), _colour_of(tokens[start:end]), _cells(words[end:]))


def _cell_of(words: Sequence[tuple[int, str]], position: int) -> list[tuple[int, str]]:
    return [word for word in words if word[0] == words[position][0]]


def _cells(words: Sequence[tuple[int, str]]) -> list[str]:
    cells = (" ".join(w for i, w in words if i == index) for index in dict(words))
    return list(filter(None, (re.sub(r"\s+# .*|\s*[:=]$", "", cell) for cell in cells)))


def _colour_rows(lines: Sequence[Line], path: Path) -> list[Row]:
    lines = [line for line in lines if not re.match(r"#(?![0-9a-fA-F]{6}\b)", line.text)]
    first = next((index for index, line in enumerate(lines) if _colour_row(line)), len(lines))
    head = ["".join(w[0] for w in re.findall(r"\w+", one.text)).lower() for one in lines[:first]]
    if first > 1 and len(lines[first - 1].text.replace(",", " ").split()) < 2:
        raise _bad(lines[first - 1], path, "a class name and a colour")
    is_bgr = any("bgr" in word for word in (*head, *(_key(one.text) for one in lines[:first])))
    body = lines[first:]
    opaque = re.compile(r"(?:\b\d{1,3}\W+){3}255\b(?!\W+\d)")
    has_alpha = len(body) > 1 and all(opaque.search(" ".join(line.filled)) for line in body)
    splits = []
    for line in body:
        if not (split := _colour_row(line, has_alpha=has_alpha)):
            raise _bad(line, path, "a class name and a colour")
        splits.append(split)
    # Where the name comes first, what follows the colour is a note.
    cells = [
        s.before if not all(map(NUMBER.fullmatch, s.before)) else s.before + s.after for s in splits
    ]
    rows = _with_values(cells, path) or [Row(name) for name in _names_in(cells, path)]
    return [
        row._replace(colour=split.colour and (split.colour[::-1] if is_bgr else split.colour))
        for row, split in zip(rows, splits, strict=True)
    ]


def _numbered_rows(lines: Sequence[Line], path: Path) -> list[Row]:
    """Rows of a value and a name in either order, below a header in any words or none."""
    first = next((i for i, line in enumerate(lines) if re.search("[0-9]", line.text)), len(lines))
    table = [line.filled for line in lines[first:]]
    is_table = first > 0 and len(lines[first - 1].filled) > 1
    rows = _with_values(table, path)
    # What stands above them may be a class that lacks its number, unless they count from 0.
    if rows and (first == 0 or is_table or rows[0].value == 0):
        return rows
    has_value = [len(cells) > 1 and any(map(NUMBER.fullmatch, cells)) for cells in table]
    if any(has_value) and not all(has_value):
        raise _bad(lines[first + has_value.index(False)], path, "a mask value and a class name")
    return []


def _with_values(table: Sequence[list[str]], path: Path) -> list[Row]:
    """The table's classes with their mask values, or nothing unless every row has a number."""
    places = [next((i for i, c in enumerate(row) if NUMBER.fullmatch(c)), None) for row in table]
    if table and None not in places and all(len(row) > 1 for row in table):
        pairs = [(row, at) for row, at in zip(table, places, strict=True) if at is not None]
        names = _names_in([row[:at] or row[1:] for row, at in pairs], path)
        return [Row(name, int(row[at])) for name, (row, at) in zip(names, pairs, strict=True)]
    for pattern in (NUMBER_FIRST, NUMBER_LAST):
        found = [match for row in table if (match := pattern.fullmatch(", ".join(row)))]
        rows = [Row(match["name"], int(match["value"])) for match in found]
        if len(rows) < len(table) or len({row.value for row in rows}) < len(table):
            continue
        # The numbers of "class 1" and "class 2", or of "route 66", belong to the names.
        distinct = len({row.name for row in rows}) == len(rows)
        from_zero = any(row.value == 0 for row in rows)
        marked = all(re.search(r"[:=]\s*-?[0-9]+$", match[0]) for match in found)
        if distinct or from_zero if pattern is NUMBER_FIRST else marked or (distinct and from_zero):
            return rows
    return []


def _names_in(table: Sequence[list[str]], path: Path) -> list[str]:
    """Each row's first cell, unless the next column would do for names as well."""
    firsts, seconds = ([row[index] for row in table if row[index:]] for index in (0, 1))
    seconds = [cell for cell in seconds if not NUMBER.fullmatch(cell)]
    rival = len(set(seconds)) == len(table) or len(set(seconds)) > len(set(firsts))
    if rival and not any(is_background(name) or is_void(name) for name in firsts):
        raise SegrowError(
            f"{path} has several columns of text, such as '{firsts[0]}' and '{seconds[0]}'. "
            "Add a header line in which that of the classes is called 'name'."
        )
    return firsts


def _listed_rows(lines: Sequence[Line], path: Path) -> list[Row]:
    """The classes of a file that has one name a line."""
    if len(lines) > 1 and _is_list_header(lines, path):
        lines = lines[1:]
    if blank := next((line for line in lines if not line.text), None):
        raise SegrowError(
            f"{path}: line {blank.number} is blank, so the mask values of the classes "
            "below it are unclear. Remove it, or name a class there."
        )
    if len(lines) == 1 and len(lines[0].filled) > 1:
        raise SegrowError(f"{path} has all its classes on one line. Write one name a line.")
    if lines[1:] and _with_values([line.filled for line in lines[1:]], path):
        raise SegrowError(
            f"{path} has numbered lines, but line {lines[0].number} has no number. Give every "
            f"line its mask value, as in '0 = {lines[0].text}'."
        )
    # "person, individual" is one name, but a spreadsheet gives every row all its columns.
    padded = len({len(line.cells) for line in lines}) == 1 and not all(
        ", " in x.text for x in lines
    )
    if padded or any("\t" in line.text for line in lines):
        return [Row(name) for name in _names_in([x.filled or [x.text] for x in lines], path)]
    return [Row(line.text) for line in lines]


def _is_list_header(lines: Sequence[Line], path: Path) -> bool:
    key, second = _key(lines[0].text), lines[1].text
    if lines[0].text == "__ignore__":  # LabelMe's list starts at -1.
        return is_background(second)
    if not NAME_HEADER.fullmatch(key):
        return False
    is_first = is_background(second) or is_void(second) or path.suffix.lower() != ".txt"
    if key in ("name", "category") and not is_first:
        raise SegrowError(
            f"{path}: '{lines[0].text}' on line {lines[0].number} may be a header or a class. "
            f"Remove it, or give every line its mask value, as in '0 = {lines[0].text}'."
        )
    return is_first or key not in ("label", "title")
