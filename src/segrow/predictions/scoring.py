"""Scoring a folder of predictions that `predict` or another tool wrote."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from segrow.data.census import raise_problems
from segrow.data.class_lists import read_classes
from segrow.data.dataset import Dataset
from segrow.data.images import read_mask
from segrow.data.readers.coco_panoptic import PanopticFile
from segrow.data.readers.pairs import by_stem
from segrow.data.sample import UNLABELLED, Labels, Sample, Task, ignore_value
from segrow.engine.scoring import score_masks, score_segments
from segrow.errors import SegrowError
from segrow.files import existing, read_json
from segrow.metrics.scores import Scores
from segrow.predictions.writing import NOTE, PANOPTIC

T = TypeVar("T")


def score_folder(folder: Path, data: Dataset, task: Task | None) -> Scores:
    """By default as panoptic if the folder has panoptic.json."""
    if not ((folder / "masks").is_dir() or (folder / PANOPTIC).exists()):
        raise SegrowError(
            f"{folder} is neither a segrow model nor predictions, which are masks/ and "
            f"classes.txt, or panoptic/ and {PANOPTIC}."
        )
    panoptic = task == "panoptic" if task else (folder / PANOPTIC).exists()
    scores = _score_panoptic(folder, data) if panoptic else _score_semantic(folder, data)
    note = read_json(folder / NOTE) if (folder / NOTE).exists() else None
    if isinstance(note, dict) and "base" in note:
        return replace(scores, base_classes=frozenset(note["base"]))
    return scores


def _score_semantic(folder: Path, data: Dataset) -> Scores:
    classes = read_classes(folder / "classes.txt")
    paths = _pair(data, by_stem(folder / "masks"), folder / "masks")

    def read(sample: Sample) -> NDArray[Any]:
        path = paths[sample.id]
        mask = read_mask(path)
        _check_size(mask, sample, path)
        strays = ((mask < 0) | (mask >= len(classes))) & (mask != ignore_value(len(classes)))
        if strays.any():
            raise SegrowError(f"{path} holds a value that no class has: {mask[strays][0]}.")
        return mask

    return score_masks(read, classes, data.renamed({}, classes))


def _score_panoptic(folder: Path, data: Dataset) -> Scores:
    path, data = existing(folder / PANOPTIC), data.for_task("panoptic")
    file = PanopticFile(path, path.with_suffix(""))
    readers = _pair(data, file.readers, path)

    def read(sample: Sample) -> Labels:
        labels = readers[sample.id]()
        _check_size(labels.ids, sample, path)
        if (labels.ids == UNLABELLED).any() or 0 in labels.segment_areas():
            raise SegrowError(f"{path}: the segments of {sample.id} are not those in its PNG.")
        return labels

    return score_segments(read, file.classes, data.renamed({}, file.classes))


def _pair(data: Dataset, predictions: Mapping[str, T], where: Path) -> dict[str, T]:
    """Give each image the prediction whose name is the longest ending of the image's path."""
    unused, paired, problems = dict(predictions), {}, []
    for record in data.records:
        parts = Path(unicodedata.normalize("NFC", record.origin)).with_suffix("").parts
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        if name := next((name for name in (*endings, record.id) if name in unused), None):
            paired[record.id] = unused.pop(name)
        else:
            problems.append(f"{where} has no prediction for {record.origin}.")
    raise_problems(data, problems)
    return paired


def _check_size(predicted: NDArray[Any], sample: Sample, where: Path) -> None:
    if predicted.shape != sample.labels.ids.shape:
        raise SegrowError(f"{where}: the prediction for {sample.id} is not the size of its image.")
