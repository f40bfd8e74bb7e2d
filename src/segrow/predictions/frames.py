"""What `predict` is given: images and videos, by file, folder or glob."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from segrow.data.images import IMAGE_SUFFIXES, Pixels, check_size, find_images, read_image
from segrow.errors import SegrowError
from segrow.files import PathLike, existing
from segrow.predictions import PICTURE_FOLDERS
from segrow.progress import read_ahead

Paths = PathLike | Sequence[PathLike]
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")
SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
USUAL_RATE = 25


class Frame(NamedTuple):
    name: str
    """For a frame of a video, `video/000123`."""
    image: Pixels
    rate: float = 0
    """The video's frames a second."""


def is_one_image(path: PathLike) -> bool:
    file = Path(path).expanduser()
    return file.is_file() and not _is_video(file)


def name_files(paths: Paths, out: Path | None = None) -> dict[str, Path]:
    """The files in `paths` by output name: the stem, under as many folders as tell it apart."""
    written = [(out / name).resolve() for name in (*PICTURE_FOLDERS, "legend.png") if out]

    def is_input(file: Path) -> bool:
        return not any(map(file.resolve().is_relative_to, written))

    stems: dict[Path, Path] = {}
    for path in _expanded(paths, is_input):
        given = Path(os.path.abspath(path))  # noqa: PTH100
        if given.is_file():
            stems[given] = Path(given.stem)
            continue
        found = [*filter(is_input, find_images(given, SUFFIXES))]
        if not found:
            raise SegrowError(f"{given} holds no images.")
        stems |= {file: file.relative_to(given).with_suffix("") for file in found}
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


def frames(files: Mapping[str, Path]) -> Iterator[Frame]:
    for are_videos, some in groupby(files.items(), lambda pair: _is_video(pair[1])):
        if are_videos:
            yield from (frame for name, file in some for frame in _video_frames(name, file))
        else:
            yield from read_ahead(lambda pair: Frame(pair[0], read_image(pair[1])), [*some], 1)


def count_frames(files: Mapping[str, Path]) -> int:
    """As far as videos say."""
    stated = (
        cv2.VideoCapture(file).get(cv2.CAP_PROP_FRAME_COUNT) if _is_video(file) else 1
        for file in files.values()
    )
    return sum(max(1, int(number)) for number in stated)


class OverlayFilms:
    """Writes each video's overlays as a video, one after the other."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._name, self._writer = folder, "", cv2.VideoWriter()

    def add(self, frame: Frame, overlay: Image.Image) -> None:
        if (name := frame.name.rpartition("/")[0]) != self._name:
            self._name, file = name, self._folder / f"{name}.mp4"
            file.parent.mkdir(parents=True, exist_ok=True)
            if not self._writer.open(
                str(file), cv2.VideoWriter.fourcc(*"mp4v"), frame.rate, overlay.size
            ):
                raise SegrowError(f"Cannot write the overlays of {name} as a video.")
        self._writer.write(cv2.cvtColor(np.asarray(overlay), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()


def _expanded(paths: Paths, is_input: Callable[[Path], bool]) -> Iterator[Path]:
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        given = Path(path).expanduser()
        matches = [] if given.exists() else sorted(glob.glob(str(given), recursive=True))  # noqa: PTH207
        files = [file for file in map(Path, matches) if file.suffix.lower() in SUFFIXES]
        yield from [*filter(is_input, files)] or [existing(given)]


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def _video_frames(name: str, file: Path) -> Iterator[Frame]:
    video = cv2.VideoCapture(file)
    rate = video.get(cv2.CAP_PROP_FPS)
    for number in count():
        was_read, image = video.read()
        if not was_read:
            break
        check_size((image.shape[1], image.shape[0]), file)
        pixels = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)
        yield Frame(f"{name}/{number:06}", pixels, rate if 0 < rate < 1000 else USUAL_RATE)
    if not number:
        raise SegrowError(f"{file} is not a video, or is damaged.")
