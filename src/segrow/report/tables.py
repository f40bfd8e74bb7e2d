"""Scores as text tables, which also read as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from segrow.data.names import BACKGROUND
from segrow.errors import counted
from segrow.metrics.scores import mean

Table = Sequence[Sequence[str]]
"""A header, then rows."""


def figure(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def scores_table(scores: Mapping[str, Any]) -> Table:
    """One evaluation, in the form of `eval --json`."""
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


def review_text(review: Mapping[str, Any]) -> str:
    """What `learn` gained and what it cost, as a table and its key."""
    metric, count = "PQ" if review["metric"] == "pq" else "IoU", review["images"]
    images = counted(count, "image")
    source = {
        "held-out": f"on the held-out split ({images})",
        "trial": f"of a trial run, on the {images} that it left out. The saved model saw them all",
        "training": f"on {images} that were trained on, so too high. Add a val split for true ones",
    }[review["source"]]
    columns = {metric: review["learned"], "moved %": review["moved"]}
    key = [
        f"{metric}: scores {source}.",
        "moved %: how much of an old class, outside the new labels, went to another class there.",
    ]
    if review["moved_in_memory"]:
        columns["in memory %"] = review["moved_in_memory"]
        key.append("in memory %: the same on stored features of the old data, not trained on.")
    if review["before"]:
        for when in ("before", "after"):
            scores = review[when]["classes"]
            old = mean(scores.get(name) for name in review["before"]["classes"])
            columns[when] = {**scores, "mean (old)": old}
        key.append(f"before, after: {metric} on the data given to check on.")
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [(name, *(figure(column.get(name)) for column in columns.values())) for name in names]
    return "\n".join([as_text([("class", *columns), *rows]), *key])


def inspection_text(found: Mapping[str, Any]) -> str:
    """What `inspect` found."""
    if "splits" not in found:
        return _model_text(found)
    parts = [f"Format: {found['format']}"]
    for name, split in found["splits"].items():
        rows = [(c, *(f"{n:,}" for n in counts.values())) for c, counts in split["classes"].items()]
        parts.append(
            f"{name}: {counted(split['images'], 'image')}, with {split['unlabelled_pixels']:,} "
            f"pixels unlabelled and {split['ignored_pixels']:,} ignored\n"
            + as_text([("class", "images", "pixels", "segments"), *rows])
        )
    verdict = "do not stop training" if found["usable"] else "to mend before training"
    heading = (
        f"Problems {'that ' * found['usable']}{verdict}:" if found["problems"] else "No problems."
    )
    parts.append("\n  ".join([heading, *found["problems"]]))
    if found["contact_sheet"]:
        parts.append(f"The labels over their photos: {found['contact_sheet']}")
    return "\n\n".join(parts)


def _model_text(found: Mapping[str, Any]) -> str:
    rows: list[Sequence[str]] = [
        ("step", "method", "images", "seconds", "memory kB", "classes added")
    ]
    for number, step in enumerate(found["steps"], 1):
        added = [entry["name"] for entry in found["classes"] if entry["step"] == number]
        cost = (step["images"], step["seconds"], step["memory_bytes"] / 1000)
        rows.append((str(number), step["method"], *(f"{n:.0f}" for n in cost), str(len(added))))
    names = [BACKGROUND] * found["background"] + [entry["name"] for entry in found["classes"]]
    return (
        f"A {found['task']} {found['architecture']} model, in format {found['format_version']}.\n"
        f"It predicts: {', '.join(names)}.\n"
        f"It holds {'' if found['holds_pixels'] else 'no '}pixels of training images.\n\n"
        + as_text(rows)
    )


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
