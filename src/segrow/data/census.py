"""One pass over a data set before training: what each image shows, and every problem."""

import hashlib
from dataclasses import dataclass
from functools import partial

from segrow.data.dataset import Dataset
from segrow.errors import SegrowError, listed
from segrow.progress import read_ahead, track


@dataclass(frozen=True)
class Entry:
    classes: frozenset[str]
    size: tuple[int, int]
    digest: str
    """Changes when the image or its labels do."""


def take_census(data: Dataset) -> list[Entry]:
    """Read every sample once. Raises one error that lists all the problems found."""
    found = list(
        track(read_ahead(partial(_inspect, data), range(len(data))), len(data), "Checking images")
    )
    raise_problems(data, [result for result in found if isinstance(result, str)])
    return [result for result in found if isinstance(result, Entry)]


def raise_problems(data: Dataset, more: list[str]) -> None:
    """Raise if the reader or the caller found anything wrong with `data`."""
    problems = [*data.problems, *more]
    if len(problems) == 1:
        raise SegrowError(problems[0])
    if problems:
        lines = listed(problems, "\n  ")
        raise SegrowError(f"{data.name} has {len(problems)} problems:\n  {lines}")
    if not len(data):
        raise SegrowError(f"{data.name} holds no labelled images.")


def _inspect(data: Dataset, index: int) -> Entry | str:
    try:
        sample = data[index]
    except SegrowError as error:
        return str(error)
    digest = hashlib.sha256(repr(sample.labels.segments).encode())
    digest.update(sample.image.tobytes())
    digest.update(sample.labels.ids.tobytes())
    height, width = sample.labels.ids.shape
    return Entry(frozenset(sample.labels.areas()), (height, width), digest.hexdigest())
