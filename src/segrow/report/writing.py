"""`report`: run each subject on some images, and write the page."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from segrow.data.dataset import Dataset
from segrow.data.loading import Data, Renames, open_for_showing
from segrow.data.photo_sets import rendered
from segrow.data.summaries import photo_digest
from segrow.models.feature_cache import cached_features
from segrow.report.changes import find_changes
from segrow.report.method_pictures import galleries
from segrow.report.page import Section, render
from segrow.report.subjects import RESULTS, Subject, subjects_in
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, read_json
from segrow.utils.workspace.checksums import check_file, free_name, write_file

COMPARED, PICTURED = 24, 3


def write_report(
    paths: PathLike | Sequence[PathLike],
    out: PathLike,
    data: Data | None = None,
    *,
    map: Renames = None,
    split: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page on runs and model folders. With `data`, it also shows predictions."""
    file = check_file(out, (".html",), overwrite=overwrite)
    given = [
        Path(path).expanduser()
        for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
    if not (subjects := subjects_in(given)):
        raise SegrowError("Name at least one run or model.")
    results = (
        read_json(given[0] / RESULTS) if len(given) == 1 and (given[0] / RESULTS).exists() else None
    )
    write_page(
        file, subjects, None if data is None else open_for_showing(data, split, map, ()), results
    )


@cached_features()
def write_page(
    file: Path,
    subjects: Sequence[Subject],
    data: Dataset | None,
    results: Mapping[str, Any] | None = None,
    *,
    title: str = "",
    opening: str = "",
) -> Path:
    """Returns the page's path, which is a numbered one if a file of the user's is at `file`."""
    sections = [_section(subject, data) for subject in subjects]
    page = render(sections, results, title, opening)
    write_file(file := free_name(file), page.encode(errors="backslashreplace"))
    return file


def _section(subject: Subject, data: Dataset | None) -> Section:
    if not subject.models:
        return Section(subject.name, subject.steps, subject.review)
    before, state = subject.models()
    classes, colours = state.segmenter.predicted_classes, state.pipeline().card.palette
    photos = state.segmenter.network.settings.photos
    chosen = data.renamed({}, classes).spread(COMPARED) if data else None
    shown = rendered(chosen, photos) if chosen else None
    digests = (photo_digest(record.read_image()) for record in (chosen.records if chosen else ()))
    trained_on = [any(step.trained_on(photo) for step in state.steps) for photo in digests]
    samples = [*shown.spread(PICTURED)] if shown else []
    return Section(
        subject.name,
        subject.steps,
        subject.review,
        dict(zip(classes, colours, strict=True)),
        find_changes(before, state.segmenter, shown, trained_on, colours) if shown else None,
        [*galleries(state, samples)],
        {name: sum(one.nbytes for one in part.values()) for name, part in state.memory.items()},
    )
