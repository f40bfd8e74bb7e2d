"""BDD100K's semantic set, in the layouts from before and after 2020, and as its archives unpack."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.images import image_size
from segrow.data.readers.cityscapes import CLASSES
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, paired
from segrow.data.readers.places import unlisted_note
from segrow.data.sample import by_position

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
    *(
        (images, f"{inside}{masks}", suffix, code)
        for masks, suffix, code in (
            ("labels", "_train_id", VALUES),
            ("color_labels", "_train_color", COLOURS),
            ("labels", "", VALUES),
        )
        # Each archive may have been unpacked into a folder of its own.
        for images in ("10k", "*/10k")
        for inside in ("", "*seg*/")
    ),
)
"""The image folder, the mask folder, the masks' suffix and their code, best first."""


def find_splits(root: Path) -> dict[str, Opener]:
    # The old layout may be named by its seg/ folder.
    root = root.resolve().parent if root.resolve().name == "seg" else root
    splits: dict[str, Opener] = {}
    for (images, masks, suffix, code), name in product(LAYOUTS, ("train", "val")):
        photos = next(root.glob(f"{images}/{name}"), None)
        mask = photos and next(root.glob(f"{masks}/{name}/*{suffix}.png"), None)
        if photos and mask:
            splits.setdefault(name, partial(_open, photos, mask.parent, suffix, code))
    return splits


def _open(images: Path, masks: Path, suffix: str, code: MaskCode) -> Dataset:
    """The official download has a few images without a fitting mask, which are left out."""
    image_files = by_stem(images)
    pairs = paired(image_files, by_stem(masks, suffix))
    fitting = {id: pair for id, pair in pairs.items() if image_size(pair[0]) == image_size(pair[1])}
    skipped = [path for id, path in image_files.items() if id not in fitting]
    notes = unlisted_note(images, skipped, "mask of their size")
    return replace(code.dataset(images, fitting), notes=notes)
