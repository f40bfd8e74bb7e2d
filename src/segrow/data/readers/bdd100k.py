"""BDD100K's semantic set, in the layouts from before and after 2020."""

from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.images import image_size
from segrow.data.readers.cityscapes import CLASSES
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, paired
from segrow.data.sample import by_position
from segrow.errors import listed
from segrow.progress import log

VALUES = MaskCode(by_position(list(CLASSES)))
COLOURS = MaskCode(
    VALUES.meanings,
    {(0, 0, 0): 255} | {colour: value for value, (_, colour) in enumerate(CLASSES.values())},
)
LAYOUTS = (
    ("images/10k", "labels/sem_seg/masks", "", VALUES),
    ("images/10k", "labels/sem_seg/colormaps", "", COLOURS),
    ("seg/images", "seg/labels", "_train_id", VALUES),
    ("seg/images", "seg/color_labels", "_train_color", COLOURS),
)
"""The image folder, the mask folder, the masks' suffix and their code, best first."""


def find_splits(root: Path) -> dict[str, Opener]:
    # The old layout may be named by its seg/ folder.
    root = root.resolve().parent if root.resolve().name == "seg" else root
    return {
        name: partial(_open, root / images / name, root / masks / name, suffix, code)
        for images, masks, suffix, code in reversed(LAYOUTS)
        for name in ("train", "val")
        if (root / images / name).is_dir() and (root / masks / name).is_dir()
    }


def _open(images: Path, masks: Path, suffix: str, code: MaskCode) -> Dataset:
    """The official download has a few images without a fitting mask, which are left out."""
    image_files = by_stem(images)
    pairs = paired(image_files, by_stem(masks, suffix))
    fitting = {id: pair for id, pair in pairs.items() if image_size(pair[0]) == image_size(pair[1])}
    if skipped := [path.name for id, path in image_files.items() if id not in fitting]:
        log.warning("Left out of %s, with no mask of their size: %s.", images, listed(skipped))
    return code.dataset(images, fitting)
