"""A data set: light records that are read on demand, and the classes that they label."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from segrow.data.images import Colour, Pixels
from segrow.data.names import BACKGROUND, find_classes, respell
from segrow.data.sample import Labels, Sample, Task
from segrow.utils.errors import SegrowError

if TYPE_CHECKING:
    from segrow.data.readers.shapes import Drawing

T = TypeVar("T")


@dataclass(frozen=True)
class Record:
    """Where one sample comes from."""

    id: str
    """A name that is unique in the split, such as a file's path below it without the suffix."""
    origin: str
    """The sample's name in messages."""
    read_image: Callable[[], Pixels]
    read_labels: Callable[[Mapping[str, str]], Labels]
    """Reads only the given classes, renamed, so that a hidden shape leaves no outline."""
    read_instances: Callable[[Mapping[str, str]], Labels] | None = None
    """Reads the sample with its objects told apart, if the format has instances."""
    sources: tuple[Path | str, ...] = ()
    """The files and texts that decide what is read. If it is empty, they are not known."""
    read_drawing: Callable[[], "Drawing"] | None = None
    """Reads the shapes that the labels are painted from, if the format has those."""


@dataclass(frozen=True)
class Dataset:
    """One split of a data set. Narrowing it gives a view that cannot read what was left out."""

    name: str
    records: Sequence[Record]
    names: Mapping[str, str]
    """The visible classes: from the name in the files to the name in use."""
    has_background: bool
    """Whether UNLABELLED pixels are a class to be scored, as on VOC."""
    problems: Sequence[str] = ()
    """What the reader found wrong without opening a file."""
    things: frozenset[str] = frozenset()
    """The classes that have instances, by their names in the files."""
    notes: Sequence[str] = ()
    """What the reader skipped. It does not stop training."""
    has_shapes: bool = False
    """Whether labels may lie under others, so that hiding a class changes the rest."""
    file_ids: Mapping[str, int] = field(default_factory=dict)
    """The classes' category ids by their names in the files, if the format has ids."""
    file_colours: Mapping[str, Colour] = field(default_factory=dict)
    """The classes' colours by their names in the files, if the data has a table of them."""
    refusal: str | None = None
    """The message for a set that has only boxes or points, which nothing but `outline` reads."""

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> "Dataset":
        records: dict[str, Record] = {}
        classes: dict[str, None] = {}
        things: frozenset[str] = frozenset()
        for index, sample in enumerate(samples):
            if not isinstance(sample, Sample):
                raise SegrowError(f"Item {index} is not a segrow.Sample: see Sample.from_mask.")
            classes |= dict.fromkeys(sorted(sample.labels.labelled))
            origin = sample.id or f"sample {index}"
            image, labels = partial(_image_of, samples, index), partial(_labels_of, samples, index)
            instances = None if sample.things is None else labels
            id = sample.id or str(index)
            id += f"~{index}" * (id in records)
            records[id] = Record(id, origin, image, labels, instances)
            things |= sample.things or set()
        names = dict(zip(classes, respell(classes), strict=True))
        visible, has_background = _without_background(names), BACKGROUND in names.values()
        return cls("the samples", [*records.values()], visible, has_background, things=things)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))

    @property
    def thing_classes(self) -> frozenset[str]:
        return frozenset(new for old, new in self.names.items() if old in self.things)

    @property
    def category_ids(self) -> dict[str, int]:
        return self._by_class(self.file_ids)

    @property
    def colours(self) -> dict[str, Colour]:
        return self._by_class(self.file_colours)

    def _by_class(self, values: Mapping[str, T]) -> dict[str, T]:
        """Merged classes have the value of the one whose name they bear, or else of the first."""
        found: dict[str, T] = {}
        for old, new in self.names.items():
            if old in values and (old == new or new not in found):
                found[new] = values[old]
        return found

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        record = self.records[index]
        image, labels = record.read_image(), self.labels(index)
        # Sample's own check names its id, which for a message is best the file.
        return replace(Sample(record.origin, image, labels), id=record.id)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def labels(self, index: int) -> Labels:
        return self.records[index].read_labels(self.names)

    def for_task(self, task: Task) -> "Dataset":
        """The data as `task` reads it: for panoptic, the images that have instances, with them."""
        if task == "semantic":
            return self
        records = [
            replace(r, read_labels=r.read_instances, sources=r.sources and (*r.sources, task))
            for r in self.records
            if r.read_instances
        ]
        if self.records and not records:
            raise SegrowError(f"{self.name} has no instances, which the panoptic task needs.")
        return replace(self, records=records)

    def with_instances(
        self,
        things: Iterable[str],
        read: Callable[..., Labels],
        files: Mapping[str, Sequence[Path]],
    ) -> "Dataset":
        """A copy whose instances `read` makes from the `files` under each record's id."""

        def extended(record: Record, own: Sequence[Path]) -> Record:
            instances = partial(read_filtered, partial(read, *own))
            return replace(record, read_instances=instances, sources=(*record.sources, *own))

        records = [extended(r, files[r.id]) if r.id in files else r for r in self.records]
        return replace(self, records=records, things=frozenset(things))

    def subset(self, indices: Iterable[int]) -> "Dataset":
        return replace(self, records=[self.records[index] for index in indices])

    def spread(self, most: int) -> "Dataset":
        return self.subset(evenly_spaced(len(self), most))

    def only(self, classes: Sequence[str]) -> "Dataset":
        """Hide the labels of all other classes."""
        return replace(self, names={old: new for old, new in self.names.items() if new in classes})

    def with_background(self) -> "Dataset":
        return replace(self, has_background=True)

    def renamed(self, renames: Mapping[str, str], known: Sequence[str] = ()) -> "Dataset":
        """Rename or merge classes all at once, then spell them as `known` does."""
        targets = {
            find_classes([theirs], self.classes, self.name)[0]: ours
            for theirs, ours in renames.items()
        }
        spelt = respell([targets.get(name, name) for name in self.names.values()], known)
        return replace(
            self,
            names=_without_background(dict(zip(self.names, spelt, strict=True))),
            has_background=self.has_background or BACKGROUND in spelt,
        )


def evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` positions below `count`: the middles of as many equal parts."""
    parts = min(most, count)
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


def _without_background(names: Mapping[str, str]) -> dict[str, str]:
    return {old: new for old, new in names.items() if new != BACKGROUND}


def read_filtered(read: Callable[[], Labels], names: Mapping[str, str]) -> Labels:
    return read().relabel(names)


def _image_of(samples: Sequence[Sample], index: int) -> Pixels:
    return samples[index].image


def _labels_of(samples: Sequence[Sample], index: int, names: Mapping[str, str]) -> Labels:
    return samples[index].labels.relabel(names)
