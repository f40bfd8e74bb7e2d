"""The one sample type, and the three kinds of pixel."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from segrow.data.images import Pixels, Source, read_image
from segrow.data.names import BACKGROUND, is_void, respell
from segrow.data.runs import count_runs, look_up, runs_of
from segrow.utils.errors import SegrowError, listed

Task = Literal["semantic", "panoptic"]
TASKS: tuple[Task, ...] = ("semantic", "panoptic")
MOST_SEGMENTS = 2**14
LARGEST_VALUE = np.iinfo(np.int64).max

UNLABELLED = -1
"""A pixel of none of the labelled classes: of an old class, a future class or nothing."""
IGNORE = -2
"""Void or padding: never a target, never scored."""


@dataclass(frozen=True)
class Segment:
    name: str
    crowd: bool = False
    score: float | None = field(default=None, compare=False, repr=False)
    """A predicted segment's class probability. Stored runs hold digests of the repr."""


@dataclass(frozen=True, eq=False)
class Labels:
    ids: NDArray[np.int16]
    """(H, W): each pixel's position in `segments`, UNLABELLED or IGNORE."""
    segments: tuple[Segment, ...]
    labelled: frozenset[str]
    """The classes that were looked for: no UNLABELLED pixel belongs to one of these."""

    @classmethod
    def from_mask(
        cls, mask: NDArray[Any], meanings: Mapping[int, str | None], source: object
    ) -> Self:
        """Labels with one segment a class. `meanings` has each value's class, or None to ignore."""
        lengths, along = runs_of(mask)
        values = [int(value) for value in np.unique(along)]
        if strays := [str(value) for value in values if value not in meanings]:
            raise SegrowError(f"{source} holds values that no class has: {listed(strays)}.")
        classes = frozenset(name for name in meanings.values() if name and name != BACKGROUND)
        shown = list(dict.fromkeys(name for v in values if (name := meanings[v]) in classes))
        codes = {None: IGNORE, BACKGROUND: UNLABELLED} | {n: i for i, n in enumerate(shown)}
        table = np.zeros(values[-1] + 1, np.int16)
        table[values] = [codes[meanings[value]] for value in values]
        ids = table.take(along).repeat(lengths).reshape(mask.shape)
        return cls(ids, tuple(Segment(name) for name in shown), classes)

    @classmethod
    def from_segments(
        cls,
        mask: NDArray[Any],
        segments: Mapping[int, Segment],
        labelled: Iterable[str],
        ignored: NDArray[np.bool_],
    ) -> Self:
        """Labels in which `segments` names some mask values, and the rest is UNLABELLED."""
        return cls.from_runs(mask.shape, runs_of(mask, ignored), segments, labelled)

    @classmethod
    def from_runs(
        cls,
        shape: tuple[int, ...],
        runs: Sequence[NDArray[Any]],
        segments: Mapping[int, Segment],
        labelled: Iterable[str],
    ) -> Self:
        """Labels from runs of pixels: their lengths, their values, and whether they are ignored."""
        if len(segments) > MOST_SEGMENTS:
            raise SegrowError(
                f"An image has {len(segments)} segments. The limit is {MOST_SEGMENTS}."
            )
        (lengths, along, ignored), values = runs, np.array([*segments, LARGEST_VALUE])
        order = values.argsort()
        ids = order.take(values[order].searchsorted(along)).astype(np.int16)
        ids[values.take(ids) != along] = UNLABELLED
        ids[ignored] = IGNORE
        painted = ids.repeat(lengths).reshape(shape)
        return cls(painted, tuple(segments.values()), frozenset(labelled))

    def paint(self, values: Iterable[int], *, unlabelled: int, ignore: int) -> NDArray[np.int16]:
        """A map that holds, for each pixel, the value given to its segment."""
        # The negative ids index the table from its end.
        return look_up(np.array([*values, ignore, unlabelled], np.int16), self.ids)

    def segment_areas(self) -> list[int]:
        """Each segment's number of pixels."""
        lengths, ids = runs_of(self.ids)
        counts = count_runs(ids - IGNORE, lengths, len(self.segments) - IGNORE)
        return [int(count) for count in counts[-IGNORE:]]

    def areas(self) -> dict[str, int]:
        """Pixels a class, for the classes that show."""
        areas: dict[str, int] = {}
        for segment, count in zip(self.segments, self.segment_areas(), strict=True):
            if count:
                areas[segment.name] = areas.get(segment.name, 0) + count
        return areas

    def mask_of(self, classes: Collection[str]) -> NDArray[np.bool_]:
        chosen = [segment.name in classes for segment in self.segments]
        return look_up(np.array([*chosen, False, False]), self.ids)

    def joined(self, things: Collection[str]) -> "Labels":
        """A copy with no empty segment, and one for each class of stuff, at its best score."""
        kept: dict[object, tuple[int, Segment]] = {}
        positions = []
        areas = self.segment_areas()
        for index, segment in enumerate(self.segments):
            key = index if segment.name in things else segment.name
            if not areas[index]:
                positions.append(IGNORE)
                continue
            position, best = kept.setdefault(key, (len(kept), segment))
            if (segment.score or 0) > (best.score or 0):
                kept[key] = position, segment
            positions.append(position)
        ids = self.paint(positions, unlabelled=UNLABELLED, ignore=IGNORE)
        return replace(self, ids=ids, segments=tuple(segment for _, segment in kept.values()))

    def without_crowds(self) -> "Labels":
        """A copy in which crowds are IGNORE."""
        positions = [IGNORE if s.crowd else index for index, s in enumerate(self.segments)]
        return replace(self, ids=self.paint(positions, unlabelled=UNLABELLED, ignore=IGNORE))

    def relabel(self, names: Mapping[str, str]) -> "Labels":
        """Keep only the classes in `names`, renamed. The others become UNLABELLED, traceless.

        Segments with a name such as `void` become IGNORE.
        """
        kept = [index for index, segment in enumerate(self.segments) if segment.name in names]
        ids, segments = self.ids, [self.segments[index] for index in kept]
        if len(kept) < len(self.segments):
            positions = np.array([IGNORE if is_void(s.name) else UNLABELLED for s in self.segments])
            positions[kept] = range(len(kept))
            ids = self.paint(positions, unlabelled=UNLABELLED, ignore=IGNORE)
        return Labels(
            ids,
            tuple(replace(segment, name=names[segment.name]) for segment in segments),
            frozenset(names[name] for name in self.labelled if name in names),
        )


@dataclass(frozen=True, eq=False)
class Sample:
    id: str
    image: Pixels
    labels: Labels
    things: frozenset[str] | None = None
    """The classes whose objects are told apart, in a sample that was made with instances."""

    def __post_init__(self) -> None:
        if self.image.shape[:2] != self.labels.ids.shape:
            photo, mask = (f"{a.shape[1]}x{a.shape[0]}" for a in (self.image, self.labels.ids))
            turned = self.image.shape[:2] == self.labels.ids.shape[::-1]
            hint = " Labels must fit the photo as its EXIF orientation shows it." * turned
            raise SegrowError(f"{self.id}: the image is {photo} but its mask is {mask}.{hint}")

    @classmethod
    def from_mask(cls, image: Source, mask: Any, classes: Sequence[str], id: str = "") -> Self:
        """Build a sample from a photo and a 2-D array of positions in `classes`.

        255 and a class named "void" are ignore, and "background" marks unlabelled pixels.
        """
        names, source = respell(classes), f"The mask of {id or 'a sample'}"
        labels = Labels.from_mask(_whole_numbers(mask, id), by_position(names), source)
        if BACKGROUND in names:
            labels = replace(labels, labelled=labels.labelled | {BACKGROUND})
        return cls(id, read_image(image), labels)

    @classmethod
    def from_instances(
        cls,
        image: Source,
        mask: Any,
        segments: Mapping[int, str],
        stuff: Collection[str] = (),
        id: str = "",
    ) -> Self:
        """Build a panoptic sample from a 2-D array of segment ids and each id's class.

        Negative ids are ignore, and ids outside `segments` are background.
        """
        values, names = _whole_numbers(mask, id), respell(segments.values(), stuff)
        found = {value: Segment(name) for value, name in zip(segments, names, strict=True)}
        ignored = (values < 0) | np.isin(values, [v for v, s in found.items() if is_void(s.name)])
        names = [name for name in names if not is_void(name)]
        found = {value: segment for value, segment in found.items() if segment.name in names}
        labels = Labels.from_segments(values, found, [*names, BACKGROUND], ignored)
        return cls(id, read_image(image), labels, frozenset(names).difference(stuff))


class LazySamples(Sequence[Sample]):
    """Samples that are made when asked for, so that a set need not fit in memory."""

    def __init__(self, count: int, make: Callable[[int], Sample]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._count)[index])


def ignore_value(class_count: int) -> int:
    """The mask value for IGNORE: the largest that a mask deep enough for the classes can hold."""
    return 255 if class_count <= 255 else 65535


def by_position(names: Sequence[str]) -> dict[int, str | None]:
    """The meanings of a mask whose values are positions in `names`."""
    return by_value(dict(enumerate(names)))


def by_value(names: Mapping[int, str]) -> dict[int, str | None]:
    """The meanings of a mask whose values have these names."""
    meanings = {value: None if is_void(name) else name for value, name in names.items()}
    return {ignore_value(len(names)): None} | meanings


def _whole_numbers(mask: Any, id: str) -> NDArray[np.int64]:
    values = np.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "biu" or not values.size:
        raise SegrowError(f"The mask of {id or 'a sample'} must be a 2-D array of whole numbers.")
    return values.astype(np.int64)


def values_in(mask: NDArray[Any]) -> list[int]:
    """The distinct values, in order."""
    return [int(value) for value in np.unique(runs_of(mask)[1])]
