"""Panoptic quality, as panopticapi defines it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from segrow.data.runs import count_runs, runs_of
from segrow.data.sample import IGNORE, Labels
from segrow.metrics.scores import Scores, mean

MEASURES = ("pq", "sq", "rq")
IOU_UNITS = 2**36


class PanopticQuality:
    """Sums matches over a data set. True segments of other classes than these count as void.

    UNLABELLED pixels are not void: a segment predicted on them is a false positive.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._index = {name: index for index, name in enumerate(classes)}
        self.counts = np.zeros((4, len(classes)), np.int64)
        """Hits, misses, false segments, and the hits' IoU in whole units, which sum exactly."""

    def add(self, truth: Labels, prediction: Labels) -> None:
        true_class, predicted_class = (
            np.array([self._index.get(segment.name, -1) for segment in labels.segments], int)
            for labels in (truth, prediction)
        )
        crowd = np.array([segment.crowd for segment in truth.segments], bool)
        # IGNORE and UNLABELLED take the first two rows and columns.
        shape = (len(true_class) - IGNORE, len(predicted_class) - IGNORE)
        lengths, true_ids, ids = runs_of(truth.ids, prediction.ids)
        cells = (true_ids.astype(int) - IGNORE) * shape[1] + (ids - IGNORE)
        table = count_runs(cells, lengths, shape[0] * shape[1]).reshape(shape)
        shared, true_area, area = table[2:, 2:], table[2:].sum(axis=1), table[:, 2:].sum(axis=0)
        on_void = table[0, 2:] + shared[true_class < 0].sum(axis=0)

        same = (true_class[:, None] == predicted_class) & (predicted_class >= 0)
        iou = shared / np.maximum(true_area[:, None] + area - shared - on_void, 1)
        matched = same & ~crowd[:, None] & (iou > 0.5)
        # Of several crowds of one class, panopticapi remembers only the last.
        last_crowds = list({true_class[i]: i for i in np.flatnonzero(crowd)}.values())
        excused = 2 * (on_void + (shared * same)[last_crowds].sum(axis=0)) > area

        hits, misses, false, ious = self.counts
        hit_classes = true_class[matched.nonzero()[0]]
        np.add.at(hits, hit_classes, 1)
        np.add.at(ious, hit_classes, (iou[matched] * IOU_UNITS).round().astype(np.int64))
        np.add.at(misses, true_class[(true_class >= 0) & ~crowd & ~matched.any(axis=1)], 1)
        wrong = (predicted_class >= 0) & ~excused & ~matched.any(axis=0)
        np.add.at(false, predicted_class[wrong], 1)

    def scores(self, things: Collection[str]) -> Scores:
        classes = {name: self._of(index) for name, index in self._index.items()}

        def means(names: Collection[str]) -> dict[str, float | None]:
            return {measure: mean(classes[name][measure] for name in names) for measure in MEASURES}

        details: dict[str, Any] = {
            **{measure: means(classes)[measure] for measure in MEASURES[1:]},
            "things": means([name for name in classes if name in things]),
            "stuff": means([name for name in classes if name not in things]),
            "per_class": classes,
        }
        return Scores("pq", {name: of["pq"] for name, of in classes.items()}, details=details)

    def _of(self, index: int) -> dict[str, float | None]:
        hits, misses, false, units = self.counts[:, index].tolist()
        iou, total = units / IOU_UNITS, hits + (misses + false) / 2
        if not total:
            return dict.fromkeys(MEASURES)
        return {"pq": 100 * iou / total, "sq": 100 * iou / max(hits, 1), "rq": 100 * hits / total}
