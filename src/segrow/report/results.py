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
    spans = (f"1-{first}", f"{first + 1}-{first + sum(later)}" if sum(later) else "new")
    rows: list[tuple[str, ...]] = [("method", *spans, *GROUPS[2:], "memory kB", "seconds")]
    for name, method in results["methods"].items():
        last, spread = method["steps"][-1] | {"avg": method["avg"]}, method.get("spread", {})
        scores = (_with_spread(last[group], spread.get(group)) for group in GROUPS)
        seconds = sum(step["seconds"] for step in method["steps"])
        rows.append((name, *scores, f"{last['memory_bytes'] / 1000:.0f}", f"{seconds:.0f}"))
    for row in csv.DictReader(PUBLISHED.read_text(encoding="utf-8").splitlines()):
        if (row["recipe"], row["task"]) == (results["recipe"], results["task"]):
            rows.append(
                (f"{row['method']} (published)", *(row[g] or "-" for g in GROUPS), "-", "-")
            )
    return rows


def domain_table(results: Mapping[str, Any]) -> Table:
    """Each domain's score after each step of each method. It is empty if the run has no domains."""
    domains, rows = [*results["scenario"].get("domains", ())], list[tuple[str, ...]]()
    for name, method in results["methods"].items() if domains else ():
        for number, step in enumerate(method["steps"], 1):
            is_last = number == len(method["steps"])
            spread = method.get("spread", {}).get("domains", {}) if is_last else {}
            scores = (_with_spread(step["domains"][d]["all"], spread.get(d)) for d in domains)
            rows.append((name, str(number), " and ".join(step["trained_on"]), *scores))
    return [("method", "step", "trained on", *domains), *rows] if rows else []


def results_tables(results: Mapping[str, Any]) -> list[Table]:
    """The table of methods and, if the run has domains, theirs."""
    return [table for table in (results_table(results), domain_table(results)) if table]


def _with_spread(score: float | None, spread: float | None) -> str:
    return figure(score) + ("" if spread is None else f" ± {spread:.1f}")


def caption(results: Mapping[str, Any]) -> str:
    runs, slice_of = len(results.get("runs", [None])), results["holdout"]
    return " ".join(
        [
            f"{results['recipe']}, {results['scenario']['protocol']} protocol:",
            "PQ" if results["task"] == "panoptic" else "mIoU",
            f"on one in {slice_of} training images." if slice_of else "on the held-out split.",
            f"Mean and standard deviation of {runs} runs." if runs > 1 else "One run.",
            *["Scores are means over the domains so far."] * ("domains" in results["scenario"]),
            f"Future classes are {results['future_classes']}.",
            f"Background is {results['background']}.",
        ]
    )


def exported(results: Mapping[str, Any]) -> dict[str, str]:
    """The results table in each exported format, by its file suffix."""
    table, words = results_table(results), caption(results)
    # A spreadsheet would read "1-7" as a date.
    header = ("method", *GROUPS, *table[0][5:])
    plain = (as_text([[*map(_markdown, row)] for row in one]) for one in results_tables(results))
    head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in table)
    latex = [
        r"\begin{table}",
        rf"\caption{{{_latex(words)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *(r"\hline", head, r"\hline", *body, r"\hline"),
        *(r"\end{tabular}", r"\end{table}", ""),
    ]
    markdown = "\n\n".join([*plain, _markdown(words)]) + "\n"
    return {".md": markdown, ".csv": as_csv([header, *table[1:]]), ".tex": "\n".join(latex)}


def _markdown(text: str) -> str:
    return re.sub(r"[\\|<*_`\[]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(
        rf"\{LATEX_WORDS[c]}{{}}" if c in LATEX_WORDS else "\\" * (c in "&%$#_{}") + c for c in text
    )
