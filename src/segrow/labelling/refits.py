"""Keeping a quick model in step with the finished photos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from segrow.api.learner import Learner
from segrow.api.model import Model, train
from segrow.data.images import Pixels, read_image, read_mask
from segrow.data.names import BACKGROUND
from segrow.data.rendering import Rendering
from segrow.data.sample import Sample
from segrow.data.transforms import resize_ids, resize_image, scaled
from segrow.labelling.project import Finished
from segrow.labelling.prompts import shrunk
from segrow.utils.settings import merge

MOST_PHOTOS = 40
"""The newest are fitted. That bounds the time and the memory of a refit."""
SHORT_SIDE = 1024
"""A dino model works at less, so larger photos would only fill the memory."""
STARTER = {
    "iterations": 30,
    "batch_size": 1,
    "learning_rate": 1e-12,
    "graft": {"class_kilobytes": 0, "shared_kilobytes": 0},
}
NO_CLASS = "\N{ZERO WIDTH SPACE}"
"""The page takes no such name."""


def model_view(image: Pixels) -> Pixels:
    """A photo as the quick model is shown it, always alike so that its features are found again."""
    return resize_image(image, scaled(image.shape, min(1, SHORT_SIDE / min(image.shape[:2]))))


class Refits:
    def __init__(self, model: Model | None, settings: Mapping[str, Any]) -> None:
        """`settings` are those of `model.learn`, or without a model those of `train`."""
        learner = Learner(model, **settings) if model else None
        self.rendering = Rendering() if learner is None else learner.rendering
        self.grows_model = learner is not None and learner.is_quick
        """Whether the quick model is the user's own with more classes, and not a stand-in."""
        self._learner = learner if self.grows_model else None
        self._settings = {k: v for k, v in settings.items() if k == "device" or not model}
        self._held: dict[Finished, Sample] = {}

    def expect(self, image: Pixels) -> None:
        """Do ahead what the fit will need once this photo is finished."""
        self._learner_for(image).expect(image)

    def fit(self, finished: Sequence[Finished], classes: Sequence[str]) -> Model | None:
        """`classes` are those of the masks, from the value 1. None if no photo shows one."""
        held = {
            one: self._held.get(one) or self._sample(one, classes)
            for one in finished[-MOST_PHOTOS:]
        }
        if not (self._held or held):
            return None
        learner = self._learner_for(next(iter((held or self._held).values())).image)
        for one in self._held.keys() - held.keys():
            learner.remove(self._held[one])
        for one in (one for one in held if one not in self._held):
            learner.add(held[one])
        self._held = held
        return self.fit_again(review=False)

    def fit_again(self, *, review: bool) -> Model | None:
        """To the same photos. It may run while another thread goes on to later ones."""
        names = (one.name for sample in self._held.values() for one in sample.labels.segments)
        if self._learner is None or not (shown := list(dict.fromkeys(names))):
            return None
        return self._learner.fit(classes=shown, review=review)

    def _sample(self, files: Finished, classes: Sequence[str]) -> Sample:
        image = model_view(shrunk(read_image(files.photo, self.rendering)))
        mask = resize_ids(read_mask(files.mask), image.shape[:2])
        return Sample.from_mask(image, mask, [BACKGROUND, *classes], files.photo.name)

    def _learner_for(self, image: Pixels) -> Learner:
        """Without a model to graft onto it makes one, since `train` is too slow to repeat.

        That learns only the scale of the features, from `image`, and keeps no memory.
        """
        if self._learner is None:
            halves = np.indices(image.shape[:2])[1] * 2 // image.shape[1]
            sample = Sample.from_mask(image, halves, [BACKGROUND, NO_CLASS])
            starter = train([sample], **merge(self._settings, STARTER))
            self._learner = Learner(starter, device=self._settings.get("device", "auto"))
        return self._learner
