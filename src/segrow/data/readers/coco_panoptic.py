"""COCO's panoptic form: a JSON file of segments, and a PNG of their ids for each image."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from pydantic import BaseModel

from segrow.data.dataset import Dataset, Record, read_filtered
from segrow.data.images import read_image
from segrow.data.names import BACKGROUND, check_class_count, respell
from segrow.data.readers.pairs import Opener, by_stem
from segrow.data.runs import runs_of
from segrow.data.sample import Labels, Segment
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_document

VOID = 0


class Category(BaseModel):
    id: int
    name: str
    isthing: bool = True


class SegmentInfo(BaseModel):
    id: int
    category_id: int
    iscrowd: bool = False


class Annotation(BaseModel):
    file_name: str
    segments_info: list[SegmentInfo]

    @cached_property
    def stem(self) -> str:
        return str(PurePosixPath(self.file_name.replace("\\", "/")).with_suffix(""))


class Document(BaseModel):
    annotations: list[Annotation]
    categories: list[Category]


class PanopticFile:
    """A JSON file and the folder of its PNGs."""

    def __init__(self, path: Path, pngs: Path, *, strict: bool = False) -> None:
        """Open a JSON file and its PNGs. With `strict`, the two must hold the same segments."""
        self._strict = strict
        document = read_document(path, Document, "COCO panoptic JSON")
        check_class_count(document.categories, path)
        names = respell(category.name for category in document.categories)
        pairs = list(zip(document.categories, names, strict=True))
        self._path, self._names = path, {category.id: name for category, name in pairs}
        self.classes = list(dict.fromkeys(names))
        self.category_ids = {name: category.id for category, name in reversed(pairs)}
        self.things = [name for category, name in pairs if category.isthing]
        self.pngs = files = by_stem(pngs)
        self.readers: dict[str, Callable[[], Labels]] = {
            entry.stem: partial(self._read, entry, files.get(entry.stem), pngs)
            for entry in document.annotations
        }

    def _read(self, annotation: Annotation, png: Path | None, pngs: Path) -> Labels:
        if png is None:
            raise SegrowError(f"{self._path} lists {annotation.file_name}, which is not in {pngs}.")
        segments = {}
        for info in annotation.segments_info:
            if info.category_id not in self._names:
                raise SegrowError(
                    f"{self._path}: {annotation.file_name} has a category that is not listed, "
                    f"{info.category_id}."
                )
            segments[info.id] = Segment(self._names[info.category_id], info.iscrowd)
        pixels = read_image(png)
        # Padded to four bytes, a pixel is its id.
        lengths, ids = runs_of(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4"))
        ids, shape = ids & 0xFFFFFF, pixels.shape[:2]
        if self._strict and {*np.unique(ids).tolist()} - {VOID} != segments.keys():
            raise SegrowError(
                f"{self._path}: the segments of {annotation.stem} are not those in its PNG."
            )
        return Labels.from_runs(shape, (lengths, ids, ids == VOID), segments, self.classes)


def find_splits(root: Path) -> dict[str, Opener]:
    """annotations/panoptic_train2017.json, say, goes with train2017/ and is the split train."""
    splits: dict[str, Opener] = {}
    for path in sorted([*root.glob("annotations/panoptic_*.json"), *root.glob("panoptic_*.json")]):
        name = path.stem.removeprefix("panoptic_")
        images = next((f for f in (root / name, root / "images" / name) if f.is_dir()), None)
        pngs = root / path.stem if (root / path.stem).is_dir() else path.with_suffix("")
        if images:
            splits[name.rstrip("0123456789") or name] = partial(_open, path, pngs, images)
    return splits


def _open(path: Path, pngs: Path, folder: Path) -> Dataset:
    file, images = PanopticFile(path, pngs), by_stem(folder)
    records = []
    for stem, read in file.readers.items():
        if stem in images:
            labels = partial(read_filtered, read)
            image, sources = images[stem], (path, images[stem], file.pngs.get(stem, pngs))
            records.append(
                Record(stem, str(image), partial(read_image, image), labels, labels, sources)
            )
    problems = [
        f"{path} lists {stem}, which is not in {folder}."
        for stem in file.readers
        if stem not in images
    ]
    names = {name: name for name in file.classes if name != BACKGROUND}
    return Dataset(
        str(path),
        records,
        names,
        BACKGROUND in file.classes,
        problems,
        frozenset(file.things),
        file_ids=file.category_ids,
    )
