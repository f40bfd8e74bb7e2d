"""The step that `train` and `learn` take: checked beforehand, and reviewed afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND, find_classes
from segrow.data.scan import scan_checked
from segrow.data.summaries import ImageSummary
from segrow.inference.host import Host
from segrow.methods.base import Component
from segrow.metrics.splits import check_shared_classes
from segrow.models.folder import MOST_PHOTOS_RECORDED, PHOTO_DIGITS, ModelState
from segrow.models.segmenter import Predictor
from segrow.training.checkpoint import Checkpoint
from segrow.training.config import StepConfig
from segrow.training.review import Trial, review_step
from segrow.training.scoring import score_model, score_pixels
from segrow.training.step import find_solver, run_step
from segrow.training.trials import left_out
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import digest
from segrow.utils.progress import log, track
from segrow.utils.workspace import Workspace, beside

FEWEST_IMAGES_FOR_A_TRIAL = 4
MOST_TRAINING_IMAGES = 32


@dataclass(frozen=True)
class Trainer:
    data: Dataset
    classes: Sequence[str]
    summaries: Sequence[ImageSummary]
    config: StepConfig
    host: Host | None = None
    workspace: Workspace | None = None
    is_reviewed: bool = True

    @classmethod
    def plan(
        cls,
        data: Dataset,
        asked: Sequence[str] | None,
        config: StepConfig,
        others: Sequence[Dataset],
        *,
        first: bool,
        host: Host | None = None,
    ) -> "Trainer":
        """Check every image, those of `others` too, and settle which classes there are to learn."""
        wanted = data.classes
        if asked is not None:
            wanted = find_classes(asked, [*data.classes, BACKGROUND], data.name)
        if host:
            wanted, data = _beyond(host, wanted, asked is not None), data.with_background()
        if BACKGROUND in wanted:
            wanted.remove(BACKGROUND)
            data = data.with_background()

        summaries = scan_checked(data, *others, classes=wanted)
        shown = frozenset[str]().union(*(entry.classes for entry in summaries))
        classes = [name for name in wanted if name in shown]
        if absent := [name for name in wanted if name not in shown]:
            if asked is not None or not classes:
                raise SegrowError(f"No pixel in {data.name} is labelled {listed(absent)}.")
            log.warning("Not learned, since no pixel has their label: %s.", listed(absent))
        if not classes:
            raise SegrowError(f"There is no class to learn from {data.name}.")
        semantic = config.training.task == "semantic"
        if first and semantic and len(classes) == 1 and not data.has_background:
            raise SegrowError(
                f"A model of {classes[0]} alone would predict it everywhere. "
                f"Ask for a background too: --classes background,{classes[0]}"
            )
        return cls(
            data, classes, summaries, config.sized_for([entry.size for entry in summaries]), host
        )

    def teach(
        self, previous: ModelState | None, held_out: Dataset | None, check: Dataset | None
    ) -> ModelState:
        """Train the step, then score it on its `held_out` split and on old data to `check`."""
        old: Predictor | None = previous.segmenter if previous else self.host
        if old and check is not None:
            check_shared_classes(check, old.predicted_classes)
        components = self.config.components()
        photos = (entry.photo[:PHOTO_DIGITS] for entry in self.summaries[:MOST_PHOTOS_RECORDED])
        state = self._run(previous, self.data, "step", components).noting(photos=" ".join(photos))
        if held_out:
            state = state.noting(scores=score_model(state, held_out).as_json())
        if not (old and self.is_reviewed):
            return state
        trials, source = [Trial(state, held_out)] if held_out else [], "held-out"
        if not trials:
            trials, source = [*self._trials(previous, state, components)], "trial"
        if not trials:
            trials, source = [Trial(state, self.data.spread(MOST_TRAINING_IMAGES))], "training"
        # A set that labels only the new classes has them against a background of all else.
        trials = [Trial(one, data.only(self.classes).with_background()) for one, data in trials]
        review = review_step(previous, old, state, trials, source)
        if check is not None:
            before = score_model(previous, check) if previous else score_pixels(old, check)
            review.before, review.after = before.as_json(), score_model(state, check).as_json()
        return state.noting(review=review)

    def _run(
        self,
        previous: ModelState | None,
        data: Dataset,
        name: str,
        components: Sequence[Component] | None = None,
    ) -> ModelState:
        options: Any = {"remember": name == "step", "checkpoint": self._checkpoint(name, previous)}
        state = run_step(
            previous, data, self.classes, self.config, components=components, **options
        )
        return replace(state, segmenter=replace(state.segmenter, host=self.host))

    def _trials(
        self, previous: ModelState | None, state: ModelState, components: Sequence[Component]
    ) -> Iterator[Trial]:
        """The step again, without some images. Only a method with a solver can afford several."""
        training, shown = self.config.training, [entry.classes for entry in self.summaries]
        solver = find_solver(components, previous, self.classes, training.domain)
        assert training.iterations
        if not solver and len(shown) < FEWEST_IMAGES_FOR_A_TRIAL:
            return
        folds = left_out(shown, training.trial_share, once=not solver)
        for aside in track(folds, len(folds), "Leaving photos out") if solver else folds:
            if solver:
                tried = replace(state, segmenter=solver.solve(training.iterations, aside))
            else:
                log.info("A trial run without %d of the images, to score on those.", len(aside))
                rest = self.data.subset(i for i in range(len(self.data)) if i not in aside)
                tried = self._run(previous, rest, "trial")
            yield Trial(tried, self.data.subset(aside))

    def _checkpoint(self, name: str, previous: ModelState | None) -> Checkpoint | None:
        if not self.workspace:
            return None
        config, images = self.config, [entry.digest for entry in self.summaries]
        settings = [config.model, config.network.model_dump(), config.method_name, config.as_json()]
        inputs = [previous and previous.digest(), images, self.classes, self.data.has_background]
        number = len(previous.steps) + 1 if previous else 1
        folder = beside(self.workspace.out, "logs")
        logs = folder / f"step-{number}.csv" if folder and name == "step" else None
        return Checkpoint(self.workspace, name, digest([inputs, settings]), logs)


def _beyond(host: Host, wanted: Sequence[str], were_asked: bool) -> list[str]:
    """The classes that the host lacks. It is frozen, so its own cannot be improved."""
    known = [name for name in wanted if name in host.outputs and name != BACKGROUND]
    if known and (were_asked or len(known) == len(wanted)):
        raise SegrowError(f"The adopted model is frozen, and already has {listed(known)}.")
    if known:
        log.info("Left to the adopted model, which has them: %s.", listed(known))
    return [name for name in wanted if name not in known]
