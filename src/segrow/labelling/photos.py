"""The folder of photos to label, which is only ever read."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from segrow.data.images import Pixels, find_images, read_image
from segrow.data.rendering import Rendering
from segrow.data.rle import Size
from segrow.labelling.prompts import LONGEST_SIDE, shrunk, within
from segrow.utils.errors import SegrowError
from segrow.utils.files import path_key

SMALLEST_CANVAS = 1024
PHOTOS_HELD = 6


class Photo(NamedTuple):
    image: Pixels
    """Shrunk, if it is large."""
    size: Size
    """Its own."""

    @property
    def canvas(self) -> Size:
        """The size at which it is labelled. A small photo is enlarged, for smooth outlines."""
        return within(self.size, SMALLEST_CANVAS, LONGEST_SIDE)


class Photos:
    """Photos go by keys, so that no request ever names a path."""

    def __init__(self, root: Path, rendering: Rendering) -> None:
        if not root.is_dir():
            raise SegrowError(f"{root} is not a folder of photos.")
        self.root, self.rendering = root, rendering
        self.names: dict[str, str] = {}
        """Each key's path below the folder. Another photo under a name gets another key."""
        for file in find_images(root):
            with suppress(OSError):  # A broken link.
                name = file.relative_to(root).as_posix()
                self.names[path_key(f"{name} {file.stat().st_size}")] = name
        if not self.names:
            raise SegrowError(f"{root} holds no photo in a format that segrow reads.")
        self.read = lru_cache(PHOTOS_HELD)(self._read)

    def file(self, key: str) -> Path:
        if key not in self.names:
            raise SegrowError(f"{self.root} has no such photo.")
        file = self.root / self.names[key]
        if not file.resolve().is_relative_to(self.root.resolve()):
            raise SegrowError(f"{file} is a link out of {self.root}. Copy the photo there instead.")
        return file

    def _read(self, key: str) -> Photo:
        image = read_image(self.file(key), self.rendering)
        return Photo(shrunk(image), (image.shape[0], image.shape[1]))
