"""BalConpas's memory: images whose classes come in the proportions of all data so far."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from segrow.data.sample import Labels, LazySamples, Sample, Segment
from segrow.methods.base import LEARNED, Step
from segrow.methods.image_memory import ImageMemory, MemorySettings


class ProportionalMemory(ImageMemory):
    name = "proportional"
    families = (LEARNED,)
    settings_type = MemorySettings
    default_budget = 300

    def choose_data(self, step: Step, samples: Sequence[Sample]) -> Sequence[Sample]:
        stored, own = self.stored, len(samples)
        return LazySamples(
            own + len(stored), lambda i: samples[i] if i < own else stored[i - own].unpack()
        )

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        stored, names, budget = self.stored, step.student.classes, self.contents.budget

        def counts(images: Iterable[Sequence[Segment]]) -> np.ndarray:
            found = [Counter(segment.name for segment in segments) for segments in images]
            return np.array([[one[name] for name in names] for one in found]).reshape(
                -1, len(names)
            )

        old = counts(image.segments for image in stored)
        new = counts(sample.labels.joined(step.student.things).segments for sample in step.samples)
        before = np.array([self.contents.counts.get(name, 0) for name in names])
        after = before + new.sum(axis=0)
        kept = closest(old, before, 0 * before, budget * len(step.old_rows) // len(names))
        images = [stored[index] for index in kept]
        for index in closest(new, after, old[kept].sum(axis=0), budget - len(kept)):
            sample = step.samples[index]
            for twin in [image for image in images if image.id == sample.id]:
                if np.array_equal((earlier := twin.unpack()).image, sample.image):
                    images.remove(twin)
                    sample = replace(sample, labels=_merged(earlier.labels, sample.labels))
            images.append(self.pack_whole(sample))
        self.hold(step, images)
        self.contents.counts = dict(zip(names, after.tolist(), strict=True))


def closest(counts: np.ndarray, target: np.ndarray, held: np.ndarray, most: int) -> list[int]:
    """Greedily, the rows of `counts` that bring the shares in `held` nearest those in `target`."""
    chosen: list[int] = []
    for _ in range(min(most, len(counts))):
        sums = held + counts
        shares = sums / sums.sum(axis=1, keepdims=True).clip(min=1)
        distances = np.abs(shares - target / max(1, target.sum())).sum(axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
        held = sums[chosen[-1]]
    return chosen


def _merged(under: Labels, over: Labels) -> Labels:
    ids = np.where(over.ids >= 0, over.ids + len(under.segments), under.ids)
    return Labels(ids, (*under.segments, *over.segments), under.labelled | over.labelled)
