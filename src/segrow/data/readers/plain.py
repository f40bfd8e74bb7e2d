"""Photos, their masks, and a file that names the classes or gives their colours."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, find_images
from segrow.data.mask_files import MASK_SUFFIXES
from segrow.data.readers import yolo
from segrow.data.readers.class_files import find_class_list, lacking_names
from segrow.data.readers.class_lists import YAML_SUFFIXES
from segrow.data.readers.mask_codes import mask_code
from segrow.data.readers.mask_folders import Place, find_places
from segrow.data.readers.pairs import MaskCode, Opener
from segrow.data.readers.places import TRAINING_SPLITS, shows_yaml_key, split_named, unlisted_note
from segrow.utils.files import visible_entries


def find_splits(root: Path, *, coloured: bool = False) -> dict[str, Opener]:
    """Open a plain set's splits: only if it has a table of colours, or else only if it has none."""
    places = find_places(root) if root.is_dir() else {}
    classes = find_class_list(root) if places else None
    if classes is None or bool(classes.colours) != coloured:
        return {}
    # A YAML file that names the splits is YOLO's, and so are masks that only picture its rows.
    has_splits = classes.path.suffix.lower() in YAML_SUFFIXES and shows_yaml_key(
        classes.path, "train|masks_dir"
    )
    if has_splits or (not coloured and _are_beside_rows(root, places)):
        return {}
    code = cache(lambda: mask_code(classes, _mask_files(places)))
    return {name: partial(_open, place, code, name) for name, place in places.items()}


def refuse_unnamed(root: Path) -> None:
    """Raise if `root` holds photos and masks, for which no reader has found names."""
    if places := find_places(root) if root.is_dir() else {}:
        raise lacking_names(root, _mask_files(places))


def _are_beside_rows(root: Path, places: Mapping[str, Place]) -> bool:
    return yolo.has_rows(root) and not any(
        "masks" in p.masks.relative_to(root).parts for p in places.values()
    )


def _mask_files(places: Mapping[str, Place]) -> list[Path]:
    files = (
        place.files()[1].values()
        if place.masks == place.photos
        else find_images(place.masks, MASK_SUFFIXES)
        for place in places.values()
        if place.masks.is_dir()
    )
    return list(dict.fromkeys(path for paths in files for path in paths))


def _open(place: Place, code: Callable[[], MaskCode], split: str) -> Dataset:
    photos, masks = place.files()
    # A split whose labels are withheld.
    if not masks and split not in TRAINING_SPLITS:
        return replace(
            code().dataset(place.photos, {}),
            notes=unlisted_note(place.photos, photos.values(), "mask"),
        )
    data = code().pair(place.photos, photos, masks, place.masks)
    if split not in TRAINING_SPLITS or split_named(place.photos.name.lower()) is None:
        return data
    loose = [p for p in visible_entries(place.photos.parent) if p.suffix.lower() in IMAGE_SUFFIXES]
    return replace(
        data, notes=[*data.notes, *unlisted_note(place.photos.parent, loose, "split folder")]
    )
