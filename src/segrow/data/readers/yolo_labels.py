"""YOLO's label files: which photo each belongs to, and the shapes in its rows."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from segrow.data import rle
from segrow.data.dataset import Dataset
from segrow.data.images import find_images, read_image, upright_size
from segrow.data.readers.places import unlisted_note
from segrow.data.readers.shapes import (
    Drawing,
    Shape,
    drawn_dataset,
    drawn_record,
    only_boxes,
    rough_notes,
    sift_bare,
)
from segrow.data.readers.stems import pair_stems
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import digest, read_text, visible_entries

FARTHEST_SHARE = 1.5
"""How far a point may stray outside the image, as a share of its side."""


def open_rows(
    source: Path, names: Mapping[int, str], photos: Sequence[Path], problems: Sequence[str] = ()
) -> Dataset:
    """The data set of `photos`, each with the label file that belongs to it."""
    photos, code = list(dict.fromkeys(photos)), digest(repr(names))
    files, orphans = label_files(photos)
    if photos and not files:
        expected = _homes(photos[0])[1]
        problems = [
            *problems,
            f"No image has a label file, such as {expected / photos[0].stem}.txt.",
        ]
    records = {
        photo: drawn_record(
            photo.stem,
            photo,
            partial(read_image, photo),
            partial(_drawing, photo, files.get(photo), names),
            photo,
            files.get(photo, "no labels"),
            code,
        )
        for photo in photos
    }
    bare = [photo for photo in photos if photo not in files]
    notes = []
    if orphans:
        named = listed([path.name for path in orphans])
        notes.append(f"{source}: {counted(len(orphans), 'label file')} with no photo: {named}.")
        # The labels of photos that lack theirs are probably among those.
        notes += unlisted_note(source, bare, "label file")
        records, bare = {photo: records[photo] for photo in photos if photo in files}, []
    advice = "give it an empty label file"
    kept, bare_notes = sift_bare(source, [*records.values()], [records[p] for p in bare], advice)
    kinds = [kind for file in files.values() for kind in _kinds(file)]
    notes += [*bare_notes, *rough_notes(source, kinds)]
    data = drawn_dataset(source, kept, list(names.values()), problems, notes)
    refusal = only_boxes(f"{source} holds boxes, and no outline.")
    return replace(data, refusal=refusal) if kinds and all(kinds) else data


def label_files(photos: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each photo's label file, and the files in the same folders that belong to no photo at all."""
    found, orphans = dict[Path, Path](), list[Path]()
    homes = {photo.parent: photo for photo in photos}
    for top, labels in dict.fromkeys(map(_homes, homes.values())):
        every = {path: _stem(path, top) for path in find_images(top)}
        texts = {
            _stem(path, folder): path
            for folder in dict.fromkeys([top, labels])
            if folder.is_dir()
            for path in find_images(folder, (".txt",))
        }
        pairs = pair_stems(dict.fromkeys(every.values()), texts)
        found |= {path: texts[pairs[stem]] for path, stem in every.items() if stem in pairs}
        # a.jpg.txt names its photo in full, also where there is an a.png.
        found |= {p: texts[s + p.suffix] for p, s in every.items() if s + p.suffix in texts}
        used = set(found.values())
        orphans += [path for path in texts.values() if path not in used and _has_rows(path)]
    return {p: found[p.absolute()] for p in photos if p.absolute() in found}, orphans


def images_folder(photo: Path) -> Path | None:
    """The nearest folder above it that is called images."""
    return next((up for up in photo.absolute().parents if up.name.lower() == "images"), None)


def _homes(photo: Path) -> tuple[Path, Path]:
    """images/ and the labels/ beside it. Without those, labels lie beside the photo."""
    if top := images_folder(photo):
        folders = (p for p in visible_entries(top.parent) if p.name.lower() == "labels")
        if labels := next(folders, None):
            return top, labels
    return photo.absolute().parent, photo.absolute().parent


def _stem(path: Path, folder: Path) -> str:
    return unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())


def _rows(file: Path) -> list[list[str]]:
    """Each line's fields. A spreadsheet quotes lines, and pads them with separators."""
    lines = (line.strip().strip(',;"\ufeff') for line in read_text(file).splitlines())
    return [line.replace(";", " ").split() for line in lines]


def _has_rows(file: Path) -> bool:
    """Lists of classes or of photos may lie among the label files."""
    with suppress(SegrowError):
        return any(len(row) > 4 and row[0].isdigit() for row in _rows(file)[:1])
    return False


def _kinds(file: Path) -> list[str | None]:
    with suppress(SegrowError):  # It is reported later, with all the others.
        return ["box" if len(row) == 5 else None for row in _rows(file) if row]
    return []


def _drawing(photo: Path, file: Path | None, names: Mapping[int, str]) -> Drawing:
    return Drawing(upright_size(photo), [*_shapes(file, names)] if file else [], str(file or photo))


def _shapes(file: Path, names: Mapping[int, str]) -> Iterator[Shape]:
    for number, fields in enumerate(_rows(file), 1):
        if not fields:
            continue
        where = f"{file}, line {number}"
        try:
            kind, *coordinates = map(float, fields)
        except ValueError:
            raise SegrowError(f"{where} is not a row of numbers with decimal points.") from None
        if len(coordinates) < 4 or len(coordinates) % 2:
            raise SegrowError(f"{where} must be a class and at least three x y pairs.")
        if not (kind.is_integer() and int(kind) in names):
            raise SegrowError(f"{where} has the class {fields[0]}, which has no name.")
        points = np.reshape(coordinates, (-1, 2))
        if not (np.abs(points) <= FARTHEST_SHARE).all():
            raise SegrowError(f"{where} has points far outside 0 to 1. Are they in pixels?")
        rough = "box" if len(points) == 2 else None
        yield Shape(names[int(kind)], partial(_draw, points), rough_kind=rough, is_box=bool(rough))


def _draw(points: np.ndarray, size: rle.Size) -> rle.Region:
    pixels = points * size[::-1]
    if len(points) == 2:  # A box's centre, then its width and height.
        return rle.box_around([pixels[0] - pixels[1] / 2, pixels[0] + pixels[1] / 2], size)
    return rle.from_polygons([pixels], size)
