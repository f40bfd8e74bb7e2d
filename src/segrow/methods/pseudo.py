"""Hard pseudo-labels (SAF Eq. 2): the teacher names the pixels that a step leaves unlabelled."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from segrow.data.names import BACKGROUND
from segrow.data.sample import UNLABELLED, Labels, LazySamples, Sample, Segment
from segrow.methods.base import Component, Step
from segrow.models.segmenter import Segmenter
from segrow.utils.distributed import process_group
from segrow.utils.progress import read_ahead, track


class PseudoLabels(Component):
    name = "pseudo"

    def choose_data(self, step: Step, samples: Sequence[Sample]) -> Sequence[Sample]:
        return pseudo_labelled(samples, step.teacher) if step.teacher else samples


def pseudo_labelled(
    samples: Sequence[Sample], teacher: Segmenter, nothing: int = UNLABELLED
) -> Sequence[Sample]:
    """Fill unlabelled pixels with the teacher's arg-max, or `nothing` where it sees no class.

    The teacher sees each whole frame once. Its labels are held compressed.
    """

    def fill(sample: Sample) -> tuple[bytes, tuple[Segment, ...]]:
        labels = sample.labels
        # Where a class was looked for, the labels already say that these pixels are not it.
        candidates = [name for name in teacher.classes if name not in labels.labelled]
        best = teacher.segment(sample.image, [BACKGROUND, *candidates])
        guesses = np.where(best == 0, nothing, best - 1 + len(labels.segments))
        ids = np.where(labels.ids == UNLABELLED, guesses, labels.ids).astype(np.int16)
        segments = (*labels.segments, *map(Segment, candidates))
        return zlib.compress(ids.tobytes(), 1), segments

    def fill_share(indices: Sequence[int]) -> Iterator[tuple[bytes, tuple[Segment, ...]]]:
        loaded = read_ahead(samples.__getitem__, indices, 1)
        return map(fill, track(loaded, len(indices), "Pseudo-labelling"))

    filled = process_group().map(fill_share, range(len(samples)))

    def make(index: int) -> Sample:
        sample, (packed, segments) = samples[index], filled[index]
        ids = np.frombuffer(zlib.decompress(packed), np.int16).reshape(sample.labels.ids.shape)
        return replace(sample, labels=Labels(ids, segments, sample.labels.labelled))

    return LazySamples(len(samples), make)
