"""Scoring a predictor on a data set."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from segrow.data.census import raise_problems
from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.sample import Sample
from segrow.engine.state import ModelState
from segrow.errors import SegrowError, listed
from segrow.metrics.miou import ConfusionMatrix
from segrow.metrics.scores import Scores
from segrow.progress import read_ahead, track


def score(
    predict: Callable[[Sample], NDArray[Any]],
    classes: Sequence[str],
    base_classes: Collection[str] | None,
    data: Dataset,
) -> Scores:
    """Score at full resolution. `predict` gives each pixel's position in `classes`."""
    raise_problems(data, [])
    matrix = ConfusionMatrix(classes, data.classes, has_background=data.has_background)
    if not matrix.classes:
        ours = [name for name in classes if name != BACKGROUND]
        raise SegrowError(
            f"{data.name} labels {listed(data.classes)}, but the predictions are of "
            f"{listed(ours)}. Match their names with --map theirs=ours."
        )
    for sample in track(read_ahead(data.__getitem__, range(len(data)), 1), len(data), "Scoring"):
        matrix.add(sample.labels, predict(sample))
    return Scores("miou", matrix.iou(), None if base_classes is None else frozenset(base_classes))


def score_model(state: ModelState, data: Dataset) -> Scores:
    segmenter = state.segmenter
    return score(
        lambda sample: segmenter.segment(sample.image),
        segmenter.predicted_classes,
        state.base_classes,
        data,
    )
