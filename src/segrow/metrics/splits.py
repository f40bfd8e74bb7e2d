"""Scoring predictions on a whole split, which several processes may share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels
from segrow.data.scan import raise_problems
from segrow.metrics.miou import ConfusionMatrix
from segrow.metrics.pq import PanopticQuality
from segrow.metrics.scores import Scores
from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError, listed
from segrow.utils.progress import track

MaskPairs = Callable[[Sequence[int]], Iterable[tuple[Labels, NDArray[Any]]]]
"""Gives the truth and the predicted mask of the images at some positions in a split."""
SegmentPairs = Callable[[Sequence[int]], Iterable[tuple[Labels, Labels]]]


def score_masks(pairs: MaskPairs, classes: Sequence[str], data: Dataset) -> Scores:
    """mIoU at full resolution."""
    matrix = ConfusionMatrix(classes, data.classes, has_background=data.has_background)
    _add_all(matrix, pairs, classes, data)
    return Scores("miou", matrix.iou())


def score_segments(pairs: SegmentPairs, classes: Sequence[str], data: Dataset) -> Scores:
    """PQ at full resolution."""
    quality = PanopticQuality([name for name in classes if name in data.classes])
    _add_all(quality, pairs, classes, data)
    return quality.scores(data.thing_classes)


def check_shared_classes(data: Dataset, predicted: Sequence[str]) -> None:
    if set(predicted).isdisjoint(data.classes):
        ours = [name for name in predicted if name != BACKGROUND]
        raise SegrowError(
            f"{data.name} labels {listed(data.classes)}, but the predictions are of "
            f"{listed(ours)}. Match their names with --map theirs=ours."
        )


def _add_all(
    metric: ConfusionMatrix | PanopticQuality,
    pairs: Callable[[Sequence[int]], Iterable[tuple[Labels, Any]]],
    classes: Sequence[str],
    data: Dataset,
) -> None:
    raise_problems(data, [])
    check_shared_classes(data, classes)

    def count_share() -> NDArray[Any]:
        share = process_group().share(range(len(data)))
        for truth, prediction in track(pairs(share), len(share), "Scoring"):
            metric.add(truth, prediction)
        return metric.counts.copy()

    metric.counts[:] = sum(process_group().gather(count_share))
