"""What a scan finds in one image, and keeping those summaries from one run to the next."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from segrow.data.dataset import Dataset, Record
from segrow.data.images import Pixels
from segrow.utils.errors import SegrowError
from segrow.utils.files import cache_folder, digest, write_whole

FEWEST_IMAGES_KEPT = 100


@dataclass(frozen=True, slots=True)
class ImageSummary:
    size: tuple[int, int]
    pixels: Mapping[str, int]
    """The number of pixels of each class that shows."""
    segments: Mapping[str, int]
    ignored: int
    digest: str
    """Changes when the image or its labels do."""
    photo: str
    """The image's `photo_digest`."""

    @property
    def classes(self) -> frozenset[str]:
        return frozenset(self.pixels)

    @property
    def unlabelled(self) -> int:
        return self.size[0] * self.size[1] - self.ignored - sum(self.pixels.values())

    def only(self, classes: Collection[str]) -> "ImageSummary":
        pixels, segments = (
            {name: count for name, count in counts.items() if name in classes}
            for counts in (self.pixels, self.segments)
        )
        return replace(self, pixels=pixels, segments=segments)


def photo_digest(image: Pixels) -> str:
    return hashlib.sha256(repr(image.shape).encode() + image.tobytes()).hexdigest()


KEPT = TypeAdapter(dict[str, tuple[str, ImageSummary]])


class SummaryCache:
    """A data set's entries in the cache folder. Each holds until one of its files changes."""

    def __init__(self, data: Dataset) -> None:
        texts = [one for r in data.records[:1] for one in r.sources if isinstance(one, str)]
        place = str(Path(data.name).absolute())
        key = digest([version("segrow"), place, [*data.names.items()], texts])
        self._file, self._records = cache_folder() / "segrow-scans" / f"{key}.json", data.records
        self._kept: dict[str, tuple[str, ImageSummary]] = {}
        self._stamps: list[str | None] = []

    def current(self) -> dict[int, ImageSummary]:
        """The summaries that are still true, by position. Call it before reading new samples."""
        with suppress(OSError, ValueError):
            self._kept = KEPT.validate_json(self._file.read_bytes())
        state = lru_cache(_state)  # One annotation file may serve every image.
        self._stamps = [_stamp(record, state) for record in self._records]
        pairs = (self._kept.get(record.id) for record in self._records)
        return {i: pair[1] for i, pair in enumerate(pairs) if pair and pair[0] == self._stamps[i]}

    def add(self, entries: Mapping[int, ImageSummary]) -> None:
        stamped = {
            self._records[index].id: (stamp, entry)
            for index, entry in entries.items()
            if (stamp := self._stamps[index])
        }
        if stamped and len(self._records) >= FEWEST_IMAGES_KEPT:
            with suppress(OSError, ValueError, SegrowError):  # That only costs time.
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_whole(self._file, KEPT.dump_json(self._kept | stamped))


def _stamp(record: Record, state: Callable[[Path], object]) -> str | None:
    try:
        parts = [state(one) if isinstance(one, Path) else one for one in record.sources]
    except OSError:
        return None
    return digest(parts) if parts else None


def _state(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
