"""The Python API: train, learn, predict, evaluate, save and load."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from segrow.api.predicting import Predicting
from segrow.data.loading import (
    Data,
    Renames,
    open_data,
    open_for_scoring,
    open_for_showing,
    open_held_out,
)
from segrow.data.name_lists import split_classes
from segrow.data.readers.places import TRAINING_SPLITS
from segrow.inference.host import Host
from segrow.inference.pipeline import Pipeline
from segrow.methods import continued_method
from segrow.metrics.tables import as_html
from segrow.models.feature_cache import cached_features
from segrow.models.folder import (
    ModelState,
    Review,
    StepRecord,
    check_replaceable,
    load_state,
    save_state,
)
from segrow.models.segmenter import Predictor
from segrow.report.review import review_table
from segrow.report.subjects import Subject
from segrow.report.writing import write_page
from segrow.training.allocator import keeping_freed_memory
from segrow.training.config import StepConfig
from segrow.training.editing import edited
from segrow.training.launch import launched_processes
from segrow.training.takeover import refuse_takeover
from segrow.training.trainer import Trainer
from segrow.utils.distributed import is_follower
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import PathLike
from segrow.utils.hub import found_or_fetched
from segrow.utils.settings import merge
from segrow.utils.workspace import Workspace, check_outside, claimed
from segrow.utils.workspace.checksums import check_file, write_file

Classes = str | Sequence[str] | None


class Model(Predicting):
    """A trained segmenter with its classes and its memory. No method changes it."""

    def __init__(
        self, state: ModelState, before: Predictor | None = None, folders: Iterable[Path] = ()
    ) -> None:
        """Wrap a state. `folders` are those that the model was loaded from or saved to."""
        self._state, self._before = state, before
        self._folders = [folder.resolve() for folder in folders]

    @property
    def steps(self) -> list[StepRecord]:
        """Each step's method, classes, settings, cost and held-out scores."""
        return list(self._state.steps)

    @property
    def review(self) -> Review | None:
        """How well the last `learn` learned its classes, and how far the old ones moved."""
        return self._state.steps[-1].review

    @property
    def holds_pixels(self) -> bool:
        """Whether its memory holds pixels of training images."""
        return self._state.holds_pixels

    def learn(
        self,
        data: Data,
        *,
        classes: Classes = None,
        map: Renames = None,
        split: str | None = None,
        check: Data | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> "Model":
        """A new model that also knows the classes that `data` labels. See `train` for the rest.

        `check` is labelled data of the old classes, on which both models are only scored.
        """
        check_outside(out, self._folders)
        config = later_config(self._state, settings)
        return teach(self._state, data, config, classes, map, split, check, out, overwrite)

    def edit(self, *, rename: Renames = None, drop: Classes = None) -> "Model":
        """A new model with classes renamed, and others dropped. Both go by the present names."""
        dropped = split_classes(drop or (), self.classes)
        return Model(edited(self._state, rename or {}, dropped), folders=self._folders)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder. Of processes that trained together, only the first writes."""
        out = Path(path).expanduser()
        if not is_follower():
            with _claimed_for_model(out, overwrite, self._state.segmenter.host):
                save_state(self._state, out)
        self._folders.append(out.resolve())

    def export(
        self,
        path: PathLike,
        *,
        precision: str = "fp32",
        confidence: bool = False,
        overwrite: bool = False,
    ) -> dict[str, float]:
        """Write ONNX. Returns, by image size, the percentage of pixels where PyTorch agrees.

        `precision` is fp32 or int8. With `confidence`, that is a second output beside the mask.
        """
        file = check_file(path, (".onnx",), overwrite=overwrite)
        from segrow.models.onnx.export import exported  # ONNX is an optional extra.

        data, agreements = exported(self._state, precision, confidence=confidence)
        write_file(file, data)
        return agreements

    def report(
        self,
        path: PathLike,
        data: Data | None = None,
        *,
        map: Renames = None,
        split: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write an HTML page. With `data` it shows predictions and, after `learn`, the old ones."""
        file = check_file(path, (".html",), overwrite=overwrite)
        shown = None if data is None else open_for_showing(data, split, map, self.classes)
        subject = Subject.of_model(file.stem.removesuffix("-report"), self._state, self._before)
        write_page(file, [subject], shown)

    def __repr__(self) -> str:
        return f"<segrow.Model {self._state.architecture}: {listed(self.classes)}>"

    def _repr_html_(self) -> str:
        review = [review_table(self.review.model_dump())] if self.review else []
        steps = [
            (str(n), step.method, listed(step.classes)) for n, step in enumerate(self.steps, 1)
        ]
        tables = [[("step", "method", "classes"), *steps], *review]
        return f"<p>{html.escape(repr(self))}</p>{''.join(map(as_html, tables))}"

    def _pipeline(self) -> Pipeline:
        return self._state.pipeline()

    def _digest(self) -> str:
        return self._state.prediction_digest()

    @contextmanager
    def _running(self, *, caches: bool) -> Iterator[None]:
        with keeping_freed_memory(), cached_features() if caches else nullcontext():
            yield


def train(
    data: Data,
    *,
    classes: Classes = None,
    map: Renames = None,
    split: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train a first model on a data set's folder or a sequence of samples.

    `map` renames or merges the data's classes, and `classes` then picks among them. `settings`
    are `model`, `method`, `iterations` and all others, a section as a dictionary. With `out`, the
    model is saved there, and the same call resumes an interrupted one.
    """
    config = StepConfig.resolve(settings, first=True)
    return teach(None, data, config, classes, map, split, None, out, overwrite)


def load(
    path: PathLike,
    *,
    device: str = "auto",
    weights: PathLike | None = None,
    bands: str | Sequence[int] | None = None,
) -> Model:
    """`segrow.load` for callers that go on to learn, edit or export, which a file cannot."""
    folder = found_or_fetched(path)
    if folder.is_file():
        raise SegrowError(f"{folder} is a file, and this needs a model's folder.")
    return Model(load_state(folder, device, weights, bands), folders=[folder])


def later_config(state: ModelState, settings: Mapping[str, Any]) -> StepConfig:
    """The settings of the step that follows `state`."""
    task, network = state.segmenter.task, state.segmenter.network.settings
    fixed = {"model": state.architecture, "task": task, "network": network.model_dump()}
    method = settings.get("method") or continued_method(state.steps[-1].method, network.family)
    config = StepConfig.resolve(merge(fixed, settings, {"method": method}), first=False)
    if (config.model, config.training.task, config.network) != (state.architecture, task, network):
        raise SegrowError(
            "The model, its task and its network settings are fixed by the first step."
        )
    return config


def teach(
    start: ModelState | Host | None,
    data: Data,
    config: StepConfig,
    asked: Classes = None,
    renames: Renames = None,
    split: str | None = None,
    check: Data | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    *,
    review: bool = True,
) -> Model:
    """Take one step from `start`, for `train` and for each `learn`."""
    previous = start if isinstance(start, ModelState) else None
    host = start.segmenter.host if isinstance(start, ModelState) else start
    old = previous.segmenter if previous else host
    known, task = old.predicted_classes if old else (), config.training.task
    claim = nullcontext() if out is None else _claimed_for_model(out, overwrite, host)
    with launched_processes(config.training), cached_features(), claim as workspace:
        dataset = (
            open_data(data, split, TRAINING_SPLITS).for_task(task).renamed(renames or {}, known)
        )
        names = [*known, *dataset.classes]
        config.check_classes(names)
        held_out = open_held_out(data, split, renames, names, task)
        checked = (
            None if check is None else open_for_scoring(check, None, None, names).for_task(task)
        )
        others = [part for part in (held_out, checked) if part is not None]
        wanted = None if asked is None else split_classes(asked, dataset.classes)
        trainer = Trainer.plan(dataset, wanted, config, others, first=not old, host=host)
        if old and asked is None:
            refuse_takeover(old, trainer.data, trainer.classes, trainer.summaries)
        if held_out and trainer.data.has_background and not host:
            held_out = held_out.with_background()
        trainer = replace(trainer, workspace=workspace, is_reviewed=review)
        state = trainer.teach(previous, held_out, checked)
        state = state.numbered(previous, dataset.category_ids, dataset.colours)
        if workspace:
            save_state(state, workspace.out)
    return Model(state, old, [workspace.out] if workspace else [])


def _claimed_for_model(
    out: PathLike, overwrite: bool, host: Host | None
) -> AbstractContextManager[Workspace]:
    folder = Path(out).expanduser()
    check = partial(check_replaceable, folder, with_host=host is not None)
    return claimed(folder, overwrite=overwrite, check=check)
