"""A run's data: one data set, or several domains that its steps visit in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal

from segrow.data.copies import held_out_part
from segrow.data.dataset import Dataset, Record
from segrow.data.readers import open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.sample import Labels, Task
from segrow.data.scan import scan_checked
from segrow.data.summaries import ImageSummary
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, digest
from segrow.utils.settings import Names, Settings

HOLDOUT_RUN_LENGTH = 8


class Domain(Settings):
    """Images of one kind, such as one camera's or one city's."""

    folder: str = "."
    """The domain's data set, as a path from the run's data folder."""
    images: Names = ("*",)
    """Patterns, of which an image's name must match one."""
    without: Names = ()
    """Patterns, of which an image's name must match none."""
    labels: Literal["all", "new"] = "all"
    """Whether the domain's first step labels `all` classes so far, or only its `new` ones."""

    def part_of(self, data: Dataset) -> Dataset:
        def matches(record: Record, patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(record.id, pattern) for pattern in patterns)

        kept = [r for r in data.records if matches(r, self.images) and not matches(r, self.without)]
        if data.records and not kept:
            raise SegrowError(f"No image of {data.name} fits the patterns of one of the domains.")
        return replace(data, records=kept)


@dataclass(frozen=True)
class RunData:
    training: Dataset
    summaries: Sequence[ImageSummary]
    """One summary for each training image."""
    held_out: Dataset
    digest: str
    """Changes when an image or a label does."""
    image_domains: Sequence[str] = ()
    """Each training image's domain, if the run has domains."""
    held_out_domains: Mapping[str, Dataset] = field(default_factory=dict)

    @classmethod
    def open(
        cls, data: PathLike, domains: Mapping[str, Domain], holdout: int | None, task: Task
    ) -> "RunData":
        """Open and check the data. With `holdout` N, one Nth of the training images is scored."""
        if not domains:
            return cls._checked(*_open_splits(data, Domain(), holdout, task))
        parts, known = {}, list[str]()
        for name, domain in domains.items():
            place = Path(data).expanduser() / Path(domain.folder).expanduser()
            splits = _open_splits(place, domain, holdout, task)
            parts[name] = cls._checked(*(split.renamed({}, known) for split in splits))
            known += parts[name].training.classes
        return cls(
            _joined({name: part.training for name, part in parts.items()}),
            [entry for part in parts.values() for entry in part.summaries],
            _joined({name: part.held_out for name, part in parts.items()}),
            digest({name: part.digest for name, part in parts.items()}),
            [name for name, part in parts.items() for _ in part.summaries],
            {name: part.held_out for name, part in parts.items()},
        )

    @classmethod
    def _checked(cls, training: Dataset, held_out: Dataset) -> "RunData":
        summaries = scan_checked(training)
        every = (*summaries, *scan_checked(held_out))
        return cls(training, summaries, held_out, digest([entry.digest for entry in every]))


def _open_splits(
    data: PathLike, domain: Domain, holdout: int | None, task: Task
) -> tuple[Dataset, Dataset]:
    training = domain.part_of(open_split(data, None, TRAINING_SPLITS).for_task(task))
    if holdout is None:
        advice = "Score on a slice of the training images with --holdout 5."
        held_out = domain.part_of(open_split(data, None, HELD_OUT_SPLITS, advice).for_task(task))
        return training, held_out_part(held_out, training, advice)
    if not 2 <= holdout <= len(training):
        raise SegrowError(f"--holdout must be from 2 to {len(training)}, the number of images.")
    # Runs of neighbours stay together: in video, the next frame would give the answer away.
    length = min(HOLDOUT_RUN_LENGTH, len(training) // holdout)
    held = {index for index in range(len(training)) if index // length % holdout == holdout // 2}
    kept = (index for index in range(len(training)) if index not in held)
    return training.subset(kept), training.subset(sorted(held))


def _joined(parts: Mapping[str, Dataset]) -> Dataset:
    """One data set of all `parts`, whose files may name and number their classes differently."""
    if len({part.has_background for part in parts.values()}) > 1:
        raise SegrowError("Either every domain has a background class, or none has.")
    records = [
        Record(f"{name}/{r.id}", r.origin, r.read_image, partial(_read_labels, r, part.names))
        for name, part in parts.items()
        for r in part.records
    ]
    every = list(parts.values())
    return Dataset(
        " and ".join(parts),
        records,
        {name: name for part in every for name in part.classes},
        every[0].has_background,
        things=frozenset[str]().union(*(part.thing_classes for part in every)),
        file_ids=every[0].category_ids,
        file_colours={name: c for part in reversed(every) for name, c in part.colours.items()},
    )


def _read_labels(record: Record, own: Mapping[str, str], names: Mapping[str, str]) -> Labels:
    return record.read_labels({old: names[new] for old, new in own.items() if new in names})
