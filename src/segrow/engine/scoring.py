"""Scoring a predictor on a data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from segrow.data.census import raise_problems
from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels, Sample, Task
from segrow.engine.feature_cache import cached_features
from segrow.engine.state import ModelState
from segrow.errors import SegrowError, listed
from segrow.metrics.miou import ConfusionMatrix
from segrow.metrics.pq import PanopticQuality
from segrow.metrics.scores import Scores
from segrow.progress import read_ahead, track


def score_masks(
    predict: Callable[[Sample], NDArray[Any]], classes: Sequence[str], data: Dataset
) -> Scores:
    """mIoU at full resolution. `predict` gives each pixel's position in `classes`."""
    matrix = ConfusionMatrix(classes, data.classes, has_background=data.has_background)
    for sample in _samples(data, classes):
        matrix.add(sample.labels, predict(sample))
    return Scores("miou", matrix.iou())


def score_segments(
    predict: Callable[[Sample], Labels], classes: Sequence[str], data: Dataset
) -> Scores:
    """PQ at full resolution."""
    quality = PanopticQuality([name for name in classes if name in data.classes])
    for sample in _samples(data, classes):
        quality.add(sample.labels, predict(sample))
    return quality.scores(data.thing_classes)


@cached_features()
def score_model(state: ModelState, data: Dataset, task: Task | None = None) -> Scores:
    """Score at `task`, by default the model's. `data` must have been opened for it."""
    segmenter = state.segmenter
    if (task or segmenter.task) == "panoptic":
        classes = segmenter.predicted_classes
        scores = score_segments(lambda s: segmenter.find_segments(s.image), classes, data)
    else:
        scores = score_masks(
            lambda s: segmenter.segment(s.image), segmenter.predicted_classes, data
        )
    return replace(scores, base_classes=state.base_classes)


def check_shared_classes(data: Dataset, predicted: Sequence[str]) -> None:
    if set(predicted).isdisjoint(data.classes):
        ours = [name for name in predicted if name != BACKGROUND]
        raise SegrowError(
            f"{data.name} labels {listed(data.classes)}, but the predictions are of "
            f"{listed(ours)}. Match their names with --map theirs=ours."
        )


def _samples(data: Dataset, predicted: Sequence[str]) -> Iterator[Sample]:
    raise_problems(data, [])
    check_shared_classes(data, predicted)
    return track(read_ahead(data.__getitem__, range(len(data)), 1), len(data), "Scoring")
