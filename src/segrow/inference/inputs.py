"""What `predict` is given: photos and videos, by file, folder or glob."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from segrow.data.images import IMAGE_SUFFIXES, TEXT_SUFFIXES, find_files
from segrow.data.prediction_folders import LEGEND, PICTURE_FOLDERS, read_index
from segrow.inference.videos import VIDEO_SUFFIXES
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import PathLike, existing
from segrow.utils.progress import log

Paths = PathLike | Sequence[PathLike]
SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def name_files(paths: Paths) -> dict[str, Path]:
    """The files in `paths` by output name: the stem, under as many folders as tell it apart."""
    stems = _without_predictions(_find_stems(paths))
    if max(Counter(stems.values()).values(), default=0) > 1:
        root = os.path.commonpath([file.parent for file in stems])
        stems = {file: file.relative_to(root).with_suffix("") for file in stems}
    named: dict[str, Path] = {}
    for file, stem in stems.items():
        if named.setdefault(stem.as_posix(), file) != file:
            raise SegrowError(
                f"{named[stem.as_posix()]} and {file} have the same stem. Rename one."
            )
    return named


def _find_stems(paths: Paths) -> dict[Path, Path]:
    stems: dict[Path, Path] = {}
    skipped: list[str] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        given = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
        found = dict(_below(given) if given.exists() else _matching(Path(path).expanduser()))
        others = [] if given.is_file() else [f for f in found if f.suffix.lower() not in SUFFIXES]
        unread = [str(file) for file in others if file.suffix.lower() not in TEXT_SUFFIXES]
        if len(others) == len(found):
            held = f", only files of no format that segrow reads: {listed(unread)}" * bool(unread)
            raise SegrowError(f"{given} holds no images{held}.")
        skipped += unread
        for file in others:
            del found[file]
        stems |= found
    if skipped:
        count = counted(len(skipped), "file")
        log.warning("Skipped %s of no format that segrow reads: %s.", count, listed(skipped))
    return stems


def _below(given: Path) -> Iterator[tuple[Path, Path]]:
    if given.is_file():
        yield given, Path(given.stem)
    else:
        yield from ((file, file.relative_to(given).with_suffix("")) for file in find_files(given))


def _matching(pattern: Path) -> Iterator[tuple[Path, Path]]:
    matches = sorted(glob.glob(str(pattern), recursive=True)) or [str(existing(pattern))]  # noqa: PTH207
    for file in map(Path, map(os.path.abspath, matches)):
        if file.is_file():
            yield file, Path(file.stem)


def _without_predictions(stems: dict[Path, Path]) -> dict[Path, Path]:
    """Masks and overlays that `predict` wrote are no photos, though they may lie among them."""
    has_index = cache(lambda folder: bool(read_index(folder)))
    homes = {file: home for file in stems if (home := _predicted_into(file, has_index))}
    folders = listed(sorted({str(home) for home in homes.values()}))
    if homes and len(homes) == len(stems):
        raise SegrowError(f"There are no photos to predict, only the predictions in {folders}.")
    if homes:
        log.warning("Skipped %s of earlier predictions: %s.", counted(len(homes), "file"), folders)
    return {file: stem for file, stem in stems.items() if file not in homes}


def _predicted_into(file: Path, has_index: Callable[[Path], bool]) -> Path | None:
    for path in (file, file.resolve()):
        for part in (path, *path.parents):
            if part.name in (*PICTURE_FOLDERS, LEGEND) and has_index(part.parent):
                return part.parent
    return None
