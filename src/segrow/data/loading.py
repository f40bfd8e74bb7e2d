"""From the API's arguments to data sets."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from segrow.data.copies import held_out_part, shared_note, shared_with, without_shared
from segrow.data.dataset import Dataset
from segrow.data.readers import Splits, find_splits, open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.sample import TASKS, Sample, Task
from segrow.utils.errors import SegrowError, listed, unknown
from segrow.utils.files import PathLike
from segrow.utils.progress import log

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
    """Open a named split whole, or by default the held-out photos that training lacks."""
    chosen = open_data(data, split, (*HELD_OUT_SPLITS, "all"))
    splits = find_splits(data) if isinstance(data, str | os.PathLike) else {}
    is_held_out = (
        split in HELD_OUT_SPLITS if split else not splits.keys().isdisjoint(HELD_OUT_SPLITS)
    )
    training = None
    with suppress(SegrowError):  # Scoring needs no sound training split.
        training = _training_split(splits) if is_held_out else None
    if training and split and (shared := shared_with(chosen, training)):
        log.warning("%s, so the scores are not held out.", shared_note(chosen, shared))
    elif training and not split:
        chosen = held_out_part(chosen, training, "To score those, choose them with --split.")
    if chosen.notes:
        log.warning("%s", listed(chosen.notes, "\n"))
    return replace(chosen, notes=()).renamed(renames or {}, known)


def open_held_out(
    data: Data, trained_on: str | None, renames: Renames, known: Sequence[str], task: Task
) -> Dataset | None:
    """The split to score a step on, without the photos that the step trains on."""
    splits = find_splits(data) if isinstance(data, str | os.PathLike) else {}
    names = [name for name in HELD_OUT_SPLITS if name in splits]
    if not names or (trained_on and trained_on not in TRAINING_SPLITS):
        return None
    training = splits[trained_on]() if trained_on else _training_split(splits)
    for name in names:
        held_out = without_shared(splits[name](), training) if training else splits[name]()
        if len(held_out) or held_out.problems:
            return held_out.for_task(task).renamed(renames or {}, known)
        if held_out.notes:
            log.warning("%s", listed(held_out.notes, "\n"))
    return None


def _training_split(splits: Splits) -> Dataset | None:
    return next((splits[name]() for name in TRAINING_SPLITS if name in splits), None)


def open_for_showing(
    data: Data, split: str | None, renames: Renames, known: Sequence[str]
) -> Dataset:
    """Held-out images if there are any."""
    return open_data(data, split, (*HELD_OUT_SPLITS, *TRAINING_SPLITS)).renamed(
        renames or {}, known
    )
