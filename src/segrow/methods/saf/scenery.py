"""Telling scenery, which later images will show again, from foreground, which they may not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from segrow.data.dataset import evenly_spaced
from segrow.data.sample import Sample

MOST_SAMPLED = 64
LEAST_COVER = 0.03


@dataclass(frozen=True)
class Scenery:
    classes: frozenset[str]
    ground: str | None
    """The scenery that most covers the frames' bottom edge: a road, a floor."""


def find_scenery(samples: Sequence[Sample]) -> Scenery:
    """Scenery is what, in most images, covers 3% of the frame and runs out of it."""
    indices = evenly_spaced(len(samples), MOST_SAMPLED)
    votes: Counter[str] = Counter()
    bottom: Counter[str] = Counter()
    for index in indices:
        labels = samples[index].labels
        ids = labels.ids
        # A strip, not a line: frames often have a void rim or a bonnet at their edge.
        rows, columns = (max(1, side // 20) for side in ids.shape)
        strips = (ids[:rows], ids[-rows:], ids[:, :columns], ids[:, -columns:])
        at_edge = {name for strip in strips for name in replace(labels, ids=strip).areas()}
        large = {name for name, area in labels.areas().items() if area >= LEAST_COVER * ids.size}
        votes.update(large & at_edge)
        bottom.update(replace(labels, ids=ids[-5 * rows :]).areas())
    classes = frozenset(name for name, count in votes.items() if count > len(indices) / 2)
    return Scenery(classes, next((n for n, _ in bottom.most_common() if n in classes), None))
