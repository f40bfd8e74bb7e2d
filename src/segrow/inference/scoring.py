"""Scoring a model, or a folder of predictions that `predict` or another tool wrote."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from segrow.data.dataset import Dataset
from segrow.data.images import Pixels, read_mask
from segrow.data.photo_sets import rendered
from segrow.data.prediction_folders import CLASS_LIST, INDEX, PANOPTIC, check_whole
from segrow.data.readers.class_lists import read_classes
from segrow.data.readers.coco_panoptic import PanopticFile
from segrow.data.readers.pairs import by_stem
from segrow.data.sample import Labels, Task, by_position, values_in
from segrow.data.scan import raise_problems
from segrow.inference.card import Options
from segrow.inference.parting import as_panoptic
from segrow.inference.pipeline import Pipeline
from segrow.metrics.scores import Scores
from segrow.metrics.splits import score_masks, score_segments
from segrow.utils.errors import SegrowError
from segrow.utils.files import existing, read_json
from segrow.utils.progress import read_ahead

T = TypeVar("T")


def score_pipeline(pipeline: Pipeline, data: Dataset, task: Task) -> Scores:
    """Score a model at `task`, for which `data` must have been opened."""
    card, data = pipeline.card, rendered(data, pipeline.card.photos)

    def segments(image: Pixels) -> Labels:
        found = pipeline.predict(image)
        return found.panoptic or as_panoptic(found.parts, data.thing_classes)

    def mask(image: Pixels) -> NDArray[Any]:
        # A query model's class scores give better masks than its segments, but files lack them.
        if card.finds_segments and card.positions and pipeline.options == Options():
            return pipeline.segment(image)
        task: Task = "panoptic" if card.finds_segments else "semantic"
        found = replace(pipeline, card=replace(card, task=task)).predict(image).mask
        return np.where(found < 0, len(card.classes), found)

    if task == "panoptic":
        scores = score_segments(partial(predicted_pairs, segments, data), card.classes, data)
    else:
        scores = score_masks(partial(predicted_pairs, mask, data), card.classes, data)
    return replace(scores, base_classes=frozenset(card.base))


def predicted_pairs(
    predict: Callable[[Pixels], T], data: Dataset, indices: Sequence[int]
) -> Iterator[tuple[Labels, T]]:
    """The truth and the prediction of each of these images."""
    for sample in read_ahead(data.__getitem__, indices, 1):
        yield sample.labels, predict(sample.image)


def score_folder(folder: Path, data: Dataset, task: Task | None) -> Scores:
    """Score a folder of predictions at `task`, by default panoptic if it has panoptic.json."""
    check_whole(folder)
    if not ((folder / "masks").is_dir() or (folder / PANOPTIC).exists()):
        raise SegrowError(
            f"{folder} is neither a segrow model nor predictions, which are masks/ and "
            f"classes.txt, or panoptic/ and {PANOPTIC}."
        )
    panoptic = task == "panoptic" if task else (folder / PANOPTIC).exists()
    scores = _score_panoptic(folder, data) if panoptic else _score_semantic(folder, data)
    note = read_json(folder / INDEX) if (folder / INDEX).exists() else None
    if isinstance(note, dict) and "base" in note:
        return replace(scores, base_classes=frozenset(note["base"]))
    return scores


def _score_semantic(folder: Path, data: Dataset) -> Scores:
    classes = read_classes(folder / CLASS_LIST)
    paths = _pair(data, by_stem(folder / "masks"), folder / "masks")
    data, meanings = data.renamed({}, classes), by_position(classes)

    def read(index: int) -> tuple[Labels, NDArray[Any]]:
        name = data.records[index].id
        truth, mask = data.labels(index), read_mask(paths[name])
        _check_size(mask, truth, name, paths[name])
        if strays := [value for value in values_in(mask) if value not in meanings]:
            raise SegrowError(f"{paths[name]} holds a value that no class has: {strays[0]}.")
        return truth, mask

    return score_masks(partial(read_ahead, read), classes, data)


def _score_panoptic(folder: Path, data: Dataset) -> Scores:
    path, data = existing(folder / PANOPTIC), data.for_task("panoptic")
    file = PanopticFile(path, path.with_suffix(""), strict=True)
    readers, data = _pair(data, file.readers, path), data.renamed({}, file.classes)

    def read(index: int) -> tuple[Labels, Labels]:
        name = data.records[index].id
        truth, labels = data.labels(index), readers[name]()
        _check_size(labels.ids, truth, name, path)
        return truth, labels

    return score_segments(partial(read_ahead, read), file.classes, data)


def _pair(data: Dataset, predictions: Mapping[str, T], where: Path) -> dict[str, T]:
    """Give each image the prediction whose name is the longest ending of the image's path."""
    unused, paired, problems = dict(predictions), {}, []
    for record in data.records:
        parts = Path(unicodedata.normalize("NFC", record.origin)).with_suffix("").parts
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        if name := next((name for name in (*endings, record.id) if name in unused), None):
            paired[record.id] = unused.pop(name)
        else:
            problems.append(f"{where} has no prediction for {record.origin}.")
    raise_problems(data, problems)
    return paired


def _check_size(predicted: NDArray[Any], truth: Labels, name: str, where: Path) -> None:
    if predicted.shape != truth.ids.shape:
        raise SegrowError(f"{where}: the prediction for {name} is not the size of its image.")
