"""PQ and the error of counts, for segrow's objects and for plain connected parts of its masks.

python benchmarks/objects.py MODEL DATA [CLASS]. With a class, only that one is scored.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy import ndimage

import segrow
from segrow.data.loading import open_for_scoring
from segrow.data.sample import Labels, Segment
from segrow.inference.parting import as_panoptic
from segrow.metrics.pq import PanopticQuality
from segrow.models.feature_cache import cached_features


def connected_parts(found, least_share=0, least_of_largest=0):
    ids, segments = np.full(found.mask.shape, -1, np.int16), []
    for value in np.setdiff1d(found.mask, [found.classes.index("background")]):
        numbers, _ = ndimage.label(found.mask == value, np.ones((3, 3)))
        areas = np.bincount(numbers.ravel())[1:]
        kept = areas >= max(least_share * ids.size, least_of_largest * areas.max())
        table = np.r_[-1, np.where(kept, len(segments) + kept.cumsum() - 1, -1)]
        ids = np.maximum(ids, table[numbers]).astype(np.int16)
        segments += [Segment(found.classes[value])] * kept.sum()
    return Labels(ids, tuple(segments), frozenset())


WAYS = {
    "all connected parts": connected_parts,
    "without those under 0.4% of the image or 15% of their class's largest": (
        lambda found: connected_parts(found, 0.004, 0.15)
    ),
    "segrow's objects": lambda found: as_panoptic(found.parts, found.classes),
}

model = segrow.load(sys.argv[1])
data = open_for_scoring(sys.argv[2], None, None, model.classes).for_task("panoptic")
data = data.only(sys.argv[3:] or model.classes)
qualities, errors, total = {way: PanopticQuality(data.classes) for way in WAYS}, Counter(), 0
# A panoptic model's mask would already be cleared of the parts that are no object.
pipeline = replace(model._pipeline(), card=replace(model._pipeline().card, task="semantic"))
with cached_features():
    for sample in data:
        found = pipeline.predict(sample.image)
        truth = Counter(segment.name for segment in sample.labels.segments)
        total += truth.total()
        for way, find in WAYS.items():
            qualities[way].add(sample.labels, labels := find(found))
            counts = Counter(segment.name for segment in labels.segments)
            errors[way] += sum(abs(counts[name] - truth[name]) for name in data.classes)
for way, quality in qualities.items():
    print(f"{way}: PQ {quality.scores(()).all:.1f}, counts off by {errors[way] / total:.1%}")
