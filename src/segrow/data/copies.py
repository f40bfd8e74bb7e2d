"""Photos that a data set holds more than once, which must not be scored as held out."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset, Record
from segrow.utils.errors import SegrowError, counted, listed

HEAD_BYTES = 2**16


def find_copies(records: Sequence[Record]) -> list[list[int]]:
    """The positions of the records whose photo files are the same, byte for byte, in groups."""
    groups = [[index for index, record in enumerate(records) if record.sources]]
    # Each test is dearer than the last, and is run only on what that could not tell apart.
    for test in (_size, partial(_digest, most=HEAD_BYTES), _digest):
        groups = [part for group in groups for part in _alike(records, group, test)]
    return groups


def copy_notes(data: Dataset) -> list[str]:
    """A note that names the photos which one split holds more than once."""
    groups = [" = ".join(data.records[i].id for i in group) for group in find_copies(data.records)]
    note = f"{data.name} holds the same photo more than once. Check that the labels agree"
    return [f"{note}: {listed(groups, '; ')}."] if groups else []


def shared_with(data: Dataset, training: Dataset) -> list[int]:
    """The positions in `data` of the photos that `training` has too."""
    groups = find_copies([*data.records, *training.records])
    return sorted(i for group in groups if group[-1] >= len(data) for i in group if i < len(data))


def shared_note(data: Dataset, shared: Sequence[int]) -> str:
    """The start of a sentence on what `shared_with` found."""
    files = listed([Path(data.records[index].origin).name for index in shared])
    return (
        f"{data.name}: {len(shared)} of {counted(len(data), 'held-out photo')} "
        f"{'is' if len(shared) == 1 else 'are'} also in the training split ({files})"
    )


def without_shared(data: Dataset, training: Dataset) -> Dataset:
    """`data` without the photos that `training` has too, and with a note on those."""
    if not (shared := shared_with(data, training)):
        return data
    note = f"{shared_note(data, shared)}, and will not be scored."
    kept = data.subset(sorted(set(range(len(data))).difference(shared)))
    return replace(kept, notes=[note, *data.notes])


def held_out_part(data: Dataset, training: Dataset, advice: str) -> Dataset:
    """`data` without the photos that `training` has too, or an error if none would be left."""
    kept = without_shared(data, training)
    if len(data) and not len(kept):
        raise SegrowError(f"{shared_note(data, range(len(data)))}, so none is held out. {advice}")
    return kept


def _alike(
    records: Sequence[Record], group: Sequence[int], test: Callable[[Record], Hashable]
) -> list[list[int]]:
    parts = defaultdict(list)
    for index in group:
        try:
            parts[test(records[index]), _page(records[index])].append(index)
        except (OSError, SegrowError):  # The scan reports what cannot be read.
            continue
    return [part for part in parts.values() if len(part) > 1]


def _page(record: Record) -> Hashable:
    return (
        record.read_image.keywords.get("page") if isinstance(record.read_image, partial) else None
    )


def _is_embedded(record: Record) -> bool:
    """Whether the photo is inside its annotation file, as LabelMe can store it."""
    return record.origin.lower().endswith(".json")


def _size(record: Record) -> Hashable:
    return _digest(record) if _is_embedded(record) else Path(record.origin).stat().st_size


def _digest(record: Record, most: int = -1) -> bytes:
    if _is_embedded(record):
        return hashlib.sha256(record.read_image().tobytes()).digest()
    with Path(record.origin).open("rb") as file:
        return hashlib.sha256(file.read(most)).digest()
