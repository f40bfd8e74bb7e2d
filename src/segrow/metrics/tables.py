"""Tables of scores, as text that also reads as Markdown, as CSV and as HTML."""

import csv
import html
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

Table = Sequence[Sequence[str]]
"""A table's cells: a header, then rows."""


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def scores_table(scores: Mapping[str, Any]) -> Table:
    """The table of one evaluation, which is given in the form of `eval --json`."""
    groups = ("base", "new", "all") if scores["new"] is not None else ("all",)
    if scores["metric"] == "miou":
        named = {**scores["classes"], **{f"mean ({group})": scores[group] for group in groups}}
        return [("class", "IoU"), *((name, figure(score)) for name, score in named.items())]
    rows = {
        **scores["per_class"],
        **{f"mean ({kind})": scores[kind] for kind in ("things", "stuff")},
        **{f"mean ({group})": {"pq": scores[group]} for group in groups},
        "mean (all)": {**scores, "pq": scores["all"]},
    }
    return [
        ("class", "PQ", "SQ", "RQ"),
        *((name, *(figure(row.get(m)) for m in ("pq", "sq", "rq"))) for name, row in rows.items()),
    ]


def as_text(table: Table) -> str:
    """The first column is aligned left and the figures right."""
    widths = [max(3, *map(cell_len, column)) for column in zip(*table, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *figures in (table[0], rule, *table[1:]):
        cells = [name + " " * (widths[0] - cell_len(name))]
        cells += [
            " " * (w - cell_len(cell)) + cell for w, cell in zip(widths[1:], figures, strict=True)
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def as_plain_cell(text: str) -> str:
    """`text` such that a spreadsheet does not take it for a formula."""
    return re.sub(r"^(?=[=+@\t\r]|-.)", "'", text)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """With the mark by which spreadsheets know UTF-8."""
    sheet = io.StringIO()
    csv.writer(sheet).writerows([as_plain_cell(str(cell)) for cell in row] for row in rows)
    return "\ufeff" + sheet.getvalue()


def as_html(table: Table) -> str:
    rows = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for index, row in enumerate(table)
        for tag in ["td" if index else "th"]
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
