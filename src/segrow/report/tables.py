"""What `inspect` found, as text."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from segrow.data.names import BACKGROUND
from segrow.metrics.tables import as_text
from segrow.utils.errors import counted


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
    first = dict.fromkeys(found["host_outputs"] or [BACKGROUND] * found["background"])
    names = [*first, *(entry["name"] for entry in found["classes"])]
    return (
        f"A {found['task']} {found['architecture']} model, in format {found['format_version']}.\n"
        f"It predicts: {', '.join(names)}.\n"
        f"It holds {'' if found['holds_pixels'] else 'no '}pixels of training images.\n\n"
        + as_text(rows)
    )


def catalogue_text(found: Mapping[str, Any]) -> str:
    alike: dict[str, list[str]] = {}
    for name, model in found["models"].items():
        methods = (
            f"{one} (default)" if one == model["default"] else one for one in model["methods"]
        )
        text = f"{_indented('Tasks', model['tasks'])}\n{_indented('Methods', methods)}"
        alike.setdefault(text, []).append(name)
    parts = [f"Models: {', '.join(names)}\n{text}" for text, names in alike.items()]
    return "\n\n".join([*parts, _indented("Recipes", found["recipes"]).lstrip()])


def _indented(heading: str, names: Iterable[str]) -> str:
    return textwrap.fill(
        f"  {heading}: {', '.join(names)}", 100, subsequent_indent="    ", break_on_hyphens=False
    )
