"""The ADE20K challenge set. Panoptic labels are built from its masks and its instance files."""

from functools import partial
from pathlib import Path

import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.images import read_image, read_mask
from segrow.data.names import name_key
from segrow.data.readers.pairs import MaskCode, Opener
from segrow.data.sample import Labels, Segment, values_in
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_text

CLASS_COUNT = 150
STUFF = (
    1, 2, 3, 4, 5, 6, 7, 10, 12, 14, 17, 18, 22, 26, 27, 29, 30, 35, 41, 47, 49, 52, 53, 55, 60,
    61, 62, 64, 69, 78, 80, 85, 92, 95, 97, 100, 101, 102, 106, 107, 110, 114, 115, 118, 123, 129,
    132, 141, 142, 146,
)  # fmt: skip
THINGS = [value for value in range(1, CLASS_COUNT + 1) if value not in STUFF]
"""An instance file's red value k is the k-th of these."""
SPLITS = {"train": "training", "val": "validation"}


def find_splits(root: Path) -> dict[str, Opener]:
    if (root / "ADEChallengeData2016").is_dir():
        root = root / "ADEChallengeData2016"
    if not (root / "objectInfo150.txt").exists():  # Other sets borrow its folders' names.
        return {}
    return {
        name: partial(_open, root, folder)
        for name, folder in SPLITS.items()
        if (root / "images" / folder).is_dir() and (root / "annotations" / folder).is_dir()
    }


def _open(root: Path, folder: str) -> Dataset:
    names = dict(enumerate(_read_names(root / "objectInfo150.txt"), 1))
    masks = root / "annotations" / folder
    data = MaskCode({0: None, **names}).pair_folders(root / "images" / folder, masks)
    # The instances come in an archive of their own, which may be unpacked inside or beside.
    for place in (root, root.resolve().parent):
        if (instances := place / "annotations_instance" / folder).is_dir():
            files = {r.id: (masks / f"{r.id}.png", instances / f"{r.id}.png") for r in data.records}
            things = [names[value] for value in THINGS]
            return data.with_instances(things, partial(_read_instances, names=names), files)
    return data


def _read_names(path: Path) -> list[str]:
    """Each class's first synonym, or all of them where that is another class's first too."""
    lines = [line for line in read_text(path).splitlines()[1:] if line.strip()]
    full = [line.split(maxsplit=4)[-1].strip() for line in lines]
    short = [name.split(",")[0] for name in full]
    keys = [name_key(name) for name in short]
    names = [full[i] if keys.index(keys[i]) < i else name for i, name in enumerate(short)]
    if len(set(names)) != CLASS_COUNT or len(names) != CLASS_COUNT:
        raise SegrowError(f"{path} must list {CLASS_COUNT} classes below its header.")
    return names


def _read_instances(mask_file: Path, instance_file: Path, names: dict[int, str]) -> Labels:
    """Stuff from the mask, under the instances. Things that no instance covers are void."""
    mask, pixels = read_mask(mask_file), read_image(instance_file)
    category, instance = pixels[..., 0], pixels[..., 1]
    if instance.shape != mask.shape:
        raise SegrowError(f"{instance_file} is not the size of {mask_file}.")
    first_instance = 2**16
    merged = np.where(instance > 0, first_instance + instance.astype(np.int32), mask)
    segments = {
        value: Segment(names[value]) for value in values_in(mask[instance == 0]) if value in STUFF
    }
    for value in values_in(instance[instance > 0]):
        red = int(np.bincount(category[instance == value]).argmax())
        if not 1 <= red <= len(THINGS):
            raise SegrowError(f"{instance_file} holds a category that ADE20K lacks: {red}.")
        segments[first_instance + value] = Segment(names[THINGS[red - 1]])
    return Labels.from_segments(merged, segments, names.values(), ~np.isin(merged, list(segments)))
