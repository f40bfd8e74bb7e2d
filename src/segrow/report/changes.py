"""What changed on a data set's images between a model and the one that it grew from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segrow.data.dataset import Dataset
from segrow.data.images import Colour
from segrow.data.runs import count_runs, look_up, runs_of
from segrow.data.sample import Sample
from segrow.data.transforms import resize_image
from segrow.inference.pictures import fitted, small_overlay
from segrow.metrics.changes import UNKNOWN, expected_mask, positions, true_mask
from segrow.models.segmenter import Predictor, Segmenter
from segrow.report.page import PICTURE_SIDE, Changes, Confusion, View
from segrow.utils.progress import read_ahead, track

MOST_SHOWN, MOST_CONFUSIONS = 8, 10
FEWEST_PIXELS, LEAST_PERCENT = 200, 0.5


def find_changes(
    before: Predictor | None,
    after: Predictor,
    data: Dataset,
    trained_on: Sequence[bool],
    colours: Sequence[Colour] | None = None,
) -> Changes:
    """Compare two models on `data`. `trained_on` says of each image whether a step saw it."""
    classes = after.predicted_classes
    views: list[View] = []
    counts = np.zeros((len(classes) + 1, len(classes) + 1), np.int64)
    for sample in track(read_ahead(data.__getitem__, range(len(data)), 1), len(data), "Reporting"):
        new, old = _mask(after, sample), None
        wanted = truth = true_mask(sample.labels, classes, has_background=data.has_background)
        if before:
            places = positions([*before.predicted_classes, ""], classes)
            old = look_up(places, _mask(before, sample))
            wanted = expected_mask(sample.labels, classes, truth, old)
        lengths, should, does = runs_of(wanted, new)
        cells = (should.astype(int) + 1) * (len(classes) + 1) + does % (len(classes) + 1)
        counts += count_runs(cells, lengths, counts.size).reshape(counts.shape)
        wrong = (wanted != UNKNOWN) & (new != wanted) & (True if old is None else old == wanted)
        masks = {"truth": truth, **({} if old is None else {"before": old}), "after": new}
        photo = Image.fromarray(resize_image(sample.image, fitted(sample.image, PICTURE_SIDE)))
        pictures = {
            k: small_overlay(sample.image, mask, classes, PICTURE_SIDE, colours)
            for k, mask in masks.items()
        }
        percent, is_known = 100 * float(wrong.mean()), trained_on[len(views)]
        views.append(View(sample.id, percent, {"photo": photo, **pictures}, is_known))
    worst = sorted(views, key=lambda view: -view.percent)[:MOST_SHOWN]
    return Changes(
        len(data), before is not None, confusions(counts[1:], [*classes, "no segment"]), worst
    )


def confusions(counts: NDArray[Any], classes: Sequence[str]) -> list[Confusion]:
    """The largest shares of a class, a row of `counts`, that another one took."""
    totals = counts.sum(axis=1, keepdims=True)
    percents = 100 * counts / totals.clip(min=1) * (totals >= FEWEST_PIXELS)
    np.fill_diagonal(percents, 0)
    largest = np.unravel_index(np.argsort(-percents, axis=None)[:MOST_CONFUSIONS], percents.shape)
    pairs = (pair for pair in zip(*largest, strict=True) if percents[pair] >= LEAST_PERCENT)
    return [Confusion(classes[lost], classes[won], percents[lost, won]) for lost, won in pairs]


def _mask(model: Predictor, sample: Sample) -> NDArray[np.int16]:
    """What `predict` would write."""
    if isinstance(model, Segmenter):
        return model.pipeline().predict(sample.image).mask
    return model.segment(sample.image)
