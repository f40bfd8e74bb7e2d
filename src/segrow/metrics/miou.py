"""Intersection over union from one confusion matrix for a whole data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segrow.data.names import BACKGROUND
from segrow.data.runs import runs_of
from segrow.data.sample import Labels


class ConfusionMatrix:
    """Counts pixels by true and predicted class, over the classes that both sides have.

    Pixels of a class that the predictor lacks are ignored. A predicted class that the data lacks
    counts as the data's background, or as a miss where the data has none.
    """

    def __init__(
        self, predicted: Sequence[str], labelled: Sequence[str], *, has_background: bool
    ) -> None:
        self.classes = [name for name in predicted if name in labelled]
        self._index = {name: index for index, name in enumerate(self.classes)}
        self._background = len(self.classes)
        self._nothing = self._background + 1  # As a row: not scored. As a column: unassigned.
        self._unlabelled = self._background if has_background else self._nothing
        self._scores_background = has_background and BACKGROUND in predicted
        columns = [self._index.get(name, self._unlabelled) for name in predicted]
        self._columns = np.array([*columns, self._nothing], np.int32)
        self.counts = np.zeros((self._nothing + 1, self._nothing + 1), np.int64)

    def add(self, truth: Labels, prediction: NDArray[Any]) -> None:
        """Count one image. `prediction` holds positions in the classes, or larger for none."""
        own = [self._index.get(segment.name, self._nothing) for segment in truth.segments]
        lengths, ids, predicted = runs_of(truth.ids, prediction)
        rows = np.array([*own, self._nothing, self._unlabelled]).take(ids)
        cells = rows * len(self.counts) + self._columns.take(predicted, mode="clip")
        np.add.at(self.counts.reshape(-1), cells, lengths)

    def iou(self) -> dict[str, float | None]:
        """Each class's IoU in percent, or None if it is in neither truth nor prediction."""
        scored = self.counts[: self._nothing]
        hits = scored.diagonal()
        unions = scored.sum(axis=1) + scored.sum(axis=0)[: self._nothing] - hits
        index = ({BACKGROUND: self._background} if self._scores_background else {}) | self._index
        return {
            name: float(100 * hits[i] / unions[i]) if unions[i] else None
            for name, i in index.items()
        }
