"""Scoring a model on a data set."""

from functools import partial

from segrow.data.dataset import Dataset
from segrow.data.sample import Task
from segrow.inference.scoring import predicted_pairs, score_pipeline
from segrow.metrics.scores import Scores
from segrow.metrics.splits import score_masks
from segrow.models.feature_cache import cached_features
from segrow.models.folder import ModelState
from segrow.models.segmenter import Predictor


@cached_features()
def score_model(state: ModelState, data: Dataset, task: Task | None = None) -> Scores:
    """Score `data`, which was opened for `task`. By default that is the model's own."""
    return score_pipeline(state.pipeline(), data, task or state.segmenter.task)


def score_pixels(model: Predictor, data: Dataset) -> Scores:
    return score_masks(partial(predicted_pairs, model.segment, data), model.predicted_classes, data)
