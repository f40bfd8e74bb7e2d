"""LabelMe: one JSON file an image, drawn as LabelMe draws it."""

import io
import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field

from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, Pixels, read_image, upright_size
from segrow.data.readers.embedded import embedded_image
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import (
    ImageIndex,
    by_split,
    home_of,
    json_files,
    path_parts,
    unlisted_note,
)
from segrow.data.readers.shapes import Drawing, Shape, drawn_dataset, drawn_record, rough_notes
from segrow.data.rle import Region, Size, box_around, points_of
from segrow.utils.errors import SegrowError, counted
from segrow.utils.files import read_document, visible_entries
from segrow.utils.progress import track

LINE_WIDTH, POINT_RADIUS = 10, 5
POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral", "ai_polygon", "cuboid")
BOXES = ("rectangle", "oriented_rectangle", "rotation")
FEWEST_POINTS = (
    dict.fromkeys(POLYGONS, 3)
    | dict.fromkeys(("rectangle", "circle", "line", "linestrip", "mask"), 2)
    | dict.fromkeys(("point", "points"), 1)
)
"""The points that each shape type needs, in LabelMe and in tools such as X-AnyLabeling."""


class Figure(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[Any]
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None

    @property
    def kind(self) -> str:
        return self.shape_type or "polygon"

    @property
    def is_whole(self) -> bool:
        return len(self.points) >= FEWEST_POINTS.get(self.kind, 1)

    @property
    def rough_kind(self) -> str | None:
        return None if self.kind in FEWEST_POINTS else self.kind


class Document(BaseModel):
    shapes: list[Figure]
    image_path: str | None = Field(None, alias="imagePath")
    image_data: str | None = Field(None, alias="imageData")
    height: int | None = Field(None, alias="imageHeight")
    width: int | None = Field(None, alias="imageWidth")


def find_splits(root: Path) -> dict[str, Opener]:
    splits = by_split(
        json_files(root, "shapes|imageData|imagePath", depth=8), root, by_folder=root.is_dir()
    )
    folder = Folder(root, [path for paths in splits.values() for path in paths])
    return {name: partial(folder.open, paths) for name, paths in splits.items()}


class Found(NamedTuple):
    """What one JSON file holds."""

    photo: Path
    """The JSON file itself, if the photo is inside it."""
    skipped: int
    rough_kinds: list[str | None]


class Folder:
    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root, self._files = root, files
        self._index = cache(lambda: ImageIndex(home_of(root)))
        self._classes: set[str] = set()
        self._found: dict[Path, Found | str] = {}
        """For each file, what it holds or its problem."""

    def open(self, paths: Sequence[Path]) -> Dataset:
        # No file lists the classes, and every split must have them all.
        for path in () if self._found else track(self._files, len(self._files), "Reading labels"):
            self._found[path] = self._parse(path)
        records, problems, notes = [], [], []
        for path in paths:
            if isinstance(found := self._found[path], str):
                problems.append(found)
                continue
            image, skipped, kinds = found
            id = path.absolute().relative_to(home_of(self._root).absolute()).with_suffix("")
            photo = partial(_read_embedded, path) if image == path else partial(read_image, image)
            drawing = partial(_drawing, path, image)
            records.append(drawn_record(id.as_posix(), image, photo, drawing, path, image))
            notes += rough_notes(path, kinds)
            if skipped:
                notes.append(f"{path}: skipped {counted(skipped, 'shape')} with too few points.")
        if self._root.is_dir():
            notes += self._unlabelled_notes(paths)
        return drawn_dataset(self._root, records, sorted(self._classes), problems, notes)

    def _unlabelled_notes(self, paths: Sequence[Path]) -> list[str]:
        photos = {p: found.photo for p, found in self._found.items() if isinstance(found, Found)}
        # An embedded photo's original lies beside its JSON file, under the same stem.
        stems = {photo.resolve().with_suffix("") for photo in photos.values()}
        folders = {photos[path].resolve().parent for path in paths if path in photos}
        others = [
            entry
            for folder in folders
            for entry in visible_entries(folder)
            if entry.suffix.lower() in IMAGE_SUFFIXES
            and entry.resolve().with_suffix("") not in stems
        ]
        return unlisted_note(self._root, others, "JSON file")

    def _parse(self, path: Path) -> Found | str:
        try:
            document = _read(path)
            image = (
                path if document.image_data else self._find_image(path, document.image_path or "")
            )
        except SegrowError as error:
            return str(error)
        self._classes |= {figure.label for figure in document.shapes}
        kinds = [figure.rough_kind for figure in document.shapes if figure.is_whole]
        return Found(image, len(document.shapes) - len(kinds), kinds)

    def _find_image(self, path: Path, reference: str) -> Path:
        """People rename a photo and its JSON together, which leaves the name inside stale."""
        named = path.parent.joinpath(*path_parts(reference))
        beside = path.with_name(path.stem + named.suffix)
        found = next(
            (image for image in (beside, named) if image != path and image.is_file()), None
        )
        return found or self._index().find(reference, path)


def _read(path: Path) -> Document:
    return read_document(path, Document, "LabelMe JSON")


def _photo_file(path: Path, image: Path) -> Path | io.BytesIO:
    return embedded_image(_read(path).image_data or "", path) if image == path else image


def _read_embedded(path: Path) -> Pixels:
    return read_image(_photo_file(path, path))


def _drawing(path: Path, image: Path) -> Drawing:
    document = _read(path)
    stated = document.height and document.width and (document.height, document.width)
    shapes = [_shape(figure, path) for figure in document.shapes if figure.is_whole]
    return Drawing(
        stated or upright_size(_photo_file(path, image)), shapes, str(path), ordered=True
    )


def _shape(figure: Figure, path: Path) -> Shape:
    return Shape(
        figure.label,
        partial(_draw, figure, path),
        group=figure.group_id,
        rough_kind=figure.rough_kind,
        is_box=figure.kind in BOXES,
        points=(lambda _: figure.points) if figure.kind in ("point", "points") else None,
    )


def _draw(figure: Figure, path: Path, size: Size) -> Region:
    points, kind = points_of(figure.points), figure.kind
    if figure.rough_kind:
        return box_around(points, size)
    if kind == "mask":
        inside = read_image(embedded_image(figure.mask or "", path)).max(axis=2) > 0
        left, top = points.min(axis=0).astype(int).tolist()  # LabelMe truncates.
        return Region.placed(inside, top, left, size)
    if kind == "cuboid":  # Its silhouette.
        points = points_of(cv2.convexHull(points.astype(np.float32)))
    radius = math.dist(points[0], points[-1]) if kind == "circle" else POINT_RADIUS
    # Only the shape's own part of the image is drawn on.
    reach = radius + LINE_WIDTH
    start, end = (
        np.clip(corner, 0, size[::-1]).astype(int)
        for corner in (points.min(axis=0) - reach, points.max(axis=0) + reach)
    )
    canvas = Image.new("L", tuple((end - start).tolist()))
    pen, local = ImageDraw.Draw(canvas), points - start
    if kind in POLYGONS:
        pen.polygon(local.ravel().tolist(), fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle([*local.min(axis=0), *local.max(axis=0)], fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        pen.line(local.ravel().tolist(), fill=1, width=LINE_WIDTH)
    else:
        for centre in local[:1] if kind == "circle" else local:
            pen.ellipse([*(centre - radius), *(centre + radius)], fill=1, outline=1)
    return Region.of(np.asarray(canvas) > 0, int(start[1]), int(start[0]))
