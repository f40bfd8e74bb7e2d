"""CamVid with 11 classes, in SegNet's layout: train/ beside trainannot/, and so on."""

from functools import partial
from pathlib import Path

from segrow.data.readers.pairs import MaskCode, Opener

CLASSES = [
    "sky",
    "building",
    "pole",
    "road",
    "pavement",
    "tree",
    "sign",
    "fence",
    "car",
    "pedestrian",
    "bicyclist",
]
CODE = MaskCode({**dict(enumerate(CLASSES)), len(CLASSES): None, 255: None})


def find_splits(root: Path) -> dict[str, Opener]:
    return {
        name: partial(CODE.pair_folders, root / name, root / f"{name}annot")
        for name in ("train", "val", "test")
        if (root / name).is_dir() and (root / f"{name}annot").is_dir()
    }
