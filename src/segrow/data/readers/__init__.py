"""Recognising a data set's format from its folder, and opening its splits."""

from collections.abc import Callable, Mapping
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.readers import ade20k, bdd100k, camvid, cityscapes, coco_panoptic, plain, voc
from segrow.errors import SegrowError, listed, unknown
from segrow.files import PathLike, existing, visible_entries

Splits = Mapping[str, Callable[[], Dataset]]
"""Each split's name, and how to open it. A set without splits has the one split "all"."""

READERS: dict[str, Callable[[Path], Splits]] = {
    "plain": plain.find_splits,
    "cityscapes": cityscapes.find_splits,
    "bdd100k": bdd100k.find_splits,
    "voc": voc.find_splits,
    "ade20k": ade20k.find_splits,
    "coco-panoptic": coco_panoptic.find_splits,
    "camvid": camvid.find_splits,
}
"""A reader returns no splits for a folder that is not in its format."""

TRAINING_SPLITS = ("train", "training", "all")
HELD_OUT_SPLITS = ("val", "valid", "validation", "test")
WRAPPING_FOLDERS = 2


def find_splits(path: PathLike) -> Splits:
    """The splits of the data set at `path`, or in the folders that its archive wrapped it in."""
    root = folder = existing(path)
    if not root.is_dir():
        raise SegrowError(f"{root} is a file. A data set is a folder.")
    for _ in range(1 + WRAPPING_FOLDERS):
        for reader in READERS.values():
            if splits := reader(folder):
                return splits
        inner = [entry for entry in visible_entries(folder) if entry.is_dir()]
        if len(inner) != 1:
            break
        folder = inner[0]
    found = listed([entry.name for entry in visible_entries(root)]) or "nothing"
    raise SegrowError(
        f"{root} is in no format that segrow reads. It holds {found}. Expected images/, masks/ "
        "and classes.txt, or CamVid, Cityscapes, BDD100K, PASCAL VOC, ADE20K or COCO panoptic "
        "in their own layouts."
    )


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
