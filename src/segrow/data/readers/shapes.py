"""Labels from shapes that may overlap, as annotation tools store them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from segrow.data.dataset import Dataset, Record
from segrow.data.images import Pixels, check_size
from segrow.data.names import BACKGROUND, check_class_count, is_background, is_void, respell
from segrow.data.rle import Region, Size
from segrow.data.sample import IGNORE, MOST_SEGMENTS, UNLABELLED, Labels, Segment
from segrow.utils.errors import SegrowError, counted, listed

MOST_PAINTED_PIXELS = 2**30
"""The most pixels that the boxes of one image's shapes may cover together."""
MOST_BARE_SHARE = 1 / 3
"""The share of unlabelled photos above which a project counts as unfinished."""


@dataclass(frozen=True)
class Shape:
    name: str | None
    """The shape's class as the file has it, or None for a region to ignore."""
    draw: Callable[[Size], Region]
    """Raises ValueError, with the cause, if the shape is malformed."""
    crowd: bool = False
    group: Hashable = None
    """Shapes of one class and group are one object."""
    layer: int = 0
    """A higher layer covers a lower one."""
    rough_kind: str | None = None
    """The kind of a box or other shape that only tells where an object is. Its area is ignored."""
    is_box: bool = False
    """Whether `outline` should look for an object that fills it."""
    points: Callable[[Size], ArrayLike] | None = None
    """For a shape of one or more points on an object, gives their x and y in pixels."""

    @property
    def is_void(self) -> bool:
        return self.name is None or is_void(self.name)

    def shows(self, names: Mapping[str, str]) -> bool:
        return self.name in names or self.is_void or is_background(self.name or "")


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
        shapes = [shape for shape in self.shapes if shape.shows(names)]
        if len(shapes) > MOST_SEGMENTS:
            raise SegrowError(
                f"{self.source} has {len(shapes)} shapes. The limit is {MOST_SEGMENTS}."
            )
        drawn = list(zip(shapes, self._regions(shapes), strict=True))
        if self.ordered:
            drawn.sort(key=lambda pair: not pair[0].rough_kind)
        else:
            drawn.sort(key=lambda pair: (pair[0].layer, -np.count_nonzero(pair[1].mask)))
        ids = np.full(self.size, UNLABELLED, np.int16)
        objects: dict[Hashable, tuple[int, Segment]] = {}
        for index, (shape, region) in enumerate(drawn):
            value = IGNORE if shape.is_void or shape.rough_kind else UNLABELLED
            if shape.name is not None and shape.name in names and not shape.rough_kind:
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
    return Record(id, str(origin), read_image, labels, labels, sources, read)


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
    counts = Counter(record.origin for record in records)
    twice = [f"{origin} is labelled {n} times. Keep one." for origin, n in counts.items() if n > 1]
    things, problems = frozenset(names), [*problems, *twice]
    return Dataset(
        str(name), [*seen.values()], names, True, problems, things, notes, has_shapes=True
    )


def only_boxes(finding: str) -> str:
    """The refusal of a set without outlines, which starts with the sentence `finding`."""
    return f"{finding} To make masks of boxes and points, run: segrow outline DATA --out DATA2"


def rough_notes(source: object, kinds: Iterable[str | None]) -> list[str]:
    """A note on the shapes whose place is ignored, from each shape's `rough_kind`."""
    counts = [f"{kind} ({count})" for kind, count in Counter(filter(None, kinds)).items()]
    note = f"{source}: these shapes give no outline of a class, so their places are ignored"
    return [f"{note}: {listed(counts)}."] if counts else []


def sift_bare(
    source: object, records: Sequence[Record], bare: Sequence[Record], advice: str = ""
) -> tuple[list[Record], list[str]]:
    """The records to use, and a note on `bare`: those that have no label at all.

    Such a photo shows none of the classes, or has not been looked at yet. A few are taken for the
    first, and many for the second.
    """
    if not bare:
        return [*records], []
    files = listed([Path(record.origin).name for record in bare])
    found = f"{source}: {len(bare)} of {counted(len(records), 'photo')} with no label"
    if len(bare) == 1 or len(bare) <= MOST_BARE_SHARE * len(records):
        return [*records], [f"{found}, read as all background: {files}."]
    advice = advice or "give it any shape of a class named background"
    origins = {record.origin for record in bare}
    note = f"{found}, left out as not yet labelled: {files}. If one shows no class, {advice}."
    return [record for record in records if record.origin not in origins], [note]


def _paint(read: Callable[[], Drawing], names: Mapping[str, str]) -> Labels:
    return read().labels(names)
