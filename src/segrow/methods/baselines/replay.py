"""Simple replay: whole images of earlier steps, with the labels that their step gave them."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from segrow.data.sample import IGNORE, LazySamples, Sample
from segrow.methods.base import DENSE, EXCLUSIVE, LEARNED, SELECTED, Step
from segrow.methods.image_memory import ImageMemory, MemorySettings
from segrow.methods.pseudo import pseudo_labelled


class Replay(ImageMemory):
    """Trains on one stored image for each new one, as SAF trains on one mixed image."""

    name = "replay"
    families: ClassVar[tuple[str, ...]] = (*DENSE, SELECTED, LEARNED, EXCLUSIVE)
    settings_type = MemorySettings

    def begin_step(self, step: Step) -> None:
        assert step.teacher
        stored = self.stored
        self._replayed: Sequence[Sample] = LazySamples(len(stored), lambda i: stored[i].unpack())
        if step.teacher.network.settings.family in DENSE:  # Others are labelled by the batch.
            # What the teacher cannot name may be a new class, not looked for in old images.
            self._replayed = pseudo_labelled(self._replayed, step.teacher, nothing=IGNORE)

    def companion_weight(self) -> float:
        return 1 if self._replayed else 0

    def companion(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return self._replayed[int(rng.integers(len(self._replayed)))]

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        self.store(step, lambda index: self.pack_whole(step.samples[index]))
