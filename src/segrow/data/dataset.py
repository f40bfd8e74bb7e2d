"""A data set: light records that are read on demand, and the classes that they label."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND, find_classes, respell
from segrow.data.sample import Labels, Sample
from segrow.errors import SegrowError


@dataclass(frozen=True)
class Record:
    """Where one sample comes from."""

    id: str
    """Unique in its split. For a file, its path below the split's folder without the suffix."""
    origin: str
    """How messages name it."""
    read_image: Callable[[], Pixels]
    read_labels: Callable[[Mapping[str, str]], Labels]
    """Reads only the given classes, renamed, so that a hidden shape leaves no outline."""


@dataclass(frozen=True)
class Dataset:
    """One split. Narrowing it gives a view that cannot read what was left out."""

    name: str
    records: Sequence[Record]
    names: Mapping[str, str]
    """The visible classes: from the name in the files to the name in use."""
    has_background: bool
    """Whether UNLABELLED pixels are a class to be scored, as on VOC."""
    problems: Sequence[str] = ()
    """What the reader found wrong without opening a file."""

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> "Dataset":
        records = []
        classes: dict[str, None] = {}
        for index, sample in enumerate(samples):
            if not isinstance(sample, Sample):
                raise SegrowError(f"Item {index} is not a segrow.Sample: see Sample.from_mask.")
            classes |= dict.fromkeys(sorted(sample.labels.labelled))
            origin = sample.id or f"sample {index}"
            image, labels = partial(_image_of, samples, index), partial(_labels_of, samples, index)
            records.append(Record(sample.id or str(index), origin, image, labels))
        names = dict(zip(classes, respell(classes), strict=True))
        return cls("the samples", records, _without_background(names), BACKGROUND in names.values())

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        record = self.records[index]
        image, labels = record.read_image(), self.labels(index)
        # Sample's own check names its id, which for a message is best the file.
        return replace(Sample(record.origin, image, labels), id=record.id)

    def labels(self, index: int) -> Labels:
        return self.records[index].read_labels(self.names)

    def subset(self, indices: Iterable[int]) -> "Dataset":
        return replace(self, records=[self.records[index] for index in indices])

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


def _without_background(names: Mapping[str, str]) -> dict[str, str]:
    return {old: new for old, new in names.items() if new != BACKGROUND}


def _image_of(samples: Sequence[Sample], index: int) -> Pixels:
    return samples[index].image


def _labels_of(samples: Sequence[Sample], index: int, names: Mapping[str, str]) -> Labels:
    return samples[index].labels.relabel(names)
