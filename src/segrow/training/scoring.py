"""Scoring a model on a data set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from segrow.data.dataset import Dataset
from segrow.data.images import Pixels
from segrow.data.photo_sets import rendered
from segrow.data.sample import Labels, Task
from segrow.metrics.scores import Scores
from segrow.metrics.splits import score_masks, score_segments
from segrow.models.feature_cache import cached_features
from segrow.models.folder import ModelState
from segrow.models.segmenter import Predictor
from segrow.utils.progress import read_ahead

T = TypeVar("T")


@cached_features()
def score_model(state: ModelState, data: Dataset, task: Task | None = None) -> Scores:
    """Score `data`, which was opened for `task`. By default that is the model's own."""
    segmenter, classes = state.segmenter, state.segmenter.predicted_classes
    data = rendered(data, segmenter.network.settings.photos)
    if (task or segmenter.task) == "panoptic":
        scores = score_segments(partial(_pairs, segmenter.find_segments, data), classes, data)
    else:
        scores = score_pixels(segmenter, data)
    return replace(scores, base_classes=state.base_classes)


def score_pixels(model: Predictor, data: Dataset) -> Scores:
    return score_masks(partial(_pairs, model.segment, data), model.predicted_classes, data)


def _pairs(
    predict: Callable[[Pixels], T], data: Dataset, indices: Sequence[int]
) -> Iterator[tuple[Labels, T]]:
    for sample in read_ahead(data.__getitem__, indices, 1):
        yield sample.labels, predict(sample.image)
