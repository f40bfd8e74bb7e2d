"""YOLO's layouts: a YAML file of splits and names, or classes.txt beside images/ and labels/."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from segrow.data.dataset import Dataset
from segrow.data.images import find_images
from segrow.data.readers import yolo_masks
from segrow.data.readers.class_lists import YAML_SUFFIXES, ClassList
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import by_split, path_parts, shows_yaml_key, split_named
from segrow.data.readers.yolo_labels import label_files, open_rows
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import read_text, visible_entries
from segrow.utils.yaml_text import read_yaml

Photos = tuple[list[Path], list[str]]
"""A split's photos, and the problems of finding them."""


def find_splits(root: Path) -> dict[str, Opener]:
    files = [
        path
        for path in ([root] if root.is_file() else visible_entries(root))
        if path.suffix.lower() in YAML_SUFFIXES and shows_yaml_key(path, "names|nc|masks_dir")
    ]
    if len(files) > 1:
        names = listed([path.name for path in files])
        raise SegrowError(f"{root} has several YOLO files: {names}. Give one of them as DATA.")
    if files:
        return _from_yaml(files[0])
    lists = (path for path in (root / "classes.txt", root / "labels/classes.txt") if path.is_file())
    if has_rows(root) and (path := next(lists, None)):
        names_by_value = ClassList.read(path).names
        return {
            split: partial(open_rows, root, names_by_value, photos)
            for split, (photos, _) in _in_folders(root).items()
        }
    return {}


def has_rows(root: Path) -> bool:
    """Whether it has images/ and label files, with or without split folders."""
    homes = [root, *(entry for entry in root.glob("*") if split_named(entry.name.lower()))]
    return any((home / "images").is_dir() and any(home.glob("labels/**/*.txt")) for home in homes)


def _in_folders(root: Path) -> dict[str, Photos]:
    photos = list(find_images(root))
    # Masks and plots may lie beside images/.
    inside = [p for p in photos if "images" in map(str.lower, p.relative_to(root).parts)]
    splits = by_split(inside or photos, root, by_folder=True)
    return {split: (paths, []) for split, paths in splits.items()}


def _from_yaml(path: Path) -> dict[str, Opener]:
    tree = read_yaml(path, text_only=True)
    classes = ClassList.of_tree(tree, path)
    splits = _listed_splits(tree, path) or _in_folders(path.parent)
    every = [photo for photos, _ in splits.values() for photo in photos]
    masks_dir = str(tree.get("masks_dir") or "")
    folders = yolo_masks.mask_folders(every, masks_dir)
    open_split: Callable[..., Dataset] = partial(open_rows, path, classes.names)
    if masks_dir or (folders and not label_files(every)[0]):
        code = cache(partial(yolo_masks.read_code, classes, tree, list(folders.values())))
        open_split = partial(yolo_masks.open_masks, path, folders, code)
    return {split: partial(open_split, *found) for split, found in splits.items()}


def _listed_splits(tree: Mapping[str, Any], path: Path) -> dict[str, Photos]:
    home = path.parent
    bases = [home, home.joinpath(*path_parts(str(tree.get("path", ""))))]
    bases += [Path(str(tree.get("path", home)))]
    splits = {}
    for split, other_key in (("train", "training"), ("val", "valid"), ("test", "testing")):
        given = tree.get(split) or tree.get(other_key) or []
        entries = [str(entry) for entry in (given if isinstance(given, list) else [given])]
        places = [_locate(entry, bases) for entry in entries if entry not in ("null", "~")]
        if any(places) or (places and split == "train"):
            splits[split] = _photos_in(dict(zip(entries, places, strict=False)), path)
    return splits


def _locate(entry: str, bases: Sequence[Path]) -> Path | None:
    """The longest ending of `entry` that exists. Its start is often another machine's."""
    parts = path_parts(entry)
    local = [part for part in parts if part != ".."]
    endings = (base.joinpath(*local[i:]) for i in range(max(1, len(local))) for base in bases)
    exact = (base / entry.replace("\\", "/") for base in bases)
    return next((p for options in (endings, exact) for p in options if _exists(p)), None)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Such as a name too long to be one.
        return False


def _photos_in(places: Mapping[str, Path | None], path: Path) -> Photos:
    photos: list[Path] = []
    problems = []
    for entry, place in places.items():
        if place is None:
            problems.append(f"{path} names {entry}, which does not exist.")
        elif place.is_dir():
            photos += find_images(place / "images" if (place / "images").is_dir() else place)
        else:
            for line in filter(None, (x.strip(' \t,;"') for x in read_text(place).splitlines())):
                if photo := _locate(line, [place.parent, path.parent]):
                    photos.append(photo)
                else:
                    problems.append(f"{place} names {line}, which does not exist.")
    return photos, problems
