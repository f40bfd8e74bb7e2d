"""Recognising a data set's format from its folder or annotation file, and opening its splits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.readers import (
    ade20k,
    bdd100k,
    camvid,
    cityscapes,
    coco,
    coco_panoptic,
    colour_masks,
    label_studio,
    labelme,
    plain,
    roboflow,
    voc,
    yolo,
)
from segrow.data.sample import Sample
from segrow.errors import SegrowError, listed, unknown
from segrow.files import PathLike, existing, visible_entries

Splits = Mapping[str, Callable[[], Dataset]]
"""Each split's name, and how to open it. A set without splits has the one split "all"."""

READERS: dict[str, Callable[[Path], Splits]] = {
    "voc": voc.find_splits,
    "roboflow": roboflow.find_splits,
    "colour-masks": colour_masks.find_splits,
    "plain": plain.find_splits,
    "cityscapes": cityscapes.find_splits,
    "bdd100k": bdd100k.find_splits,
    "ade20k": ade20k.find_splits,
    "coco-panoptic": coco_panoptic.find_splits,
    "camvid": camvid.find_splits,
    "yolo": yolo.find_splits,
}
"""Formats with a layout of their own. A reader returns no splits for a path in another format."""

SEARCHERS: dict[str, Callable[[Path], Splits]] = {
    "labelme": labelme.find_splits,
    "label-studio": label_studio.find_splits,
    "coco": coco.find_splits,
}
"""Formats whose JSON files may lie anywhere. They are tried last."""

WRAPPING_FOLDERS = 2


def add_reader(name: str, read: Callable[[Path], Mapping[str, Sequence[Sample]]]) -> None:
    """`read` gives each split's samples, or no splits for a path in another format."""
    READERS[name] = lambda path: {
        split: partial(Dataset.from_samples, samples) for split, samples in read(path).items()
    }


def recognise(path: PathLike) -> tuple[str, Splits]:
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
                    return name, splits
    held = listed([entry.name for entry in visible_entries(root)]) if root.is_dir() else ""
    raise SegrowError(
        f"{root} is in no format that segrow reads{f'. It holds {held}' if held else ''}. Expected "
        "images/, masks/ and classes.txt or a colour table; an export of COCO, LabelMe, YOLO-seg, "
        "CVAT masks, Roboflow masks or Label Studio; or CamVid, Cityscapes, BDD100K, PASCAL VOC, "
        "ADE20K or COCO panoptic in their own layouts."
    )


def find_splits(path: PathLike) -> Splits:
    return recognise(path)[1]


def open_split(
    path: PathLike,
    split: str | None,
    defaults: tuple[str, ...],
    advice: str = "Choose one with --split.",
) -> Dataset:
    """Open `split`, or else the first of `defaults` that the data set has."""
    splits = find_splits(path)
    if split is not None and split not in splits:
        raise unknown("split", split, splits, str(path))
    chosen = split or next((name for name in defaults if name in splits), None)
    if chosen is None:
        raise SegrowError(
            f"{path} has no {defaults[0]} split, only {listed(list(splits))}. {advice}"
        )
    return splits[chosen]()
