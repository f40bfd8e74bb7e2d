"""`outline`: a copy of a data set in which boxes and points have become masks."""

import shutil
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from segrow.data.dataset import Dataset, Record
from segrow.data.images import IMAGE_SUFFIXES, Pixels
from segrow.data.names import BACKGROUND, is_background
from segrow.data.readers import recognise, voc_boxes
from segrow.data.readers.places import home_of
from segrow.data.readers.shapes import Drawing, Shape
from segrow.data.rle import Region, Size, points_of, to_coco
from segrow.data.sample import IGNORE, Labels
from segrow.data.scan import raise_problems, scan
from segrow.labelling.prompts import Outline, Outliner, painted, resized, shrunk
from segrow.labelling.sam import Point, Promptable, load_sam
from segrow.report.contact_sheet import close_up, sheet_of
from segrow.training.allocator import keeping_freed_memory
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import PathLike, existing, json_bytes
from segrow.utils.progress import log, track
from segrow.utils.workspace import claimed
from segrow.utils.workspace.folders import OutputFolder

SHEET, MOST_PICTURED = "least-sure.jpg", 24
VOID = "__ignore__"


class Outlined(NamedTuple):
    """One object that `outline` made a mask of."""

    photo: str
    name: str
    sureness: float
    """From 0 to 1: the IoU that SAM expects, less for a mask that does not fill its box."""


class Entry(NamedTuple):
    """One annotation to write."""

    name: str
    region: Region
    crowd: bool = False
    sureness: float | None = None


def outline(
    data: PathLike,
    out: PathLike,
    *,
    overwrite: bool = False,
    sam: PathLike | Promptable | None = None,
    device: str = "auto",
) -> list[Outlined]:
    """Write `data` to `out` as COCO, with a mask for each box and point, and a contact sheet.

    Returns the new objects, the least sure first. `sam` is a SAM 2 folder or name on the hub.
    """
    root, folder = existing(data), OutputFolder(Path(out).expanduser())
    if folder.path.resolve().is_relative_to(home_of(root).resolve()):
        raise SegrowError(f"{out} is in {data}, which is never changed. Choose another --out.")
    with claimed(folder.path, overwrite=overwrite, check=lambda: folder.check(folder.written())):
        splits = _checked_splits(root)
        with folder.staged() as stage, keeping_freed_memory():
            writer = Writer(load_sam(sam, device), stage)
            for split, dataset in splits.items():
                writer.write_split(split, dataset)
            writer.write_sheet()
            folder.commit(stage, {})
    return sorted(writer.outlined, key=lambda one: one.sureness)


def _checked_splits(root: Path) -> dict[str, Dataset]:
    kind, openers = recognise(root, with_boxes=True)
    splits = {name: opener() for name, opener in openers.items()}
    if kind == "voc":
        splits = _with_voc_boxes(root, splits)
    drawings = (r.read_drawing() for d in splits.values() for r in d.records if r.read_drawing)
    for data in (data for data in splits.values() if len(data) or data.problems):
        raise_problems(data, [found for found in scan(data) if isinstance(found, str)])
    if not any(_is_prompt(shape) for drawing in drawings for shape in drawing.shapes):
        raise SegrowError(f"{root} has no box or point to outline. Train on it as it is.")
    notes = [note for data in splits.values() for note in data.notes if "no outline" not in note]
    if notes:
        log.warning("%s", listed(notes, "\n"))
    return {name: data for name, data in splits.items() if len(data)}


def _with_voc_boxes(root: Path, masked: dict[str, Dataset]) -> dict[str, Dataset]:
    """VOC's folders may have masks for some photos, and XML for the others."""
    splits, seen = dict(masked), {r.origin for data in masked.values() for r in data.records}
    for name, opener in voc_boxes.find_splits(root).items():
        boxed, split = opener(), "train" if name == "all" and "train" in masked else name
        own = splits.get(split, boxed.subset(()))
        splits[split] = replace(
            own,
            records=[*own.records, *(r for r in boxed.records if r.origin not in seen)],
            names={**own.names, **boxed.renamed({}, own.classes).names},
            problems=[*own.problems, *boxed.problems],
            notes=(),
        )
    return splits


def _is_prompt(shape: Shape) -> bool:
    is_class = not (shape.is_void or is_background(shape.name or ""))
    return is_class and (shape.is_box or shape.points is not None)


@dataclass
class Writer:
    sam: Promptable
    stage: Path
    outlined: list[Outlined] = field(default_factory=list)
    _pictures: list[tuple[float, str, Image.Image]] = field(default_factory=list)

    def write_split(self, split: str, data: Dataset) -> None:
        home = self.stage if split == "all" else self.stage / split
        ids = data.category_ids if len(set(data.category_ids.values())) == len(data.classes) else {}
        ids = ids or {name: number for number, name in enumerate(data.classes, 1)}
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for record in track(data.records, len(data), f"Outlining {split}"):
            image = record.read_image()
            size = height, width = image.shape[0], image.shape[1]
            file = _copy_photo(record, image, home)
            images.append(
                {"id": len(images) + 1, "file_name": file, "height": height, "width": width}
            )
            for entry in self._entries(record, data, image):
                number = ids.setdefault(entry.name, max(ids.values(), default=0) + 1)
                place = {"id": len(annotations) + 1, "image_id": len(images), "category_id": number}
                annotations.append(place | _annotation(entry, size))
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        document = {"images": images, "categories": categories, "annotations": annotations}
        (home / "annotations.json").write_bytes(json_bytes(document))

    def write_sheet(self) -> None:
        cells = [(caption, picture) for _, caption, picture in self._pictures]
        if not cells:
            raise SegrowError("Every box and point lies outside its photo.")
        sheet_of(cells).save(self.stage / SHEET, quality=90)

    def _entries(self, record: Record, data: Dataset, image: Pixels) -> list[Entry]:
        if record.read_drawing:
            drawing = record.read_drawing()
            rest = replace(drawing, shapes=[s for s in drawing.shapes if not _is_prompt(s)])
            found = [*_kept(rest, data), *self._outlined(drawing, data, record.id, image)]
        else:
            found = [*_visible((record.read_instances or record.read_labels)(data.names))]
        # Readers take a photo with no annotation for one that nobody has looked at yet.
        nothing = Entry(BACKGROUND, Region.of(np.ones(image.shape[:2], bool)))
        return [entry for entry in found if entry.region.mask.size] or [nothing]

    def _outlined(self, drawing: Drawing, data: Dataset, id: str, image: Pixels) -> Iterator[Entry]:
        objects = _objects(filter(_is_prompt, drawing.shapes))
        if not objects:
            return
        small = shrunk(image)
        outliner = Outliner(self.sam, self.sam.embed(small), (small.shape[0], small.shape[1]))
        for shapes in objects:
            places = [shape.draw(drawing.size) for shape in shapes]
            if not (places := [place for place in places if place.mask.size]):
                continue  # It lies outside the photo.
            mask, sureness = _outline(outliner, shapes, drawing.size)
            region, name = Region.of(resized(mask, drawing.size)), data.names[shapes[0].name or ""]
            self.outlined.append(Outlined(id, name, sureness))
            self._picture(self.outlined[-1], image, region, places)
            if region.mask.size:
                yield Entry(name, region, sureness=sureness)
            else:  # There is an object, so the place must not become background.
                yield from (Entry(VOID, place) for place in places)

    def _picture(self, one: Outlined, image: Pixels, region: Region, places: list[Region]) -> None:
        if len(self._pictures) < MOST_PICTURED or one.sureness < self._pictures[-1][0]:
            caption = f"{one.sureness:.2f} {one.name[:16]}: {one.photo[-24:]}"
            self._pictures.append((one.sureness, caption, close_up(image, region, places)))
            self._pictures = sorted(self._pictures, key=lambda cell: cell[:2])[:MOST_PICTURED]


def _objects(prompts: Iterable[Shape]) -> list[list[Shape]]:
    """The boxes and points of each object. Shapes of one class and group belong together."""
    groups: dict[Hashable, list[Shape]] = defaultdict(list)
    for index, shape in enumerate(prompts):
        groups[index if shape.group is None else (shape.name, shape.group)].append(shape)
    return list(groups.values())


def _outline(outliner: Outliner, shapes: Sequence[Shape], size: Size) -> Outline:
    """`shapes` mark one object in a photo of `size`."""
    scale, last = np.divide(outliner.size, size)[::-1], np.subtract(outliner.size, 1)[::-1]
    marks = (mark for shape in shapes if shape.points for mark in points_of(shape.points(size)))
    points = [Point(*(mark * scale).clip(0, last).tolist()) for mark in marks]
    regions = [shape.draw(size) for shape in shapes if shape.is_box]
    if not (regions := [region for region in regions if region.mask.size]):
        return next(outliner.at_points(points))
    corners = np.array([region.box for region in regions], float)
    left, top = corners[:, :2].min(axis=0) * scale
    right, bottom = corners[:, 2:].max(axis=0) * scale
    return outliner.in_box((left, top, right, bottom), points)


def _kept(drawing: Drawing, data: Dataset) -> Iterator[Entry]:
    """The shapes that stay. Where COCO's rule for overlaps is theirs, hidden parts stay too."""
    if drawing.ordered or any(shape.layer or shape.group is not None for shape in drawing.shapes):
        yield from _visible(drawing.labels(data.names))
        return
    for shape in (shape for shape in drawing.shapes if shape.shows(data.names)):
        is_ignored = shape.is_void or shape.rough_kind
        name = VOID if is_ignored else data.names.get(shape.name or "", BACKGROUND)
        yield Entry(name, shape.draw(drawing.size), shape.crowd)


def _visible(labels: Labels) -> Iterator[Entry]:
    for index, segment in enumerate(labels.segments):
        yield Entry(segment.name, Region.of(labels.ids == index), segment.crowd)
    yield Entry(VOID, Region.of(labels.ids == IGNORE))


def _annotation(entry: Entry, size: Size) -> dict[str, Any]:
    left, top, right, bottom = entry.region.box
    annotation = {
        "segmentation": {"size": size, "counts": to_coco(painted(entry.region, size))},
        "area": int(np.count_nonzero(entry.region.mask)),
        "bbox": [left, top, right - left, bottom - top],
        "iscrowd": int(entry.crowd),
    }
    return annotation | ({} if entry.sureness is None else {"score": round(entry.sureness, 3)})


def _copy_photo(record: Record, image: Pixels, home: Path) -> str:
    """Returns its path below `home`. A photo inside an annotation file becomes a PNG."""
    source = Path(record.origin)
    is_file = source.suffix.lower() in IMAGE_SUFFIXES
    name = f"images/{record.id}{source.suffix if is_file else '.png'}"
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    write = partial(shutil.copyfile, source) if is_file else Image.fromarray(image).save
    write(home / name)
    return name
