"""Recognising a data set's format from its folder or annotation file, and opening its splits."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from segrow.data.copies import copy_notes
from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, skipped_notes
from segrow.data.names import is_void
from segrow.data.readers import (
    ade20k,
    bdd100k,
    camvid,
    cityscapes,
    coco,
    coco_panoptic,
    cvat,
    label_studio,
    labelme,
    plain,
    predictions,
    roboflow,
    supervisely,
    voc,
    voc_boxes,
    yolo,
)
from segrow.data.sample import Sample
from segrow.utils.errors import SegrowError, listed, unknown
from segrow.utils.files import PathLike, existing, visible_entries

Splits = Mapping[str, Callable[[], Dataset]]
"""Each split's name, and how to open it. A set without splits has the one split "all"."""

READERS: dict[str, Callable[[Path], Splits]] = {
    "predictions": predictions.find_splits,
    "voc": voc.find_splits,
    "roboflow": roboflow.find_splits,
    "cityscapes": cityscapes.find_splits,
    "ade20k": ade20k.find_splits,
    "colour-masks": partial(plain.find_splits, coloured=True),
    "plain": plain.find_splits,
    "bdd100k": bdd100k.find_splits,
    "coco-panoptic": coco_panoptic.find_splits,
    "camvid": camvid.find_splits,
    "yolo": yolo.find_splits,
    "supervisely": supervisely.find_splits,
}
"""Formats with a layout of their own. A reader returns no splits for a path in another format."""

SEARCHERS: dict[str, Callable[[Path], Splits]] = {
    "labelme": labelme.find_splits,
    "label-studio": label_studio.find_splits,
    "coco": coco.find_splits,
    "cvat": cvat.find_splits,
    "voc-boxes": voc_boxes.find_splits,
}
"""Formats whose annotation files may lie anywhere. They are tried last."""

WRAPPING_FOLDERS = 2
EXPECTED_SUFFIXES = (*IMAGE_SUFFIXES, ".tsv", ".names", ".cache")


def add_reader(name: str, read: Callable[[Path], Mapping[str, Sequence[Sample]]]) -> None:
    """Add a format. `read` gives each split's samples, or no splits for a path in another one."""
    READERS[name] = lambda path: {
        split: partial(Dataset.from_samples, samples) for split, samples in read(path).items()
    }


def recognise(path: PathLike, *, with_boxes: bool = False) -> tuple[str, Splits]:
    """The format and splits of the data set at `path`, or in the folders that wrap it."""
    places = [root := existing(path)]
    while len(places) <= WRAPPING_FOLDERS and places[-1].is_dir():
        inner = [entry for entry in visible_entries(places[-1]) if entry.is_dir()]
        if len(inner) != 1:
            break
        places += inner
    for readers in (READERS, SEARCHERS):
        for place in places:
            for name, reader in readers.items():
                if splits := reader(place):
                    return name, {k: partial(_tidied, one, with_boxes) for k, one in splits.items()}
    for place in places:
        plain.refuse_unnamed(place)
    held = listed([entry.name for entry in visible_entries(root)]) if root.is_dir() else ""
    raise SegrowError(
        f"{root} is in no format that segrow reads{f'. It holds {held}' if held else ''}. Expected "
        "images/, masks/ and classes.txt or a colour table; an export of COCO, LabelMe, YOLO-seg, "
        "CVAT, Roboflow, Supervisely or Label Studio; or CamVid, Cityscapes, BDD100K, PASCAL VOC, "
        "ADE20K or COCO panoptic in their own layouts."
    )


def _tidied(opener: Callable[[], Dataset], with_boxes: bool) -> Dataset:
    """What holds for every format: `void` is no class, and skipped files are named."""
    data = opener()
    if data.refusal and not with_boxes:
        raise SegrowError(data.refusal)
    names = {theirs: ours for theirs, ours in data.names.items() if not is_void(ours)}
    notes = [*data.notes, *copy_notes(data), *_skipped_notes(data)]
    if void := [name for name in data.names if name not in names and name[0] != "_"]:
        notes.append(
            f"{data.name}: {listed(void)} marks pixels to ignore. If it is a class, rename it."
        )
    return replace(data, names=names, notes=notes)


def _skipped_notes(data: Dataset) -> list[str]:
    """Notes on files among the photos that are in no format that segrow reads."""
    photos = {Path(record.origin).absolute().parent for record in data.records if record.sources}
    if Path(data.name).is_dir():
        return skipped_notes(Path(data.name), EXPECTED_SUFFIXES)
    return skipped_notes(Path(os.path.commonpath(photos)), EXPECTED_SUFFIXES) if photos else []


def find_splits(path: PathLike) -> Splits:
    return recognise(path)[1]


def open_split(
    path: PathLike,
    split: str | None,
    defaults: tuple[str, ...],
    advice: str = "Choose one with --split.",
) -> Dataset:
    """Open `split`, or else the first of `defaults` that the data set has and that is not empty."""
    splits = find_splits(path)
    if split is not None and split not in splits:
        raise unknown("split", split, splits, str(path))
    names = [split] if split else [name for name in defaults if name in splits]
    if not names:
        raise SegrowError(
            f"{path} has no {defaults[0]} split, only {listed(list(splits))}. {advice}"
        )
    first = splits[names[0]]()
    opened = chain([first], (splits[name]() for name in names[1:]))
    return next((data for data in opened if len(data) or data.problems), first)
