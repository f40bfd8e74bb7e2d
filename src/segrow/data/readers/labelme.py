"""LabelMe: one JSON file an image, drawn as LabelMe draws it."""

import base64
import io
import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field

from segrow.data.dataset import Dataset
from segrow.data.images import Pixels, read_image, upright_size
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, by_split, home_of, json_files, path_parts
from segrow.data.rle import Region, Size, points_of
from segrow.data.shapes import Drawing, Shape, drawn_dataset, drawn_record
from segrow.errors import SegrowError, counted
from segrow.files import read_document
from segrow.progress import track

SPECIAL = {"__ignore__": None, "_background_": "background"}
LINE_WIDTH, POINT_RADIUS = 10, 5
FEWEST_POINTS = {"polygon": 3, "oriented_rectangle": 3, "point": 1, "points": 1}
"""Other types need 2."""


class Figure(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[Any]
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.points) >= FEWEST_POINTS.get(self.shape_type or "polygon", 2)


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


class Folder:
    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root, self._files = root, files
        self._index = cache(lambda: ImageIndex(home_of(root)))
        self._classes: set[str] = set()
        self._found: dict[Path, tuple[Path, int] | str] = {}
        """For each file, where its image is and how many shapes are skipped, or its problem."""

    def open(self, paths: Sequence[Path]) -> Dataset:
        # No file lists the classes, and every split must have them all.
        for path in () if self._found else track(self._files, len(self._files), "Reading labels"):
            self._found[path] = self._survey(path)
        records, problems, notes = [], [], []
        for path in paths:
            if isinstance(found := self._found[path], str):
                problems.append(found)
                continue
            image, skipped = found
            id = path.absolute().relative_to(home_of(self._root).absolute()).with_suffix("")
            photo, drawing = partial(_read_photo, path, image), partial(_drawing, path, image)
            records.append(drawn_record(id.as_posix(), image, photo, drawing, path, image))
            if skipped:
                notes.append(f"{path}: skipped {counted(skipped, 'shape')} with too few points.")
        return drawn_dataset(self._root, records, sorted(self._classes), problems, notes)

    def _survey(self, path: Path) -> tuple[Path, int] | str:
        try:
            document = _read(path)
            image = (
                path if document.image_data else self._find_image(path, document.image_path or "")
            )
        except SegrowError as error:
            return str(error)
        self._classes |= {figure.label for figure in document.shapes} - set(SPECIAL)
        return image, sum(not figure.is_whole for figure in document.shapes)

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


def _embedded(text: str, path: Path) -> io.BytesIO:
    try:
        file = io.BytesIO(base64.b64decode(text))
    except ValueError:
        raise SegrowError(f"{path} holds a damaged image.") from None
    file.name = f"The image in {path}"
    return file


def _photo_file(path: Path, image: Path) -> Path | io.BytesIO:
    return _embedded(_read(path).image_data or "", path) if image == path else image


def _read_photo(path: Path, image: Path) -> Pixels:
    return read_image(_photo_file(path, image))


def _drawing(path: Path, image: Path) -> Drawing:
    document = _read(path)
    stated = document.height and document.width and (document.height, document.width)
    shapes = [
        Shape(SPECIAL.get(f.label, f.label), partial(_draw, f, path), group=f.group_id)
        for f in document.shapes
        if f.is_whole
    ]
    return Drawing(
        stated or upright_size(_photo_file(path, image)), shapes, str(path), ordered=True
    )


def _draw(figure: Figure, path: Path, size: Size) -> Region:
    points, kind = points_of(figure.points), figure.shape_type or "polygon"
    radius = math.dist(points[0], points[-1]) if kind == "circle" else POINT_RADIUS
    # Only the shape's own part of the image is drawn on.
    reach = radius + LINE_WIDTH
    start, end = (
        np.clip(corner, 0, size[::-1]).astype(int)
        for corner in (points.min(axis=0) - reach, points.max(axis=0) + reach)
    )
    canvas = Image.new("L", tuple((end - start).tolist()))
    pen, local = ImageDraw.Draw(canvas), points - start
    if kind in ("polygon", "oriented_rectangle"):
        pen.polygon(local.ravel().tolist(), fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle([*local.min(axis=0), *local.max(axis=0)], fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        pen.line(local.ravel().tolist(), fill=1, width=LINE_WIDTH)
    elif kind in ("circle", "point", "points"):
        for centre in local[:1] if kind == "circle" else local:
            pen.ellipse([*(centre - radius), *(centre + radius)], fill=1, outline=1)
    elif kind == "mask":
        inside = read_image(_embedded(figure.mask or "", path)).any(axis=2)
        canvas.paste(
            1, tuple((points[0].round().astype(int) - start).tolist()), Image.fromarray(inside)
        )
    else:
        raise ValueError(f"LabelMe has no shape type '{kind}'")
    return Region.of(np.asarray(canvas) > 0, int(start[1]), int(start[0]))
