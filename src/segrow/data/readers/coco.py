"""COCO instances, as COCO, Roboflow, CVAT and Label Studio write them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from segrow.data import rle
from segrow.data.dataset import Dataset, Record
from segrow.data.images import read_image, upright_size
from segrow.data.readers.class_lists import WHOLE_NUMBER
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import (
    ImageIndex,
    by_split,
    home_of,
    json_files,
    path_parts,
    split_of,
)
from segrow.data.readers.shapes import (
    Drawing,
    Shape,
    drawn_dataset,
    drawn_record,
    only_boxes,
    rough_notes,
    sift_bare,
)
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import read_document

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")


class Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    name: str
    supercategory: str | None = None


class Picture(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class Annotation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    image_id: str
    category_id: str
    segmentation: Any = None
    bbox: Any = None
    iscrowd: bool | None = None
    attributes: Any = None
    """CVAT's extra fields. They mark its exports, in which every mask is called a crowd."""


class Document(BaseModel):
    images: list[Picture]
    annotations: list[Annotation]
    categories: list[Category]


def find_splits(root: Path) -> dict[str, Opener]:
    found = json_files(root, "images|categories|licenses|segmentation")
    files = [path for path in found if root.is_file() or not path.name.startswith(OTHER_TASKS)]
    splits = by_split(files, root)
    return {name: partial(_open, root, paths, len(splits) == 1) for name, paths in splits.items()}


def _open(root: Path, paths: Sequence[Path], is_alone: bool) -> Dataset:
    index = ImageIndex(home_of(root))
    files = [CocoFile(path, index) for path in paths]
    origins = [record.origin for file in files for record in file.records]
    if len(files) > 1 and len(set(origins)) < len(origins):
        names = listed([str(path) for path in paths])
        raise SegrowError(f"{names} label the same images. Give one of them as DATA.")
    notes = [note for file in files for note in file.notes]
    notes += index.unlisted_notes([p for file in files for p in file.photos], "entry", is_alone)
    data = drawn_dataset(
        paths[0] if len(paths) == 1 else root,
        [record for file in files for record in file.records],
        [name for file in files for name in file.classes.values()],
        [problem for file in files for problem in file.problems],
        notes,
    )
    pairs = [pair for file in files for pair in file.classes.items()]
    ids = {name: int(id) for id, name in reversed(pairs) if WHOLE_NUMBER.fullmatch(id)}
    refusal = next((file.refusal for file in files if file.refusal), None)
    return replace(data, file_ids=ids, refusal=refusal)


class CocoFile:
    def __init__(self, path: Path, index: ImageIndex) -> None:
        document = read_document(path, Document, "COCO JSON")
        self.path, self.classes = path, _classes(document, path)
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.refusal: str | None = None
        shapes = self._shapes(document.annotations)
        if len({picture.id for picture in document.images}) < len(document.images):
            raise SegrowError(f"{path} gives two images the same id.")
        hints = [split_of(path.absolute(), index.root.absolute())]
        # A photo that is listed twice gets the shapes of both entries.
        self.photos: dict[Path, tuple[Picture, list[Shape]]] = {}
        for picture in document.images:
            own = shapes.pop(picture.id, [])
            try:
                file = index.find(picture.file_name, path, hints)
            except SegrowError as error:
                self.problems.append(str(error))
                continue
            first, gathered = self.photos.setdefault(file, (picture, []))
            if path_parts(first.file_name) != path_parts(picture.file_name):
                self.problems.append(
                    f"{path} lists {first.file_name} and {picture.file_name}, "
                    f"but there is only {file}."
                )
            elif first is not picture:
                self.notes.append(f"{path} lists {picture.file_name} twice. Its labels are merged.")
            gathered += own
        records = {file: self._record(index.id_of(file), file) for file in self.photos}
        bare = [records[file] for file, (_, own) in self.photos.items() if not own]
        self.records, notes = sift_bare(path, [*records.values()], bare)
        self.notes += notes
        if shapes:
            self.problems.append(
                f"{path} labels images that it does not list: {listed([*shapes])}."
            )

    def _shapes(self, annotations: Sequence[Annotation]) -> dict[str, list[Shape]]:
        shapes: dict[str, list[Shape]] = defaultdict(list)
        skipped, crowds_are_meant = 0, not all(entry.iscrowd for entry in annotations)
        for entry in annotations:
            outline = entry.segmentation
            if isinstance(outline, list) and outline:
                parts = outline if isinstance(outline[0], list) else [outline]
                outline = [part for part in parts if isinstance(part, list) and len(part) >= 6]
                skipped += len(parts) - len(outline)
            elif not (outline or entry.bbox):
                skipped += 1
            name = self.classes[entry.category_id]
            crowd = bool(entry.iscrowd) and crowds_are_meant and entry.attributes is None
            if outline:
                shapes[entry.image_id].append(Shape(name, partial(_draw, outline), crowd))
            elif entry.bbox:
                box = Shape(name, partial(_draw_box, entry), rough_kind="box", is_box=not crowd)
                shapes[entry.image_id].append(box)
        kinds = [shape.rough_kind for own in shapes.values() for shape in own]
        if annotations and all(kinds):
            self.refusal = only_boxes(f"{self.path} holds no outlines, at most boxes.")
        self.notes += rough_notes(self.path, kinds)
        if skipped:
            self.notes.append(
                f"{self.path}: skipped {counted(skipped, 'outline')} of under 3 points."
            )
        return shapes

    def _record(self, id: str, file: Path) -> Record:
        read = partial(self._drawing, file)
        return drawn_record(id, file, partial(read_image, file), read, file, self.path)

    def _drawing(self, file: Path) -> Drawing:
        picture, shapes = self.photos[file]
        stated = picture.height and picture.width and (picture.height, picture.width)
        return Drawing(stated or upright_size(file), shapes, f"{picture.file_name} in {self.path}")


def _classes(document: Document, path: Path) -> dict[str, str]:
    """The class names by id, without the unused parent category that Roboflow adds."""
    used = {entry.category_id for entry in document.annotations}
    names = {category.id: category.name for category in document.categories}
    if strays := sorted(used - set(names)):
        raise SegrowError(f"{path} uses categories that it does not list: {listed(strays)}.")
    if any(names[category.id] != category.name for category in document.categories):
        raise SegrowError(f"{path} gives two categories the same id.")
    parents = {category.supercategory for category in document.categories}
    return {
        category.id: category.name
        for category in document.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _draw_box(entry: Annotation, size: rle.Size) -> rle.Region:
    x, y, width, height = map(float, entry.bbox)
    degrees = entry.attributes.get("rotation", 0) if isinstance(entry.attributes, dict) else 0
    return rle.box_around(rle.turned_box(x, y, width, height, float(degrees or 0)), size)


def _draw(outline: Any, size: rle.Size) -> rle.Region:
    if not isinstance(outline, Mapping):
        return rle.from_polygons(outline, size)
    if tuple(outline.get("size", size)) != size:
        raise ValueError("its mask is not the size of the image")
    return rle.from_coco(outline.get("counts", ()), size)
