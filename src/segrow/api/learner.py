"""Learning a class while it is being labelled."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from segrow.api.model import Classes, Model, later_config, teach
from segrow.data.rendering import Pixels, Rendering
from segrow.data.sample import Sample
from segrow.data.summaries import photo_digest
from segrow.methods.graft import MOST_MIRRORED
from segrow.models.dino.network import WINDOW, Dino, Patches, Tile
from segrow.models.feature_cache import cached_features, holding_features
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError


class Learner:
    """Holds photos and their features in memory, so that each fit is quick."""

    def __init__(self, model: Model, **settings: Any) -> None:
        """`settings` are those of `Model.learn`."""
        self._state = model._state
        self._config = later_config(self._state, settings)
        self._segmenter = replace(self._state.segmenter, precision=self._config.training.precision)
        self._samples: dict[str, Sample] = {}
        self._features: dict[str, dict[str, Tensor]] = {}

    @property
    def is_quick(self) -> bool:
        """Whether a fit is solved in seconds, as by `graft`, and is not trained."""
        return any(component.solves for component in self._config.components())

    @property
    def rendering(self) -> Rendering:
        """How the model sees photos that are not 8-bit RGB."""
        return self._config.network.photos

    def expect(self, image: Pixels) -> None:
        """Put the features of a photo into the cache while it is still being labelled."""
        with cached_features():
            _tiles(self._segmenter, image)
            if len(self) < MOST_MIRRORED:
                _tiles(self._segmenter, image, mirrored=True)

    def add(self, sample: Sample) -> None:
        """Take a labelled photo. If it was added before, only its labels are replaced."""
        key = photo_digest(sample.image)
        if key not in self._features:
            features: dict[str, Tensor] = {}
            with holding_features(features):
                _tiles(self._segmenter, sample.image)
            self._features[key] = features
        self._samples[key] = sample

    def remove(self, sample: Sample) -> None:
        """Forget a photo, if it was added."""
        for held in (self._samples, self._features):
            held.pop(photo_digest(sample.image), None)

    def fit(self, *, classes: Classes = None, review: bool = False) -> Model:
        """What `learn` makes of the photos so far. A `review` takes several times as long."""
        if not self._samples:
            raise SegrowError("Add a labelled photo first.")
        # Both are copied, so that another thread may add photos during the fit.
        samples, features = [*self._samples.values()], ChainMap({}, *self._features.values())
        with holding_features(features):
            return teach(self._state, samples, self._config, classes, review=review)

    def __len__(self) -> int:
        return len(self._samples)


def patch_probabilities(model: Model, image: Pixels, classes: Sequence[str]) -> Tensor:
    """(patches, classes), at each patch's centre: a dino model's glance at a photo.

    Once the photo's features are cached, it costs a small part of what `predict` does.
    """
    segmenter, found = model._state.segmenter, []
    assert isinstance(segmenter.network, Dino)
    patch, names = segmenter.network.patch, segmenter.own_classes
    centre = torch.tensor([patch // 2 * (patch + 1)], device=segmenter.device)
    for _, features, photo in _tiles(segmenter, image):
        around = photo[:, patch // 2 :, patch // 2 :]
        windows = around.unfold(1, WINDOW, patch).unfold(2, WINDOW, patch).permute(1, 2, 0, 3, 4)
        patches = Patches(features.flatten(0, 1), windows.reshape(-1, 1, 3 * WINDOW**2), centre)
        found.append(segmenter.run(patches).logits[:, [segmenter.rows[n] for n in names], 0, 0])
    return torch.cat(found).softmax(dim=1)[:, [names.index(n) for n in classes if n in names]]


def _tiles(model: Segmenter, image: Pixels, *, mirrored: bool = False) -> list[Tile]:
    """A photo's features. Other networks than dino have none that stay the same between fits."""
    if not isinstance(model.network, Dino):
        return []
    pixels = torch.from_numpy(model.pipeline().prepared(image)[0]).permute(2, 0, 1)
    pixels = pixels.flip(2) if mirrored else pixels
    with torch.no_grad(), model.arithmetic():
        return list(model.network.tiles(pixels.to(model.device)))
