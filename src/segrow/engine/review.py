"""What a step did to the old classes, judged without any old data."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from segrow.data.dataset import Dataset
from segrow.data.photo_sets import rendered
from segrow.data.sample import UNLABELLED
from segrow.engine.feature_cache import cached_features
from segrow.engine.state import ModelState
from segrow.methods.feature_memory import FeatureMemory
from segrow.methods.graft import Graft
from segrow.models.dino.network import WINDOW, Dino, Patches
from segrow.models.segmenter import Predictor, Segmenter
from segrow.progress import track

MOST_IMAGES = 16
FEWEST_PIXELS, FEWEST_FEATURES = 200, 5

Moves = dict[str, float | None]
"""By old class: the percentage of what it had that went to another class, if it had enough."""


@cached_features()
def moves_on_images(old: Predictor, new: Segmenter, data: Dataset) -> Moves:
    """Over the pixels that `data` leaves unlabelled, where nothing was meant to change."""
    counts = np.zeros((2, len(old.predicted_classes)))
    chosen = rendered(data.spread(MOST_IMAGES), new.network.settings.photos)
    for sample in track(chosen, len(chosen), "Comparing with the old model"):
        free = sample.labels.ids == UNLABELLED
        before, after = (model.segment(sample.image)[free] for model in (old, new))
        counts += _count(before, after, counts.shape[1])
    return _percentages(old.predicted_classes, counts, FEWEST_PIXELS)


def moves_in_memory(old: ModelState, new: Segmenter) -> Moves:
    """Over the stored features that are never replayed. They cover classes that new images lack."""
    if Graft.name not in old.memory:
        return {}
    store, classes = FeatureMemory.load(old.memory[Graft.name]), old.segmenter.own_classes
    features = store.features(store.witnesses.nonzero()[:, 0])
    before, after = (_best_classes(model, features) for model in (old.segmenter, new))
    return _percentages(classes, _count(before, after, len(classes)), FEWEST_FEATURES)


def _best_classes(model: Segmenter, features: torch.Tensor) -> NDArray[np.int64]:
    """At each patch's centre. No pixels are stored, so the photo there is a flat grey."""
    assert isinstance(model.network, Dino)
    grey = torch.full((len(features), 1, 3 * WINDOW**2), 128, dtype=torch.uint8)
    centre = torch.tensor([model.network.patch // 2 * (model.network.patch + 1)])
    logits = model.run(Patches(features, grey, centre).to(model.device)).logits[:, :, 0, 0]
    rows = [model.rows[name] for name in model.own_classes]
    return np.asarray(logits[:, rows].argmax(dim=1).cpu())


def _count(before: np.ndarray, after: np.ndarray, classes: int) -> np.ndarray:
    """For each class, how many it had and how many it lost."""
    return np.stack([np.bincount(b, minlength=classes) for b in (before, before[before != after])])


def _percentages(classes: Sequence[str], counts: np.ndarray, fewest: int) -> Moves:
    return {
        name: float(100 * lost / had) if had >= fewest else None
        for name, had, lost in zip(classes, *counts, strict=True)
    }
