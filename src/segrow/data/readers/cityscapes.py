"""Cityscapes: leftImg8bit/ and gtFine/, read from the labelIds and instanceIds files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.images import Colour, read_mask
from segrow.data.readers.pairs import MaskCode, Opener, by_stem
from segrow.data.sample import Labels, Segment, values_in

CLASSES: dict[str, tuple[int, Colour]] = {
    "road": (7, (128, 64, 128)),
    "sidewalk": (8, (244, 35, 232)),
    "building": (11, (70, 70, 70)),
    "wall": (12, (102, 102, 156)),
    "fence": (13, (190, 153, 153)),
    "pole": (17, (153, 153, 153)),
    "traffic light": (19, (250, 170, 30)),
    "traffic sign": (20, (220, 220, 0)),
    "vegetation": (21, (107, 142, 35)),
    "terrain": (22, (152, 251, 152)),
    "sky": (23, (70, 130, 180)),
    "person": (24, (220, 20, 60)),
    "rider": (25, (255, 0, 0)),
    "car": (26, (0, 0, 142)),
    "truck": (27, (0, 0, 70)),
    "bus": (28, (0, 60, 100)),
    "train": (31, (0, 80, 100)),
    "motorcycle": (32, (0, 0, 230)),
    "bicycle": (33, (119, 11, 32)),
}
"""The 19 scored classes in train-id order, each with its label id and colour."""

CODE = MaskCode(
    dict.fromkeys([*range(34), 255]) | {label_id: name for name, (label_id, _) in CLASSES.items()}
)
THINGS = list(CLASSES)[11:]
FIRST_INSTANCE = 1000


def find_splits(root: Path) -> dict[str, Opener]:
    images, masks = root / "leftImg8bit", root / "gtFine"
    # The labels of `test` are withheld: its files mark nothing that is scored.
    return {
        name: partial(_open, images / name, masks / name)
        for name in ("train", "val")
        if (images / name).is_dir() and (masks / name).is_dir()
    }


def _open(images: Path, masks: Path) -> Dataset:
    data = CODE.pair_folders(images, masks, "_leftImg8bit", "_gtFine_labelIds")
    data = replace(data, file_ids={name: label_id for name, (label_id, _) in CLASSES.items()})
    data = replace(data, file_colours={name: colour for name, (_, colour) in CLASSES.items()})
    if not by_stem(masks, "_gtFine_instanceIds"):
        return data
    files = {r.id: [masks / f"{r.id}_gtFine_instanceIds.png"] for r in data.records}
    return data.with_instances(THINGS, _read_instances, files)


def _read_instances(path: Path) -> Labels:
    """A value is label id * 1000 + instance. A bare label id is stuff, or a crowd of things."""
    mask, segments = read_mask(path), {}
    for value in values_in(mask):
        bare = value < FIRST_INSTANCE
        if name := CODE.meanings.get(value if bare else value // FIRST_INSTANCE):
            segments[value] = Segment(name, crowd=bare and name in THINGS)
    return Labels.from_segments(mask, segments, CLASSES, ~np.isin(mask, list(segments)))
