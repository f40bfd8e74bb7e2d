"""The report: one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from segrow.data.images import Colour
from segrow.inference.pictures import as_jpeg
from segrow.metrics.tables import figure
from segrow.report import charts
from segrow.report.results import caption, results_tables
from segrow.report.review import METRICS, advice, cost, headline, review_key, review_table
from segrow.utils.errors import listed

PICTURE_SIDE = 360
JOINT = "joint"
DARKEST_LOSS = 30
MARKER = '<meta name="generator" content="segrow">'


class Confusion(NamedTuple):
    loser: str
    winner: str
    percent: float


class View(NamedTuple):
    name: str
    percent: float
    """The share of the image that went wrong or, with no model from before, that is wrong."""
    pictures: Mapping[str, Image.Image]
    was_trained_on: bool


class Changes(NamedTuple):
    images: int
    has_before: bool
    confusions: Sequence[Confusion]
    views: Sequence[View]


class Gallery(NamedTuple):
    title: str
    words: str
    pictures: Sequence[tuple[str, Image.Image]]


@dataclass(frozen=True)
class Section:
    """The report's part on one model, or on one method of a run."""

    name: str
    steps: Sequence[Mapping[str, Any]]
    review: Mapping[str, Any] | None = None
    colours: Mapping[str, Colour] = field(default_factory=dict)
    changes: Changes | None = None
    galleries: Sequence[Gallery] = ()
    memory: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_joint(self) -> bool:
        return self.name.rpartition(": ")[2].partition("@")[0] == JOINT

    def answer(self) -> str:
        """What was learned, and what it cost the old classes."""
        first, last = self.steps[0], self.steps[-1]
        if self.review:
            return headline(self.review)
        if "classes" not in last:
            return f"It learned {listed(last['added'])}, from data with no split to score on."
        metric = METRICS[last["metric"]]
        if len(self.steps) == 1 or "classes" not in first:
            return f"It scores {figure(last['all'])} {metric} over {len(last['classes'])} classes."
        if domains := first.get("domains"):
            scores = (
                f"{name} went from {figure(own['all'])} to {figure(last['domains'][name]['all'])}"
                for name, own in domains.items()
            )
            return f"In {metric} from its first step to its last, {listed(list(scores))}."
        new = [name for name in last["classes"] if name not in first["classes"]]
        return f"It learned {listed(new)} to {figure(last['new'])} {metric}. " + cost(
            first["classes"], last["classes"]
        )

    def heat(self) -> Iterator[tuple[str, list[tuple[str, float]]]]:
        """Each class's score by step, and from 0 to 1 how far that is below its best so far."""
        by_step = [step.get("classes", {}) for step in self.steps]
        for name in dict.fromkeys(name for scores in by_step for name in scores):
            best, cells = 0, []
            for score in (scores.get(name) for scores in by_step):
                best = max(best, score or 0)
                loss = 0 if score is None else min(1, (best - score) / DARKEST_LOSS)
                cells.append(("" if score is None else f"{score:.0f}", round(loss, 2)))
            yield name, cells


def render(
    sections: Sequence[Section], results: Mapping[str, Any] | None, title: str, opening: str
) -> str:
    templates = Environment(
        loader=PackageLoader("segrow.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {
        "uri": _data_uri,
        "review_table": review_table,
        "review_key": review_key,
        "advice": advice,
    }
    return templates.get_template("page.html").render(
        marker=MARKER,
        title=title or (results["recipe"] if results else ", ".join(s.name for s in sections)),
        opening=opening,
        sections=sections,
        tables=results_tables(results) if results else [],
        caption=results and caption(results),
        charts=[*_charts(sections)],
        frame=charts,
    )


def _charts(sections: Sequence[Section]) -> Iterator[charts.Chart]:
    # A model's own steps are scored on different data, so only whole ones are charted.
    scored = {
        k: s
        for k, s in enumerate(sections)
        if all(step.get("all") is not None for step in s.steps) and not s.review
    }
    if (most := max((len(section.steps) for section in scored.values()), default=0)) > 1:
        steps = {
            k: [*enumerate([*s.steps] * (most if s.is_joint else 1), 1)] for k, s in scored.items()
        }
        lines = {k: [(number, step["all"]) for number, step in own] for k, own in steps.items()}
        yield charts.chart("Score on the classes learned so far", "step", lines, whole=True)
        for name in dict.fromkeys(
            d for s in scored.values() for d in s.steps[0].get("domains", ())
        ):
            lines = {
                k: [(number, step["domains"][name]["all"] or 0) for number, step in own]
                for k, own in steps.items()
                if all(name in step.get("domains", ()) for _, step in own)
            }
            if lines:
                yield charts.chart(f"Score in the domain {name}", "step", lines, whole=True)
    if len(scored) > 1:
        last = {k: section.steps[-1] for k, section in scored.items()}
        memory = {k: [(step["memory_bytes"] / 1e6, step["all"])] for k, step in last.items()}
        yield charts.chart("Final score against memory", "MB", memory)
        seconds = {
            k: sum(step["seconds"] for step in section.steps) for k, section in scored.items()
        }
        yield charts.chart(
            "Final score against time", "seconds", {k: [(seconds[k], last[k]["all"])] for k in last}
        )


def _data_uri(picture: Image.Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(picture)).decode()}"
