"""Label Studio's JSON and JSON-MIN exports, beside the images. Coordinates are percentages."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, ConfigDict, RootModel

from segrow.data import rle
from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, read_image, upright_size
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, by_split, home_of, json_files, split_of
from segrow.data.shapes import Drawing, Shape, drawn_dataset, drawn_record
from segrow.errors import SegrowError, counted
from segrow.files import check_document, read_document

KEYS = "from_name|file_upload|was_cancelled|polygonlabels|brushlabels"
LABEL_KEYS = ("polygonlabels", "brushlabels", "rectanglelabels", "ellipselabels", "labels")
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-|[0-9a-f]{8}-")
ELLIPSE_POINTS = 90
FORMAT = "Label Studio JSON"


class Region(BaseModel):
    """The values of all results with one id."""

    original_height: int | None = None
    original_width: int | None = None
    polygonlabels: list[str] = []
    brushlabels: list[str] = []
    rectanglelabels: list[str] = []
    ellipselabels: list[str] = []
    labels: list[str] = []
    points: list[Any] | None = None
    rle: list[int] | None = None
    x: float = 0
    y: float = 0
    width: float | None = None
    height: float = 0
    radiusX: float | None = None  # noqa: N815
    radiusY: float = 0  # noqa: N815
    rotation: float = 0

    @property
    def name(self) -> str | None:
        return next((names[0] for key in LABEL_KEYS if (names := getattr(self, key))), None)

    @property
    def has_area(self) -> bool:
        return bool(self.rle or len(self.points or ()) >= 3 or self.width or self.radiusX)


class Result(BaseModel):
    id: str | int | None = None
    original_height: int | None = None
    original_width: int | None = None
    value: dict[str, Any] = {}


class Annotation(BaseModel):
    result: list[Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class Task(BaseModel):
    model_config = ConfigDict(extra="allow")

    data: dict[str, Any] | None = None
    """JSON-MIN has none. It puts the data and the regions' values in the task itself."""
    annotations: list[Annotation] = []

    def reference(self) -> str:
        texts = (v for v in (self.data or self.model_extra or {}).values() if isinstance(v, str))
        paths = (unquote(re.sub(r"^.*\?d=|[?&].*", "", text)) for text in texts)
        return next((path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)), "no image")

    def values(self) -> list[Any] | None:
        """Of the annotation marked as ground truth, or else the newest. None if there is none."""
        if self.data is None:
            lists = (v for v in (self.model_extra or {}).values() if isinstance(v, list))
            return [item for items in lists for item in items if isinstance(item, dict)]
        done = [annotation for annotation in self.annotations if not annotation.was_cancelled]
        if not done:
            return None
        chosen = max(reversed(done), key=lambda one: (one.ground_truth, one.updated_at or ""))
        merged: dict[object, dict[str, Any]] = {}
        for index, result in enumerate(chosen.result):
            size = result.model_dump(
                include={"original_height", "original_width"}, exclude_none=True
            )
            merged.setdefault(result.id or (index,), {}).update(result.value | size)
        return list(merged.values())


def find_splits(root: Path) -> dict[str, Opener]:
    splits = by_split(json_files(root, KEYS), root)
    return {name: partial(_open, root, paths) for name, paths in splits.items()}


def _open(root: Path, paths: Sequence[Path]) -> Dataset:
    index, classes = ImageIndex(home_of(root)), set[str]()
    records, problems, notes, outlines = {}, [], [], 0
    for path in paths:
        undone = skipped = 0
        for reference, regions in _tasks(path):
            if regions is None:
                undone += 1
                continue
            kept = [region for region in regions if region.name and region.has_area]
            skipped += sum(region.has_area or bool(region.name) for region in regions) - len(kept)
            outlines += sum(region.width is None for region in kept)
            classes.update(str(region.name) for region in kept)
            try:
                file = _find(index, reference, path)
            except SegrowError as error:
                problems.append(str(error))
                continue
            if file in records:
                problems.append(f"{file} is labelled twice, the second time in {path}.")
            read = partial(_drawing, file, kept, path)
            records[file] = drawn_record(index.id_of(file), file, partial(read_image, file), read)
        notes += [f"{path}: left out {counted(undone, 'task')} with no annotation."] * bool(undone)
        notes += [f"{path}: skipped {counted(skipped, 'region')} with no label or area."] * bool(
            skipped
        )
    if classes and not outlines:
        raise SegrowError(f"{paths[0]} holds only boxes. Label polygons or brush masks.")
    return drawn_dataset(root, [*records.values()], sorted(classes), problems, notes)


def _tasks(path: Path) -> Iterator[tuple[str, list[Region] | None]]:
    found = read_document(path, RootModel[list[Task] | Task], FORMAT).root
    for task in found if isinstance(found, list) else [found]:
        values = task.values()
        regions = (
            None if values is None else [check_document(v, Region, path, FORMAT) for v in values]
        )
        yield task.reference(), regions


def _find(index: ImageIndex, reference: str, path: Path) -> Path:
    """An upload gets a prefix, which the user's own copy lacks."""
    hints = [split_of(path.absolute(), index.root.absolute())]
    try:
        return index.find(reference, path, hints)
    except SegrowError:
        name = reference.rpartition("/")[2]
        if not (prefix := UPLOAD_PREFIX.match(name)):
            raise
        return index.find(name[prefix.end() :], path, hints)


def _drawing(file: Path, regions: Sequence[Region], path: Path) -> Drawing:
    sizes = ((r.original_height, r.original_width) for r in regions if r.rle)
    size = next(((h, w) for h, w in sizes if h and w), None) or upright_size(file)
    shapes = [Shape(region.name, partial(_draw, region)) for region in regions]
    return Drawing(size, shapes, f"{file.name} in {path}")


def _draw(region: Region, size: rle.Size) -> rle.Region:
    scale = np.array(size[::-1]) / 100
    if region.rle:
        return rle.from_brush(region.rle, size)
    if region.points:
        return rle.from_polygons([rle.points_of(region.points) * scale], size)
    # Both turn clockwise about (x, y): a box's first corner, or an ellipse's centre.
    if region.width:
        offsets = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (region.width, region.height)
    else:
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS, endpoint=False)
        radii = np.array([region.radiusX, region.radiusY])
        offsets = np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii
    cos, sin = np.cos(np.radians(region.rotation)), np.sin(np.radians(region.rotation))
    turned = (offsets * scale) @ np.array([[cos, sin], [-sin, cos]])
    return rle.from_polygons([turned + np.array([region.x, region.y]) * scale], size)
