"""`saf-plus`: pasted objects show what a new class is, and what it is not."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.base import Batch, Component, Forward, Step
from segrow.methods.objectives import log_probabilities, weighted_nll, with_hidden_as_unlabelled
from segrow.methods.saf.foreground_replay import Saf, cut_out, paste
from segrow.models.transfer import send
from segrow.utils.settings import Settings


class CollageSettings(Settings):
    new: int = Field(1, ge=0, le=16)
    """How many images lend their objects of the step's classes to each collage."""
    stored: int = Field(2, ge=0, le=16)
    """How many of SAF's stored cut-outs are pasted on each collage."""
    zoom: float = Field(1.4, ge=1, le=4)
    """The most by which they grow or shrink."""


class Collage(Component):
    name = "collage"
    settings_type = CollageSettings
    settings: CollageSettings

    def begin_step(self, step: Step) -> None:
        memory = step.component(Saf)
        self._step, self._stored = step, memory.stored if memory else []

    def companion_weight(self) -> float:
        return 1

    def companion(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """A collage on another image than `sample`, so that the batch shows twice as many."""
        samples, settings = self._step.samples, self.settings
        ground, *lenders = map(samples.__getitem__, _draw(rng, len(samples), 1 + settings.new))
        layers = [(cut_out(s, self._step.classes), s.labels.ids.shape, (0, 0)) for s in lenders]
        stored = map(self._stored.__getitem__, _draw(rng, len(self._stored), settings.stored))
        layers += [(image.unpack(), image.frame, image.corner) for image in stored]
        for layer in layers:
            zoom, mirrored = settings.zoom ** rng.uniform(-1, 1), rng.random() < 0.5
            ground = paste(ground, *layer, zoom=zoom, mirrored=mirrored)
        return ground


def _draw(rng: np.random.Generator, among: int, count: int) -> list[int]:
    return [int(rng.integers(among)) for _ in range(count if among else 0)]


def new_or_not(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """MiB's unbiased cross-entropy, where a stored object also only says "not a new class".

    It keeps its own class's weight. Taught under its name, it would spread over its surroundings.
    """
    log_p = with_hidden_as_unlabelled(log_probabilities(batch, forward.student), step, 1)
    rows = np.arange(log_p.shape[1])
    rows[step.old_rows] = 0
    return weighted_nll(torch.index_select(log_p, 1, send(rows, log_p.device)), batch)
