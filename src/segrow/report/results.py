"""A run's results in the papers' table layout, as Markdown, CSV and LaTeX."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segrow.metrics.tables import Table, as_csv, as_text, figure

GROUPS = ("base", "new", "all", "avg")
PUBLISHED = Path(__file__).with_name("published.csv")
LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "±": "textpm",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def results_table(results: Mapping[str, Any]) -> Table:
    """Each method's last step, then what the paper published for the recipe."""
    first, *later = results["scenario"]["steps"]
    spans = (f"1-{first}", f"{first + 1}-{first + sum(later)}" if later else "new")
    rows: list[tuple[str, ...]] = [("method", *spans, *GROUPS[2:], "memory kB", "seconds")]
    for name, method in results["methods"].items():
        last, spread = method["steps"][-1] | {"avg": method["avg"]}, method.get("spread", {})
        scores = (
            figure(last[group])
            + (f" ± {spread[group]:.1f}" if spread.get(group) is not None else "")
            for group in GROUPS
        )
        seconds = sum(step["seconds"] for step in method["steps"])
        rows.append((name, *scores, f"{last['memory_bytes'] / 1000:.0f}", f"{seconds:.0f}"))
    for row in csv.DictReader(PUBLISHED.read_text(encoding="utf-8").splitlines()):
        if (row["recipe"], row["task"]) == (results["recipe"], results["task"]):
            rows.append(
                (f"{row['method']} (published)", *(row[g] or "-" for g in GROUPS), "-", "-")
            )
    return rows


def caption(results: Mapping[str, Any]) -> str:
    runs, slice_of = len(results.get("runs", [None])), results["holdout"]
    return " ".join(
        [
            f"{results['recipe']}, {results['scenario']['protocol']} protocol:",
            "PQ" if results["task"] == "panoptic" else "mIoU",
            f"on one in {slice_of} training images." if slice_of else "on the held-out split.",
            f"Mean and standard deviation of {runs} runs." if runs > 1 else "One run.",
            f"Future classes are {results['future_classes']}.",
            f"Background is {results['background']}.",
        ]
    )


def exported(results: Mapping[str, Any]) -> dict[str, str]:
    """The results table in each exported format, by its file suffix."""
    table, words = results_table(results), caption(results)
    # A spreadsheet would read "1-7" as a date.
    header = ("method", *GROUPS, *table[0][5:])
    plain = [[_markdown(cell) for cell in row] for row in table]
    head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in table)
    latex = [
        r"\begin{table}",
        rf"\caption{{{_latex(words)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *(r"\hline", head, r"\hline", *body, r"\hline"),
        *(r"\end{tabular}", r"\end{table}", ""),
    ]
    markdown = f"{as_text(plain)}\n\n{_markdown(words)}\n"
    return {".md": markdown, ".csv": as_csv([header, *table[1:]]), ".tex": "\n".join(latex)}


def _markdown(text: str) -> str:
    return re.sub(r"[\\|<*_`\[]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(
        rf"\{LATEX_WORDS[c]}{{}}" if c in LATEX_WORDS else "\\" * (c in "&%$#_{}") + c for c in text
    )
