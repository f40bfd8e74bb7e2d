"""Per-class scores and their continual summaries."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from segrow.metrics.tables import as_html, as_text, scores_table


@dataclass(frozen=True)
class Scores:
    """Scores in percent. A class or a group with nothing to score has None."""

    metric: str
    classes: dict[str, float | None]
    base_classes: frozenset[str] | None = None
    """The classes of step 1, if known."""
    details: dict[str, Any] = field(default_factory=dict)
    """The parts of PQ: SQ and RQ, and all three for things, for stuff and for each class."""

    @property
    def all(self) -> float | None:
        return mean(self.classes.values())

    @property
    def base(self) -> float | None:
        return self._mean_of(base=True)

    @property
    def new(self) -> float | None:
        return self._mean_of(base=False)

    def as_json(self) -> dict[str, Any]:
        groups = {"all": self.all, "base": self.base, "new": self.new}
        return {"metric": self.metric, **groups, "classes": self.classes, **self.details}

    def __str__(self) -> str:
        return as_text(scores_table(self.as_json()))

    def _repr_html_(self) -> str:
        return as_html(scores_table(self.as_json()))

    def _mean_of(self, *, base: bool) -> float | None:
        if self.base_classes is None:
            return None
        return mean(s for name, s in self.classes.items() if (name in self.base_classes) == base)


def mean(scores: Iterable[float | None]) -> float | None:
    """The unweighted mean of the scores that exist."""
    present = [score for score in scores if score is not None]
    return fmean(present) if present else None
