"""The pictures to predict: photos, the pages of a file that has several, and video frames."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from segrow.data.images import Pixels, count_pages, read_image, read_pages
from segrow.data.rendering import Rendering
from segrow.inference.videos import Video, is_video
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike


class Frame(NamedTuple):
    name: str
    """The name of its outputs, such as `video/000123` for a page or a frame of a video."""
    source: str
    """The name of the file that it comes from."""
    image: Pixels
    rate: float = 0
    """The video's frames a second."""


def is_one_image(path: PathLike) -> bool:
    file = Path(path).expanduser()
    return file.is_file() and not is_video(file) and count_pages(file) == 1


def frame_name(source: str, number: int) -> str:
    return f"{source}/{number:06}"


class Frames:
    """All the frames of some files, which are given by name."""

    def __init__(self, files: Mapping[str, Path], rendering: Rendering) -> None:
        self.files, self._rendering = files, rendering
        self._losses: list[str] = []

    @cached_property
    def page_counts(self) -> dict[str, int]:
        """The number of pages in each file that is no video."""
        return {name: count_pages(file) for name, file in self.files.items() if not is_video(file)}

    def stated_count(self) -> int:
        videos = [Video(file).stated_count for file in self.files.values() if is_video(file)]
        return sum(videos) + sum(self.page_counts.values())

    def __iter__(self) -> Iterator[Frame]:
        """The next frame is decoded on a thread while the caller works on this one."""
        frames = (frame for name in self.files for frame in self._frames_of(name))
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(next, frames, None)
            while frame := coming.result():
                coming = pool.submit(next, frames, None)
                yield frame

    def raise_losses(self, outcome: str = "") -> None:
        """After the last frame, name those that damaged videos have lost."""
        if self._losses:
            raise SegrowError(" ".join([*self._losses, outcome]).strip())

    def _frames_of(self, name: str) -> Iterator[Frame]:
        if self.page_counts.get(name) == 1:
            yield Frame(name, name, read_image(self.files[name], self._rendering))
            return
        if name in self.page_counts:
            for number, image in enumerate(read_pages(self.files[name], self._rendering)):
                yield Frame(frame_name(name, number), name, image)
            return
        video = Video(self.files[name])
        for number, image in video.frames():
            yield Frame(frame_name(name, number), name, image, video.rate)
        self._losses += filter(None, [video.loss()])
