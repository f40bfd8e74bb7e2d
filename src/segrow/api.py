"""The Python API: train, learn, predict, evaluate, save and load."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from segrow.data.images import Source, read_image
from segrow.data.readers.places import TRAINING_SPLITS
from segrow.data.sample import Task
from segrow.engine.config import StepConfig
from segrow.engine.editing import edited
from segrow.engine.launch import teamwork
from segrow.engine.lesson import Lesson
from segrow.engine.scoring import score_model
from segrow.engine.state import ModelState, Review, StepRecord, load_state, save_state
from segrow.errors import SegrowError, listed
from segrow.files import PathLike, existing
from segrow.metrics.scores import Scores
from segrow.opening import Data, Renames, find_task, open_data, open_for_scoring, open_held_out
from segrow.predictions.prediction import Prediction
from segrow.predictions.writing import name_images, write_predictions
from segrow.settings import merge, split_names
from segrow.team import is_follower
from segrow.workspace import Workspace, claimed

Classes = str | Sequence[str] | None


class Model:
    """A trained segmenter with its classes and its memory. No method changes it."""

    def __init__(self, state: ModelState) -> None:
        self._state = state

    @property
    def classes(self) -> list[str]:
        """The classes that it predicts. A mask's values are positions in this list."""
        return list(self._state.segmenter.predicted_classes)

    @property
    def task(self) -> Task:
        return self._state.segmenter.task

    @property
    def steps(self) -> list[StepRecord]:
        """Each step's method, classes, settings, cost and held-out scores."""
        return list(self._state.steps)

    @property
    def review(self) -> Review | None:
        """After `learn`: how well the new classes were learned, and how far the old ones moved."""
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
        state = self._state
        network = state.segmenter.network.settings
        fixed = {"model": state.architecture, "task": self.task, "network": network.model_dump()}
        config = StepConfig.resolve(merge(fixed, settings), first=False)
        if (config.model, config.training.task, config.network) != (
            state.architecture,
            self.task,
            network,
        ):
            raise SegrowError(
                "The model, its task and its network settings are fixed by the first step."
            )
        step = partial(_add_step, state, data, classes, map, split, config, check)
        with teamwork(config.training):
            return _saving(step, out, overwrite)

    def edit(self, *, rename: Renames = None, drop: Classes = None) -> "Model":
        """A new model with classes renamed, and others dropped. Both go by the present names."""
        return Model(edited(self._state, rename or {}, split_names(drop) or ()))

    @overload
    def predict(self, images: list[Any] | tuple[Any, ...]) -> list[Prediction]: ...
    @overload
    def predict(self, images: Source) -> Prediction: ...
    def predict(self, images: Any) -> Prediction | list[Prediction]:
        """Segment a path, PIL image or array. Several, a batch array or a folder give a list."""
        if isinstance(images, str | os.PathLike) and existing(images).is_dir():
            return self.predict(list(name_images([images]).values()))
        single = isinstance(images, str | Image.Image) or not isinstance(images, Iterable)
        if not (single or (isinstance(images, np.ndarray) and images.ndim < 4)):
            return [self._predict_one(image) for image in images]
        return self._predict_one(images)

    def predict_files(
        self, paths: PathLike | Sequence[PathLike], out: PathLike, *, overwrite: bool = False
    ) -> int:
        """Write masks and overlays for image files and folders. Returns how many images."""
        folder = Path(out).expanduser()
        files = name_images([paths] if isinstance(paths, str | os.PathLike) else paths, folder)
        write_predictions(self._state, files, folder, overwrite=overwrite)
        return len(files)

    def evaluate(
        self, data: Data, *, map: Renames = None, split: str | None = None, task: str | None = None
    ) -> Scores:
        """Score on the `val` split of `data`, or else `test`, or else all of it.

        A panoptic model gives PQ, or with `task` "semantic" mIoU.
        """
        chosen = find_task(task) or self.task
        if chosen == "panoptic" and self.task != chosen:
            raise SegrowError("This model was trained for the semantic task, so it has no PQ.")
        dataset = open_for_scoring(data, split, map, self.classes).for_task(chosen)
        return score_model(self._state, dataset, chosen)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Of several processes that trained together, only the first writes."""
        if not is_follower():
            _saving(lambda _: self, path, overwrite)

    def __repr__(self) -> str:
        return f"<segrow.Model {self._state.architecture}: {listed(self.classes)}>"

    def _predict_one(self, source: Source) -> Prediction:
        return Prediction.of(self._state.segmenter, read_image(source))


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
    step = partial(_add_step, None, data, classes, map, split, config, None)
    with teamwork(config.training):
        return _saving(step, out, overwrite)


def load(path: PathLike, *, device: str = "auto") -> Model:
    return Model(load_state(path, device))


def _saving(
    make: Callable[[Workspace | None], Model], out: PathLike | None, overwrite: bool
) -> Model:
    if out is None:
        return make(None)
    with claimed(Path(out).expanduser(), overwrite=overwrite) as workspace:
        model = make(workspace)
        save_state(model._state, workspace.out)
    return model


def _add_step(
    previous: ModelState | None,
    data: Data,
    asked: Classes,
    renames: Renames,
    split: str | None,
    config: StepConfig,
    check: Data | None,
    workspace: Workspace | None,
) -> Model:
    known = previous.segmenter.predicted_classes if previous else ()
    task = config.training.task
    dataset = open_data(data, split, TRAINING_SPLITS).for_task(task).renamed(renames or {}, known)
    config.check_classes([*known, *dataset.classes])
    names = [*known, *dataset.classes]
    held_out = open_held_out(data, split, renames, names, task)
    old = None if check is None else open_for_scoring(check, None, None, names).for_task(task)
    others = [part for part in (held_out, old) if part is not None]
    lesson = Lesson.plan(dataset, split_names(asked), config, others, first=not previous)
    if held_out and lesson.data.has_background:
        held_out = held_out.with_background()
    return Model(replace(lesson, workspace=workspace).teach(previous, held_out, old))
