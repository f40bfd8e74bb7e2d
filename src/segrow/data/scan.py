"""One pass over a data set before training: what each image shows, and every problem."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from segrow.data.dataset import Dataset
from segrow.data.sample import IGNORE
from segrow.data.summaries import ImageSummary, SummaryCache, photo_digest
from segrow.utils.distributed import process_group
from segrow.utils.errors import MOST_LISTED, SegrowError, listed
from segrow.utils.progress import log, read_ahead, track


def scan_checked(
    data: Dataset, *others: Dataset, classes: Sequence[str] | None = None
) -> list[ImageSummary]:
    """Summarise `data` for `classes`, or raise one error for all problems in it and in `others`."""
    wanted = data.classes if classes is None else classes
    # The counts of a mask's classes do not depend on each other, so one scan serves every step.
    found, problems = _recalled(data.only(wanted) if data.has_shapes else data), list[str]()
    for other in others:
        problems += [*other.problems, *(one for one in _recalled(other) if isinstance(one, str))]
    raise_problems(data, [*(result for result in found if isinstance(result, str)), *problems])
    if notes := [note for part in (data, *others) for note in part.notes]:
        log.warning("%s", listed(notes, "\n"))
    shown = frozenset(wanted)
    return [result.only(shown) for result in found if isinstance(result, ImageSummary)]


def scan(data: Dataset, *, objects: bool = False) -> list[ImageSummary | str]:
    """Each sample's summary, or its problem. With `objects`, its instances are its segments."""

    def inspect_share(indices: Sequence[int]) -> Iterator[ImageSummary | str]:
        results = read_ahead(partial(_inspect, data, objects), indices)
        return track(results, len(indices), "Checking images")

    return process_group().map(inspect_share, range(len(data)))


def _recalled(data: Dataset) -> list[ImageSummary | str]:
    """Scan `data`, reading only the samples that have changed since the last scan."""
    kept = SummaryCache(data)
    known: dict[int, ImageSummary | str] = {**process_group().lead(kept.current)}
    unknown = [index for index in range(len(data)) if index not in known]
    fresh = dict(zip(unknown, scan(data.subset(unknown)), strict=True))
    process_group().lead(
        lambda: kept.add({i: one for i, one in fresh.items() if isinstance(one, ImageSummary)})
    )
    known |= fresh
    return [known[index] for index in range(len(data))]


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


def _inspect(data: Dataset, objects: bool, index: int) -> ImageSummary | str:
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
    digests = digest.hexdigest(), photo_digest(sample.image)
    return ImageSummary((height, width), labels.areas(), segments, ignored, *digests)
