"""What a report is about: models, and the methods of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from segrow.models.folder import MANIFEST, ModelState, load_state
from segrow.models.segmenter import Predictor
from segrow.utils.errors import SegrowError
from segrow.utils.files import existing, read_json

RESULTS = "results.json"
Models = tuple[Predictor | None, ModelState]
"""The models from before and after a step."""


@dataclass(frozen=True)
class Subject:
    name: str
    steps: Sequence[dict[str, Any]]
    """Each step's results as a run has them. One that was not scored has no `classes`."""
    models: Callable[[], Models] | None
    """Opens the subject's models, so that only one subject's are held at a time."""
    review: dict[str, Any] | None = None

    @classmethod
    def of_model(cls, name: str, state: ModelState, before: Predictor | None) -> "Subject":
        steps = [
            {"added": step.classes, "seconds": step.seconds, "memory_bytes": step.memory_bytes}
            | (step.scores or {})
            for step in state.steps
        ]
        review = state.steps[-1].review
        return cls(
            name,
            steps,
            lambda: (before or state.segmenter.host, state),
            review.model_dump() if review else None,
        )


def run_subjects(run: Path) -> list[Subject]:
    """A subject for each method of a run. With several seeds, the models are the first run's."""
    results = read_json(run / RESULTS)
    try:
        home = run / Path(results.get("runs", [""])[0]).name
        return [
            Subject(name, steps, _models_in(home / Path(name).name, len(steps)))
            for name, method in results["methods"].items()
            for steps in [[*method["steps"]]]
        ]
    except (AttributeError, KeyError, TypeError, IndexError):
        raise SegrowError(f"{run / RESULTS} does not hold a run's results.") from None


def subjects_in(paths: Sequence[Path]) -> list[Subject]:
    """A model is compared with the one before it in `paths`, if it grew from that."""
    subjects: list[Subject] = []
    last: ModelState | None = None
    for path in map(existing, paths):
        if (path / RESULTS).exists():
            prefix = f"{path.resolve().name}: " * (len(paths) > 1)
            subjects += [Subject(prefix + s.name, s.steps, s.models) for s in run_subjects(path)]
            continue
        state = load_state(path)
        grew = (
            last
            and len(last.steps) < len(state.steps)
            and state.steps[: len(last.steps)] == last.steps
        )
        before = last.segmenter if last and grew else None
        subjects.append(Subject.of_model(path.resolve().name, state, before))
        last = state
    return subjects


def _models_in(folder: Path, count: int) -> Callable[[], Models] | None:
    first, last = (folder / f"step-{number}" for number in (1, count))
    return (
        partial(_load, first, last) if all((f / MANIFEST).exists() for f in (first, last)) else None
    )


def _load(first: Path, last: Path) -> Models:
    return None if first == last else load_state(first).segmenter, load_state(last)
