"""From the API's arguments to data sets."""

import os
from collections.abc import Mapping, Sequence

from segrow.data.dataset import Dataset
from segrow.data.readers import find_splits, open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.sample import TASKS, Sample, Task
from segrow.errors import SegrowError, unknown
from segrow.files import PathLike

Data = PathLike | Sequence[Sample]
Renames = Mapping[str, str] | None


def find_task(name: str | None) -> Task | None:
    if name is not None and name not in TASKS:
        raise unknown("task", name, TASKS)
    return next((task for task in TASKS if task == name), None)


def open_data(data: Data, split: str | None, defaults: tuple[str, ...]) -> Dataset:
    if isinstance(data, str | os.PathLike):
        return open_split(data, split, defaults)
    if split not in (None, "all"):
        raise SegrowError(f"A sequence of samples has no split '{split}'.")
    return Dataset.from_samples(data)


def open_for_scoring(
    data: Data, split: str | None, renames: Renames, known: Sequence[str]
) -> Dataset:
    return open_data(data, split, (*HELD_OUT_SPLITS, "all")).renamed(renames or {}, known)


def open_held_out(
    data: Data, trained_on: str | None, renames: Renames, known: Sequence[str], task: Task
) -> Dataset | None:
    """The split to score a step on."""
    splits = find_splits(data) if isinstance(data, str | os.PathLike) else {}
    name = next((name for name in HELD_OUT_SPLITS if name in splits), None)
    if name is None or (trained_on and trained_on not in TRAINING_SPLITS):
        return None
    return splits[name]().for_task(task).renamed(renames or {}, known)


def open_for_showing(
    data: Data, split: str | None, renames: Renames, known: Sequence[str]
) -> Dataset:
    """Held-out images if there are any."""
    return open_data(data, split, (*HELD_OUT_SPLITS, *TRAINING_SPLITS)).renamed(
        renames or {}, known
    )
