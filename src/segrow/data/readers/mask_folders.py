"""Where photos and their masks lie, under the folder names that people give them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from segrow.data.images import IMAGE_SUFFIXES, find_images
from segrow.data.mask_files import MASK_SUFFIXES
from segrow.data.readers.pairs import by_stem, masks_by_stem
from segrow.data.readers.places import SPLIT_NAMES, TRAINING_SPLITS, split_named
from segrow.data.readers.stems import is_mask_stem, pair_stems
from segrow.utils.files import visible_entries

PHOTO_FOLDERS = (
    *("image", "img", "photo", "picture", "jpegimage", "pngimage", "imgdir", "frame", "rgb"),
    *("rgbimage", "input", "original", "originalimage", "raw", "stillsrawfull", "x"),
)
MASK_FOLDERS = (
    *("mask", "label", "annotation", "anndir", "ann", "annot", "gt", "groundtruth", "seg"),
    *("segmentation", "segmentationmask", "segmask", "segmap", "semantic", "semanticmask"),
    *("labelimage", "labelimagessemantic", "maskimage", "target", "labeledapprovedfull", "y"),
)
"""The usual folder names, best first, in lower case and without signs, digits or plural s."""
SPLIT_AFFIX = "train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"


class Place(NamedTuple):
    """One split's folders. They are the same one where masks lie among the photos."""

    photos: Path
    masks: Path

    def files(self) -> tuple[dict[str, Path], dict[str, Path]]:
        """The photos and the masks, by stem."""
        photos = by_stem(self.photos)
        if self.photos != self.masks:
            return photos, masks_by_stem(self.masks)
        masks = {stem: path for stem, path in photos.items() if is_mask_stem(stem)}
        return {stem: path for stem, path in photos.items() if stem not in masks}, masks


def find_places(root: Path) -> dict[str, Place]:
    """Each split's folders. Splits may be below the two folders, above them, or in their names."""
    folders = _sub_folders(root)
    if place := _side_by_side(folders):
        return _split_below(place)
    splits = {n: f for n, f in name_splits(folders).items() if _split_of(f.name)}
    above = {name: place for name, f in splits.items() if (place := _side_by_side(_sub_folders(f)))}
    if found := above or _split_in_names(folders):
        return found
    among = {name: Place(folder, folder) for name, folder in (splits or {"all": root}).items()}
    return {name: place for name, place in among.items() if _holds_pairs(place.photos)}


def find_mask_folder(parent: Path) -> Path | None:
    """The folder of masks that `parent` holds."""
    return _best(_sub_folders(parent), MASK_FOLDERS)


def name_splits(folders: Sequence[Path]) -> dict[str, Path]:
    """Each folder's split, as train for `trainingset`. A folder that names none keeps its name."""
    names = [_split_of(folder.name) for folder in folders]
    return {
        name if name and names.count(name) == 1 else folder.name.lower(): folder
        for name, folder in zip(names, folders, strict=True)
    }


def _sub_folders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()] if folder.is_dir() else []


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _split_of(name: str) -> str | None:
    return split_named(_letters(name))


def _best(folders: Sequence[Path], kinds: Sequence[str], split: str = "") -> Path | None:
    """The first of `kinds` that holds an image. With `split`, the name must have that word too."""
    named = {_letters(folder.name): folder for folder in reversed(folders)}
    words = (word for kind in kinds for word in (f"{kind}s", kind))
    names = (name for word in words for name in (split + word, word + split))
    return next(
        (named[n] for n in names if n in named and any(find_images(named[n], MASK_SUFFIXES))), None
    )


def _side_by_side(folders: Sequence[Path]) -> Place | None:
    photos, masks = _best(folders, PHOTO_FOLDERS), _best(folders, MASK_FOLDERS)
    return Place(photos, masks) if photos and masks else None


def _split_below(place: Place) -> dict[str, Place]:
    photos, masks = (name_splits(_sub_folders(folder)) for folder in place)
    # A lone test1/ is the name of an experiment.
    usual = any(folder.name.lower() in SPLIT_NAMES for folder in photos.values())
    if not (usual or any(name in TRAINING_SPLITS for name in photos)):
        return {"all": place}
    # Masks may all lie in one folder, whatever their photos' splits.
    is_flat = SPLIT_NAMES.isdisjoint(masks)
    return {
        name: Place(folder, place.masks if is_flat else masks.get(name, place.masks / folder.name))
        for name, folder in photos.items()
    }


def _split_in_names(folders: Sequence[Path]) -> dict[str, Place]:
    """Find splits named as in train_images/ and train_masks/, or train/ and trainannot/."""
    words = (re.search(SPLIT_AFFIX, folder.name.lower()) for folder in folders)
    places = {}
    for word in dict.fromkeys(match[0] for match in words if match):
        photos, masks = (
            _best(folders, (*PHOTO_FOLDERS, ""), word),
            _best(folders, MASK_FOLDERS, word),
        )
        if photos and masks:
            places[split_named(word) or word] = Place(photos, masks)
    return places


def _holds_pairs(folder: Path) -> bool:
    """Whether photos and masks lie in `folder` itself. Its subfolders could be anything."""
    stems = {path.stem for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES}
    masks = set(filter(is_mask_stem, stems))
    return bool(pair_stems(stems - masks, masks))
