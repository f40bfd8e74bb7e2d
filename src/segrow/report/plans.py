"""What `bench --dry-run` found, as text."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from segrow.metrics.tables import as_text
from segrow.utils.errors import counted


def plan_text(plan: Mapping[str, Any]) -> str:
    parts = [_method_text(name, method) for name, method in plan["methods"].items()]
    total = (
        f"{plan['recipe']}, {counted(plan['runs'], 'run')}: roughly "
        f"{_duration(plan['estimated_seconds'])}, going by a few iterations on this machine."
    )
    return "\n\n".join([*parts, total])


def _method_text(name: str, method: Mapping[str, Any]) -> str:
    steps = method["steps"]
    rows = [
        (
            " ".join([str(number), *step["trained_on"]]),
            *(str(count) for count in (len(step["classes"]), step["images"], step["iterations"])),
            _duration(step["estimated_seconds"]) if step["estimated_seconds"] else "shared",
        )
        for number, step in enumerate(steps, 1)
    ]
    sections = {"network": method["network"]}
    sections |= dict(zip(("first", "later"), (step["settings"] for step in steps), strict=False))
    return "\n".join(
        [
            f"{name} on {method['model']}, with: {', '.join(method['parts']) or 'no component'}",
            as_text([("step", "classes", "images", "iterations", "time"), *rows]),
            *(
                textwrap.fill(f"{key}: {' '.join(_assignments(own))}", 100, subsequent_indent="  ")
                for key, own in sections.items()
            ),
        ]
    )


def _assignments(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            yield f"{prefix}{key}={text}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
