"""Labels from shapes that may overlap, as annotation tools store them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from segrow.data.dataset import Dataset, Record
from segrow.data.images import Pixels, check_size
from segrow.data.names import BACKGROUND, check_class_count, respell
from segrow.data.rle import Region, Size
from segrow.data.sample import IGNORE, MOST_SEGMENTS, UNLABELLED, Labels, Segment
from segrow.errors import SegrowError

MOST_PAINTED_PIXELS = 2**30
"""In the boxes of one image's shapes together."""


@dataclass(frozen=True)
class Shape:
    name: str | None
    """Its class as the file has it, or None for a region to ignore."""
    draw: Callable[[Size], Region]
    """Raises ValueError, with the cause, if the shape is malformed."""
    crowd: bool = False
    group: Hashable = None
    """Shapes of one class and group are one object."""


@dataclass(frozen=True)
class Drawing:
    """One image's shapes."""

    size: Size
    shapes: Sequence[Shape]
    source: str
    ordered: bool = False
    """Whether later shapes cover earlier ones. Otherwise the smaller stays visible."""

    def labels(self, names: Mapping[str, str]) -> Labels:
        """Classes outside `names` are left out before painting, so that they leave no outline."""
        check_size(self.size, self.source)
        shapes = [s for s in self.shapes if s.name in names or s.name in (None, BACKGROUND)]
        if len(shapes) > MOST_SEGMENTS:
            raise SegrowError(
                f"{self.source} has {len(shapes)} shapes. The limit is {MOST_SEGMENTS}."
            )
        drawn = list(zip(shapes, self._regions(shapes), strict=True))
        if not self.ordered:
            drawn.sort(key=lambda pair: -np.count_nonzero(pair[1].mask))
        ids = np.full(self.size, UNLABELLED, np.int16)
        objects: dict[Hashable, tuple[int, Segment]] = {}
        for index, (shape, region) in enumerate(drawn):
            value = IGNORE if shape.name is None else UNLABELLED
            if shape.name is not None and shape.name in names:
                key = index if shape.group is None else (shape.name, shape.group)
                entry = (len(objects), Segment(names[shape.name], shape.crowd))
                value, _ = objects.setdefault(key, entry)
            np.copyto(region.within(ids), value, where=region.mask)
        segments, classes = tuple(s for _, s in objects.values()), frozenset(names.values())
        return Labels(ids, segments, classes).joined(things=classes)

    def _regions(self, shapes: Iterable[Shape]) -> list[Region]:
        regions, room = [], MOST_PAINTED_PIXELS
        for shape in shapes:
            try:
                regions.append(shape.draw(self.size))
            except (ValueError, TypeError, OverflowError) as error:
                raise SegrowError(f"{self.source} has a bad {shape.name} shape: {error}.") from None
            room -= regions[-1].mask.size
            if room < 0:
                raise SegrowError(
                    f"The shapes of {self.source} cover more than the limit, "
                    f"{MOST_PAINTED_PIXELS:,} pixels in all."
                )
        return regions


def drawn_record(
    id: str,
    origin: object,
    read_image: Callable[[], Pixels],
    read: Callable[[], Drawing],
    *sources: Path | str,
) -> Record:
    labels = partial(_paint, read)
    return Record(id, str(origin), read_image, labels, labels, sources)


def drawn_dataset(
    name: object,
    records: Sequence[Record],
    classes: Sequence[str],
    problems: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Dataset:
    """Every class is a thing, and what no shape covers is background."""
    check_class_count(classes, name)
    spelt = dict(zip(classes, respell(classes), strict=True))
    names = {theirs: ours for theirs, ours in spelt.items() if ours != BACKGROUND}
    seen: dict[str, Record] = {}
    for record in records:  # a.jpg and a.png are two images here, since shapes name their file.
        id = record.id if record.id not in seen else f"{record.id}~{len(seen)}"
        seen[id] = replace(record, id=id)
    things = frozenset(names)
    return Dataset(
        str(name), [*seen.values()], names, True, problems, things, notes, has_shapes=True
    )


def _paint(read: Callable[[], Drawing], names: Mapping[str, str]) -> Labels:
    return read().labels(names)
