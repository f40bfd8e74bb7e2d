"""YOLO-seg: a text file of normalised polygons for each image, and a YAML file or classes.txt."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segrow.data import rle
from segrow.data.class_lists import read_classes
from segrow.data.dataset import Dataset
from segrow.data.images import find_images, read_image, upright_size
from segrow.data.names import MOST_CLASSES
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import by_split, glimpse, path_parts
from segrow.data.shapes import Drawing, Shape, drawn_dataset, drawn_record
from segrow.errors import SegrowError, listed
from segrow.files import digest, read_text, visible_entries
from segrow.yaml_text import read_yaml

FARTHEST_SHARE = 1.5
"""Tools let points stray a little outside the image."""


def find_splits(root: Path) -> dict[str, Opener]:
    files = [
        path
        for path in ([root] if root.is_file() else visible_entries(root))
        if path.suffix.lower() in (".yaml", ".yml")
        and re.search(r"""(^|[{,])\s*["']?(names|nc)["']?\s*:""", glimpse(path), re.MULTILINE)
    ]
    if len(files) > 1:
        names = listed([path.name for path in files])
        raise SegrowError(f"{root} has several YOLO files: {names}. Give one of them as DATA.")
    if files:
        return _from_yaml(files[0])
    lists = (path for path in (root / "classes.txt", root / "labels/classes.txt") if path.is_file())
    has_rows = any(root.glob("labels/**/*.txt")) and not (root / "masks").is_dir()
    if has_rows and (root / "images").is_dir() and (path := next(lists, None)):
        return _from_folders(root, dict(enumerate(read_classes(path))))
    return {}


def _from_folders(root: Path, names: Mapping[int, str]) -> dict[str, Opener]:
    splits = by_split(find_images(root), root, by_folder=True)
    return {split: partial(_open, root, names, images) for split, images in splits.items()}


def _from_yaml(path: Path) -> dict[str, Opener]:
    tree = read_yaml(path, text_only=True)
    names, home = _names(tree, path), path.parent
    bases = [home, home.joinpath(*path_parts(str(tree.get("path", ""))))]
    bases += [Path(str(tree.get("path", home)))]
    splits: dict[str, Opener] = {}
    for split in ("train", "val", "test"):
        given = tree.get(split) or []
        entries = [str(entry) for entry in (given if isinstance(given, list) else [given])]
        places = [_locate(entry, bases) for entry in entries]
        if any(places) or (places and split == "train"):
            splits[split] = partial(
                _open_places, path, names, dict(zip(entries, places, strict=True))
            )
    return splits or _from_folders(home, names)


def _names(tree: Mapping[str, Any], path: Path) -> dict[int, str]:
    names = tree.get("names")
    if names is None and re.fullmatch("[0-9]{1,9}", count := str(tree.get("nc"))):
        names = [f"class_{index}" for index in range(min(int(count), MOST_CLASSES + 1))]
    pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
    found = {str(key): name for key, name in pairs}
    fits = (re.fullmatch("[0-9]{1,9}", k) and isinstance(v, str) for k, v in found.items())
    if not (isinstance(names, list | dict) and all(fits)):
        raise SegrowError(f"{path}: 'names' must list the classes, or map numbers to them.")
    return {int(key): name for key, name in found.items()}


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


def _open_places(
    path: Path, names: Mapping[int, str], places: Mapping[str, Path | None]
) -> Dataset:
    images: list[Path] = []
    problems = []
    for entry, place in places.items():
        if place is None:
            problems.append(f"{path} names {entry}, which does not exist.")
        elif place.is_dir():
            images += find_images(place)
        else:
            for line in filter(str.strip, read_text(place).splitlines()):
                if image := _locate(line, [place.parent, path.parent]):
                    images.append(image)
                else:
                    problems.append(f"{place} names {line.strip()}, which does not exist.")
    return _open(path, names, images, problems)


def _open(
    source: Path, names: Mapping[int, str], images: Sequence[Path], problems: Sequence[str] = ()
) -> Dataset:
    label_files = {image: _label_file(image) for image in images}
    if images and not any(file.is_file() for file in label_files.values()):
        problems = [*problems, f"No image has a label file, such as {label_files[images[0]]}."]
    code = digest(repr(names))
    records = [
        drawn_record(
            image.stem,
            image,
            partial(read_image, image),
            partial(_drawing, image, file, names),
            image,
            file,
            code,
        )
        for image, file in label_files.items()
    ]
    return drawn_dataset(source, records, list(names.values()), problems)


def _label_file(image: Path) -> Path:
    """In place of the last images/ folder comes labels/. Without one, it lies beside the image."""
    parts = list(image.absolute().with_suffix(".txt").parts)
    if places := [index for index, part in enumerate(parts[:-1]) if part.lower() == "images"]:
        parts[places[-1]] = "Labels" if parts[places[-1]] == "Images" else "labels"
    beside = image.with_suffix(".txt")
    return beside if beside.is_file() and not Path(*parts).is_file() else Path(*parts)


def _drawing(image: Path, file: Path, names: Mapping[int, str]) -> Drawing:
    """A missing or empty file means that there are no objects."""
    return Drawing(
        upright_size(image), [*_shapes(file, names)] if file.is_file() else [], str(file)
    )


def _shapes(file: Path, names: Mapping[int, str]) -> Iterator[Shape]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not (fields := line.split()):
            continue
        where = f"{file}, line {number}"
        try:
            kind, *coordinates = map(float, fields)
        except ValueError:
            raise SegrowError(f"{where} is not a row of numbers with decimal points.") from None
        if len(coordinates) == 4:
            raise SegrowError(f"{where} is a box, not an outline. Export as YOLO segmentation.")
        if len(coordinates) < 6 or len(coordinates) % 2:
            raise SegrowError(f"{where} must be a class and at least three x y pairs.")
        if not (kind.is_integer() and int(kind) in names):
            raise SegrowError(f"{where} has the class {fields[0]}, which has no name.")
        points = np.reshape(coordinates, (-1, 2))
        if not (np.abs(points) <= FARTHEST_SHARE).all():
            raise SegrowError(f"{where} has points far outside 0 to 1. Are they in pixels?")
        yield Shape(names[int(kind)], partial(_draw, points))


def _draw(points: np.ndarray, size: rle.Size) -> rle.Region:
    return rle.from_polygons([points * size[::-1]], size)
