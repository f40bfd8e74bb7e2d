"""Ultralytics' semantic form: YOLO's YAML file, with a folder of masks beside images/."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from segrow.data.dataset import Dataset
from segrow.data.readers.class_lists import ClassList
from segrow.data.readers.mask_codes import mask_code
from segrow.data.readers.mask_folders import find_mask_folder
from segrow.data.readers.pairs import MaskCode, by_stem, masks_by_stem, paired
from segrow.data.readers.places import path_parts
from segrow.data.readers.yolo_labels import images_folder
from segrow.data.sample import ignore_value
from segrow.utils.errors import SegrowError


def mask_folders(photos: Sequence[Path], masks_dir: str | None) -> dict[Path, Path]:
    """For each folder that holds the photos, the one that holds their masks."""
    homes = {photo.parent: photo for photo in photos}.values()
    tops = dict.fromkeys(images_folder(photo) or photo.absolute().parent for photo in homes)
    if masks_dir:
        return {top: top.parent.joinpath(*path_parts(masks_dir)) for top in tops}
    return {top: folder for top in tops if (folder := find_mask_folder(top.parent))}


def read_code(classes: ClassList, tree: Mapping[str, Any], folders: Sequence[Path]) -> MaskCode:
    """The masks' code, where `label_mapping` takes a value to a key of `names`, or to ignore."""
    mapping, names = tree.get("label_mapping") or {}, dict(classes.names)
    ignored = ("ignore_label", str(ignore_value(len(names))), "-1")
    try:
        for value, target in mapping.items():
            names[int(value)] = "ignore" if target in ignored else classes.names[int(target)]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SegrowError(
            f"{classes.path}: 'label_mapping' must map mask values to the numbers of 'names', "
            "or to ignore_label."
        ) from None
    return mask_code(
        replace(classes, names=names, numbered=classes.numbered or bool(mapping)),
        [path for folder in folders for path in masks_by_stem(folder).values()],
    )


def open_masks(
    source: Path,
    folders: Mapping[Path, Path],
    code: Callable[[], MaskCode],
    photos: Sequence[Path],
    problems: Sequence[str],
) -> Dataset:
    wanted = {photo.absolute() for photo in photos}
    pairs: dict[str, tuple[Path, Path]] = {}
    for top, folder in folders.items():
        for id, pair in paired(by_stem(top), masks_by_stem(folder)).items():
            if pair[0] in wanted:
                pairs[id if id not in pairs else f"{id}~{len(pairs)}"] = pair
    where = next(iter(folders.values()), source.parent)
    lacking = sorted(wanted.difference(photo for photo, _ in pairs.values()))
    return code().dataset(
        source, pairs, [*problems, *(f"{p} has no mask in {where}." for p in lacking)]
    )
