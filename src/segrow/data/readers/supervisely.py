"""A Supervisely project: meta.json, and for each of its data sets img/a.jpg and ann/a.jpg.json."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel, Field

from segrow.data import rle
from segrow.data.dataset import Dataset
from segrow.data.images import read_image
from segrow.data.readers.embedded import embedded_image, painted_pixels
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, by_split, json_files
from segrow.data.readers.shapes import (
    Drawing,
    Shape,
    drawn_dataset,
    drawn_record,
    only_boxes,
    rough_notes,
    sift_bare,
)
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_document

FORMAT = "Supervisely JSON of images"
LARGEST_BITMAP = 2**27
"""The most bytes that a bitmap's PNG may have."""


class Points(BaseModel):
    exterior: list[Any] = []
    interior: list[Any] = []


class Bitmap(BaseModel):
    data: str
    origin: tuple[int, int]
    """The (x, y) of the bitmap's top left corner."""


class Figure(BaseModel):
    name: str = Field(alias="classTitle")
    geometry: str | None = Field(None, alias="geometryType")
    points: Points = Points()
    bitmap: Bitmap | None = None

    @property
    def rough_kind(self) -> str | None:
        is_polygon = self.geometry in (None, "polygon") and len(self.points.exterior) >= 3
        return None if self.bitmap or is_polygon else self.geometry or "box"


class Size(BaseModel):
    height: int
    width: int


class Document(BaseModel):
    size: Size
    objects: list[Figure]


class Title(BaseModel):
    title: str


class Meta(BaseModel):
    classes: list[Title]


def find_splits(root: Path) -> dict[str, Opener]:
    """Open the splits of the project at `root`, or of one of its data sets."""
    meta = next(
        (p for p in (root / "meta.json", root.absolute().parent / "meta.json") if p.is_file()), None
    )
    if meta is None or not root.is_dir():
        return {}
    files = [path for path in json_files(root, "objects", depth=6) if path.parent.name == "ann"]
    splits = by_split(files, root, by_folder=True)
    return {name: partial(_open, root, meta, paths) for name, paths in splits.items()}


def _open(root: Path, meta: Path, paths: Sequence[Path]) -> Dataset:
    index = ImageIndex(root)
    classes = [entry.title for entry in read_document(meta, Meta, FORMAT).classes]
    records, bare, problems, kinds = [], [], [], list[str | None]()
    for path in paths:
        try:
            figures = read_document(path, Document, FORMAT).objects
            photo = index.find(f"{path.absolute().parents[1].name}/img/{path.stem}", path)
        except SegrowError as error:
            problems.append(str(error))
            continue
        image, read = partial(read_image, photo), partial(_drawing, path)
        records.append(drawn_record(index.id_of(photo), photo, image, read, photo, path))
        bare += [] if figures else records[-1:]
        classes += [figure.name for figure in figures]
        kinds += [figure.rough_kind for figure in figures]
    kept, notes = sift_bare(root, records, bare)
    notes += rough_notes(root, kinds)
    notes += index.unlisted_notes([Path(record.origin) for record in records], "JSON file")
    data = drawn_dataset(root, kept, list(dict.fromkeys(classes)), problems, notes)
    refusal = only_boxes(f"{root} is a Supervisely project with no outlines.")
    return replace(data, refusal=refusal) if kinds and all(kinds) else data


def _drawing(path: Path) -> Drawing:
    document = read_document(path, Document, FORMAT)
    shapes = [_shape(figure, path) for figure in document.objects]
    return Drawing((document.size.height, document.size.width), shapes, str(path))


def _shape(figure: Figure, path: Path) -> Shape:
    kind, corners = figure.rough_kind, figure.points.exterior
    return Shape(
        figure.name,
        partial(_draw, figure, path),
        rough_kind=kind,
        is_box=kind in ("rectangle", "box") and len(corners) == 2,
        points=(lambda _: corners) if kind == "point" and corners else None,
    )


def _draw(figure: Figure, path: Path, size: rle.Size) -> rle.Region:
    """Points are pixels, which the shape includes."""
    if figure.bitmap:
        left, top = figure.bitmap.origin
        return rle.Region.placed(painted_pixels(_png(figure.bitmap, path)), top, left, size)
    outline = rle.points_of(figure.points.exterior or [(0, 0), size[::-1]])
    if figure.rough_kind:
        return rle.box_around([*outline, outline.max(axis=0) + (len(outline) > 1)], size)
    canvas = np.zeros(size, np.uint8)
    for value, ring in [
        (1, outline),
        *((0, rle.points_of(h)) for h in figure.points.interior if h),
    ]:
        cv2.fillPoly(canvas, [ring.round().astype(np.int32)], (value,))
    return rle.Region.of(canvas > 0)


def _png(bitmap: Bitmap, path: Path) -> io.BytesIO:
    """A bitmap's PNG, which is usually compressed once more."""
    file = embedded_image(bitmap.data, path)
    if file.getvalue().startswith(b"\x89PNG"):
        return file
    try:
        png = io.BytesIO(zlib.decompressobj().decompress(file.getvalue(), LARGEST_BITMAP))
    except zlib.error:
        raise ValueError("its bitmap is damaged") from None
    png.name = file.name
    return png
