"""Showing a network its next frames together, so that a card works on a batch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from segrow.inference.frames import Frame
from segrow.inference.pipeline import Pipeline

BATCH, BATCH_PIXELS = 8, 2**25
"""The most frames in a batch, and the most pixels that they may have as they were read."""


def batched(frames: Iterable[Frame], pipeline: Pipeline) -> Iterator[Frame]:
    """The same frames. Neighbours of one size are foreseen, unless they need tiles."""
    sizing = replace(pipeline.card.sizing, scale=pipeline.options.scale)
    for size, alike in groupby(frames, lambda frame: frame.image.shape[:2]):
        count = min(BATCH, BATCH_PIXELS // (size[0] * size[1]))
        grid = sizing.grid(sizing.working(size))
        if pipeline.foresee and count > 1 and grid.down * grid.across == 1:
            while batch := [*islice(alike, count)]:
                pipeline.foresee(np.stack([pipeline.prepared(f.image, sizing)[0] for f in batch]))
                yield from batch
        else:
            yield from alike
