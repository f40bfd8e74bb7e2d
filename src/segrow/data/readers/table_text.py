"""The cells of a small table, as people type it and as spreadsheets save it."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from segrow.utils.errors import SegrowError
from segrow.utils.files import read_text

MOST_BYTES = 2**20
LONGEST_LINE = 1000
DELIMITERS = "\t;|,"
COMMENT = re.compile(r"""["']?(#+(\s|$|[,;]+$)|sep=.?["']?$)""")
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a")) | {0xA0: " "}
"""What pasting and joining files leave behind."""


class Line(NamedTuple):
    number: int
    text: str
    """The line without the separators and quotes that a spreadsheet puts around a single cell."""
    cells: list[str]
    """The line's cells, with the empty ones, so that columns line up."""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def read_lines(path: Path) -> list[Line]:
    """A file's lines, without comments and without blank lines at the end."""
    texts = read_text(path, MOST_BYTES).translate(INVISIBLE).splitlines()
    if any(len(text) > LONGEST_LINE for text in texts):
        raise SegrowError(f"{path} has a line longer than the limit, {LONGEST_LINE} characters.")
    kept = [(n, t.strip(" ")) for n, t in enumerate(texts, 1) if not COMMENT.match(t.strip())]
    unquoted = [re.sub('"[^"]*"', "", text) for _, text in kept]
    delimiter = max(DELIMITERS, key=lambda mark: sum(mark in text for text in unquoted))
    reader = csv.reader((f"{t}\n" for _, t in kept), delimiter=delimiter, skipinitialspace=True)
    lines, start = [], 0
    try:
        for cells in reader:  # A quoted note may run over several lines.
            number, text = kept[start]
            lines.append(Line(number, _bare(text), [_tidy(cell) for cell in cells]))
            start = reader.line_num
    except csv.Error as error:
        raise SegrowError(f"{path}, line {kept[start][0]} cannot be read: {error}.") from None
    while lines and not lines[-1].text:
        lines.pop()
    return lines


def _bare(text: str) -> str:
    text = text.strip(",;\t ")
    quoted = re.fullmatch('"((?:[^"]|"")*)"', text)
    return quoted[1].replace('""', '"').strip() if quoted else text


def _tidy(cell: str) -> str:
    """A table that went through floats has 128.0 for 128, and one typed as text has '128."""
    number = re.fullmatch(r"""(?:'|=")?([0-9]+)(?:[.,]0+)?"?""", cell.strip())
    return number[1] if number else cell.strip()
