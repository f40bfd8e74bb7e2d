"""Learning a class while it is being labelled."""

from collections import ChainMap
from dataclasses import replace
from typing import Any

from torch import Tensor

from segrow.api.model import Model, later_config, teach
from segrow.data.sample import Sample
from segrow.data.summaries import photo_digest
from segrow.models.feature_cache import holding_features
from segrow.utils.errors import SegrowError


class Learner:
    """Holds photos and their features in memory, so that each fit is quick."""

    def __init__(self, model: Model, **settings: Any) -> None:
        """`settings` are those of `Model.learn`."""
        self._state = model._state
        self._config = later_config(self._state, settings)
        self._samples: dict[str, Sample] = {}
        self._features: dict[str, dict[str, Tensor]] = {}

    def add(self, sample: Sample) -> None:
        """Take a labelled photo. If it was added before, only its labels are replaced."""
        key = photo_digest(sample.image)
        if key not in self._features:
            model = replace(self._state.segmenter, precision=self._config.training.precision)
            features: dict[str, Tensor] = {}
            with holding_features(features):
                model.segment(sample.image, model.own_classes)
            self._features[key] = features
        self._samples[key] = sample

    def remove(self, sample: Sample) -> None:
        """Forget a photo, if it was added."""
        for held in (self._samples, self._features):
            held.pop(photo_digest(sample.image), None)

    def fit(self, *, review: bool = False) -> Model:
        """What `learn` makes of the photos so far. A `review` takes several times as long."""
        if not self._samples:
            raise SegrowError("Add a labelled photo first.")
        with holding_features(ChainMap({}, *self._features.values())):
            return teach(self._state, [*self._samples.values()], self._config, review=review)

    def __len__(self) -> int:
        return len(self._samples)
