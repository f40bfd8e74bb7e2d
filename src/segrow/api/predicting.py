"""What trained and exported models share: predicting and scoring. It imports no torch."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from segrow.data.images import Source, read_image
from segrow.data.loading import Data, Renames, find_task, open_for_scoring
from segrow.data.rendering import Rendering
from segrow.data.sample import Task
from segrow.inference.exported import open_exported
from segrow.inference.frames import Frames, is_one_image
from segrow.inference.inputs import Paths, name_files
from segrow.inference.pipeline import Pipeline
from segrow.inference.prediction import Prediction
from segrow.inference.scoring import score_pipeline
from segrow.inference.writing import write_predictions
from segrow.metrics.scores import Scores
from segrow.utils.errors import listed
from segrow.utils.files import PathLike
from segrow.utils.settings import validate


class Predicting(ABC):
    """Each method takes the options `threshold` ({name: probability}), `min_area` and `scale`."""

    @abstractmethod
    def _pipeline(self) -> Pipeline: ...

    @abstractmethod
    def _digest(self) -> str:
        """A digest of all that decides the predictions."""

    def _running(self, *, caches: bool) -> AbstractContextManager[object]:
        """The context for predicting many images. Scoring `caches` a frozen backbone's features."""
        return nullcontext()

    @property
    def classes(self) -> list[str]:
        """The classes that it predicts. A mask's values are positions in this list."""
        return list(self._pipeline().card.classes)

    @property
    def task(self) -> Task:
        return self._pipeline().card.task

    @overload
    def predict(self, images: list[Any] | tuple[Any, ...], **options: Any) -> list[Prediction]: ...
    @overload
    def predict(self, images: Source, **options: Any) -> Prediction: ...
    def predict(self, images: Any, **options: Any) -> Prediction | list[Prediction]:
        """Segment a path, PIL image or array. Several, or a folder, glob or video, give a list."""
        if isinstance(images, str | os.PathLike) and not is_one_image(images):
            return [prediction for _, prediction in self.stream(images, **options)]
        pipeline = self._pipeline().asked(options)
        if _is_single(images):
            return pipeline.predict(read_image(images, pipeline.card.photos))
        return [pipeline.predict(read_image(image, pipeline.card.photos)) for image in images]

    __call__ = predict

    def stream(
        self, sources: Paths | Iterable[Source], **options: Any
    ) -> Iterator[tuple[str, Prediction]]:
        """One image, page or video frame at a time, each with its name.

        Arrays and PIL images, as a generator gives them, are named by number. If a video is
        damaged, every frame that decodes comes before the error that says so.
        """
        pipeline = self._pipeline().asked(options)
        given: Any = [sources] if _is_single(sources) else sources
        are_paths = isinstance(given, Sequence) and all(map(_is_path, given))
        for number, source in enumerate(chain([given]) if are_paths else given):
            if are_paths or _is_path(source):
                frames = Frames(name_files(source), pipeline.card.photos)
                yield from ((frame.name, pipeline.predict(frame.image)) for frame in frames)
                frames.raise_losses()
            else:
                yield f"{number:06}", pipeline.predict(read_image(source, pipeline.card.photos))

    def predict_files(
        self,
        paths: Paths,
        out: PathLike,
        *,
        format: str = "masks",
        overwrite: bool = False,
        **options: Any,
    ) -> int:
        """Write predictions for images, videos, folders and globs. Returns how many.

        `format` is masks, with overlays, or coco, yolo, labelme, label-studio or cvat.
        """
        pipeline, folder = self._pipeline().asked(options), Path(out).expanduser()
        files = name_files(paths)
        with self._running(caches=False):
            return write_predictions(
                pipeline, self._digest(), files, folder, format, overwrite=overwrite
            )

    def evaluate(
        self,
        data: Data,
        *,
        map: Renames = None,
        split: str | None = None,
        task: str | None = None,
        **options: Any,
    ) -> Scores:
        """Score on the `val` split of `data`, or else `test`, or else all of it.

        The `task`, by default the model's own, gives mIoU if semantic and PQ if panoptic.
        """
        pipeline, chosen = self._pipeline().asked(options), find_task(task) or self.task
        dataset = open_for_scoring(data, split, map, self.classes).for_task(chosen)
        with self._running(caches=True):
            return score_pipeline(pipeline, dataset, chosen)


class ExportedModel(Predicting):
    """An ONNX file that `Model.export` wrote. It predicts and scores, but cannot learn."""

    def __init__(
        self, file: Path, device: str = "auto", bands: str | Sequence[int] | None = None
    ) -> None:
        pipeline, self._sha256 = open_exported(file, device)
        photos = pipeline.card.photos.model_dump() | ({"bands": bands} if bands else {})
        card = replace(pipeline.card, photos=validate(Rendering, photos))
        self._opened = replace(pipeline, card=card)

    def _pipeline(self) -> Pipeline:
        return self._opened

    def _digest(self) -> str:
        return f"{self._sha256} {self._opened.card.photos.bands}"

    def __repr__(self) -> str:
        return f"<segrow.ExportedModel: {listed(self.classes)}>"


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_single(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4
    return isinstance(images, str | Image.Image) or not isinstance(images, Iterable)
