"""CVAT's own annotations.xml, for images or for video, beside its images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
from numpy.typing import NDArray

from segrow.data import rle
from segrow.data.dataset import Dataset
from segrow.data.images import check_size, read_image, upright_size
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, glimpse, home_of, split_named, split_of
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
from segrow.utils.files import read_text, visible_entries

OUTLINES = ("polygon", "mask", "ellipse")
NO_SHAPES = ("tag", "attribute")


class Frame(NamedTuple):
    file: Path
    """The XML file that describes the frame."""
    name: str
    subset: str
    size: tuple[str | None, str | None]
    shapes: list[Shape]


def find_splits(root: Path) -> dict[str, Opener]:
    splits, classes = defaultdict(list), []
    for file in _xml_files(root):
        try:
            document = fromstring(read_text(file).lstrip())
        except ParseError as error:
            raise SegrowError(f"{file} is not valid XML: {error}.") from None
        # A skeleton's points are labels with a parent.
        labels = (
            one for one in document.iterfind("meta/*/labels/label") if one.find("parent") is None
        )
        classes += [name for label in labels if (name := label.findtext("name"))]
        for frame in _frames(document, file):
            classes += [shape.name for shape in frame.shapes if shape.name]
            word = "".join(filter(str.isalpha, frame.subset.lower()))
            splits[split_named(word) or split_of(file, root)].append(frame)
    names = list(dict.fromkeys(classes))
    return {
        split: partial(_open, root, frames, names, len(splits) == 1)
        for split, frames in splits.items()
    }


def _xml_files(root: Path, depth: int = 2) -> Iterator[Path]:
    if root.is_file():
        if root.suffix.lower() == ".xml" and "<annotations" in glimpse(root):
            yield root
    elif root.is_dir():
        for entry in visible_entries(root):
            if depth or not entry.is_dir():
                yield from _xml_files(entry, depth - 1)


def _frames(document: Element, file: Path) -> Iterator[Frame]:
    for image in document.iterfind("image"):
        shapes = [_shape(one, one) for one in image if one.tag not in NO_SHAPES]
        size = image.get("height"), image.get("width")
        yield Frame(file, image.get("name", ""), image.get("subset", ""), size, shapes)
    tracked = defaultdict(list)
    for track in document.iterfind("track"):
        for one in track:
            if one.tag not in NO_SHAPES and one.get("outside") != "1":
                tracked[track.get("subset", ""), one.get("frame", "")].append(_shape(one, track))
    for (subset, number), shapes in sorted(tracked.items(), key=lambda item: item[0][1].zfill(9)):
        yield Frame(file, f"frame_{number.zfill(6)}", subset, (None, None), shapes)


def _shape(element: Element, owner: Element) -> Shape:
    """Parse a shape, whose label and group are those of `owner`: itself, or its track."""
    layer, group = element.get("z_order", "").strip(), owner.get("group_id")
    return Shape(
        owner.get("label"),
        partial(_draw, element),
        group=None if group == "0" else group,
        layer=int(layer) if re.fullmatch("-?[0-9]{1,9}", layer) else 0,
        rough_kind=None if element.tag in OUTLINES else element.tag,
        is_box=element.tag == "box",
        points=(lambda _: _points(element)) if element.tag == "points" else None,
    )


def _open(root: Path, frames: Sequence[Frame], classes: Sequence[str], is_alone: bool) -> Dataset:
    index, source = ImageIndex(home_of(root)), frames[0].file
    records, bare, problems = [], [], []
    for frame in frames:
        try:
            photo = index.find(f"{frame.subset}/{frame.name}", frame.file)
        except SegrowError as error:
            problems.append(f"{error} In CVAT, export with 'Save images'.")
            continue
        read, image = partial(_drawing, frame, photo), partial(read_image, photo)
        records.append(drawn_record(index.id_of(photo), photo, image, read, photo, frame.file))
        bare += [] if frame.shapes else records[-1:]
    kinds = [shape.rough_kind for frame in frames for shape in frame.shapes]
    kept, notes = sift_bare(source, records, bare)
    notes += rough_notes(source, kinds)
    notes += index.unlisted_notes([Path(record.origin) for record in records], "entry", is_alone)
    data = drawn_dataset(source, kept, classes, problems, notes)
    refusal = only_boxes(f"{source} holds no outlines, at most boxes.")
    return replace(data, refusal=refusal) if kinds and all(kinds) else data


def _drawing(frame: Frame, photo: Path) -> Drawing:
    stated = [int(side) for side in frame.size if side and re.fullmatch("[1-9][0-9]{0,8}", side)]
    size = (stated[0], stated[1]) if len(stated) == 2 else upright_size(photo)
    return Drawing(size, frame.shapes, f"{frame.name} in {frame.file}")


def _numbers(element: Element, keys: str) -> list[float]:
    if lacking := [key for key in keys.split() if key not in element.attrib]:
        raise ValueError(f"its {element.tag} has no {lacking[0]}")
    return [float(element.attrib[key]) for key in keys.split()]


def _points(element: Element) -> NDArray[np.float64]:
    """The outline of any shape but a mask, or the points that tell its place."""
    degrees = float(element.get("rotation", 0))
    if element.tag == "ellipse":
        x, y, *radii = _numbers(element, "cx cy rx ry")
        return rle.points_of(rle.turned(rle.ellipse_points(*radii), degrees) + np.array([x, y]))
    if element.tag == "box":
        left, top, right, bottom = _numbers(element, "xtl ytl xbr ybr")
        return rle.turned_box(left, top, right - left, bottom - top, degrees)
    if element.tag == "cuboid":
        corners = [key[1:] for key in element.attrib if key.startswith("x")]
        return rle.points_of([_numbers(element, f"x{one} y{one}") for one in corners])
    pairs = [pair.split(",") for one in element.iter() for pair in one.get("points", "").split(";")]
    if any(len(pair) != 2 for pair in pairs if pair[0].strip()):
        raise ValueError("its points are not written as x,y;x,y")
    return rle.points_of([pair for pair in pairs if pair[0].strip()])


def _draw(element: Element, size: rle.Size) -> rle.Region:
    if element.tag == "mask":
        left, top, width, height = map(int, _numbers(element, "left top width height"))
        check_size((height, width), "A mask")
        # Its runs go along the rows of its own box, as COCO's go down columns.
        runs = [int(run) for run in element.get("rle", "").split(",")]
        column, row, mask = rle.from_coco(runs, (width, height))
        return rle.Region.placed(mask.T, top + row, left + column, size)
    points = _points(element)
    if element.tag in OUTLINES and len(points) >= 3:
        return rle.from_polygons([points], size)
    if element.tag in OUTLINES:
        raise ValueError("it has under three points")
    return rle.box_around(points if len(points) else [(0, 0), size[::-1]], size)
