"""One pass over a data set before training: what each image shows, and every problem."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from segrow.data.dataset import Dataset
from segrow.data.sample import IGNORE
from segrow.errors import MOST_LISTED, SegrowError, listed
from segrow.progress import log, read_ahead, track


@dataclass(frozen=True, slots=True)
class Entry:
    size: tuple[int, int]
    pixels: Mapping[str, int]
    """For each class that shows."""
    segments: Mapping[str, int]
    ignored: int
    digest: str
    """Changes when the image or its labels do."""

    @property
    def classes(self) -> frozenset[str]:
        return frozenset(self.pixels)

    @property
    def unlabelled(self) -> int:
        return self.size[0] * self.size[1] - self.ignored - sum(self.pixels.values())


def take_census(data: Dataset, *others: Dataset) -> list[Entry]:
    """Read every sample once. Raises one error for all problems, those of `others` too."""
    found, problems = survey(data), list[str]()
    for other in others:
        problems += [*other.problems, *(one for one in survey(other) if isinstance(one, str))]
    raise_problems(data, [*(result for result in found if isinstance(result, str)), *problems])
    if notes := [note for part in (data, *others) for note in part.notes]:
        log.warning("%s", listed(notes, "\n"))
    return [result for result in found if isinstance(result, Entry)]


def survey(data: Dataset, *, objects: bool = False) -> list[Entry | str]:
    """Each sample's entry, or its problem. With `objects`, segments are those of its instances."""
    results = read_ahead(partial(_inspect, data, objects), range(len(data)))
    return list(track(results, len(data), "Checking images"))


def raise_problems(data: Dataset, more: list[str]) -> None:
    """Raise if the reader or the caller found anything wrong with `data`."""
    problems = [*data.problems, *more]
    if len(problems) == 1:
        raise SegrowError(problems[0])
    if problems:
        lines = listed(problems, "\n  ")
        if len(problems) > MOST_LISTED:
            lines += ". `segrow inspect` lists them all."
        raise SegrowError(f"{data.name} has {len(problems)} problems:\n  {lines}")
    if not len(data):
        raise SegrowError(f"{data.name} holds no labelled images.")


def _inspect(data: Dataset, objects: bool, index: int) -> Entry | str:
    record = data.records[index]
    try:
        sample = data[index]
        counted = labels = sample.labels
        if objects and record.read_instances and record.read_instances != record.read_labels:
            counted = record.read_instances(data.names)
    except SegrowError as error:
        return str(error)
    digest = hashlib.sha256(repr(labels.segments).encode())
    digest.update(sample.image.tobytes())
    digest.update(labels.ids.tobytes())
    height, width = labels.ids.shape
    segments = Counter(segment.name for segment in counted.segments)
    ignored = int((labels.ids == IGNORE).sum())
    return Entry((height, width), labels.areas(), segments, ignored, digest.hexdigest())
