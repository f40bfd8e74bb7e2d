"""Frozen backbones' features on disk, under a size cap."""

import os
import uuid
import zlib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from segrow.utils.errors import SegrowError
from segrow.utils.files import cache_folder

DEFAULT_GIGABYTES = 10
KEPT_WHEN_FULL = 0.8
RECENT = 8

Recall = Callable[[str, Callable[[], Tensor]], Tensor]
_recall: ContextVar[Recall | None] = ContextVar("recall", default=None)


class FeatureCache:
    """Features on disk. When it is full, those used longest ago go, to be computed again."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._bytes: int | None = None
        self._recent: dict[str, Tensor] = {}

    def __call__(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        """The last few stay in memory, since a student asks for what its teacher just did."""
        if key not in self._recent:
            self._recent = dict([*self._recent.items()][-RECENT:])
            self._recent[key] = self._fetch(key, compute)
        return self._recent[key]

    def _fetch(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        path = self._folder / f"{key}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):
            stored = safetensors.torch.load_file(path)
            if _checksum(stored["features"]).equal(stored["checksum"]):
                os.utime(path)
                return stored["features"]
        features = compute()
        if features.nbytes < self._most_bytes:
            kept = features.cpu()
            with suppress(OSError):  # A full or read-only disk only costs time.
                self._store(
                    path, safetensors.torch.save({"features": kept, "checksum": _checksum(kept)})
                )
        return features

    def _store(self, path: Path, data: bytes) -> None:
        # Features give away much of an image, so other users may not read them.
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._bytes is None or self._bytes + len(data) > self._most_bytes:
            self._bytes = self._make_room(len(data))
        partial = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        self._bytes += len(data)

    def _make_room(self, needed: int) -> int:
        """Returns the bytes left in the cache."""
        entries = [(s.st_mtime, s.st_size, p) for p in self._folder.iterdir() for s in [p.stat()]]
        total = sum(size for _, size, _ in entries)
        if total + needed > self._most_bytes:
            for _, size, path in sorted(entries):
                if total + needed <= KEPT_WHEN_FULL * self._most_bytes:
                    break
                path.unlink(missing_ok=True)
                total -= size
        return total


def _checksum(features: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(features.view(torch.uint8).numpy().data))


def recalled(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """The features that the cache in use holds under `key`, or else those from `compute`."""
    return recall(key, compute) if (recall := _recall.get()) else compute()


@contextmanager
def cached_features(recall: Recall | None = None) -> Iterator[Recall]:
    """Use `recall`, or else the cache in use, or else that of SEGROW_CACHE and SEGROW_CACHE_GB."""
    try:
        gigabytes = float(os.environ.get("SEGROW_CACHE_GB", DEFAULT_GIGABYTES))
    except ValueError:
        raise SegrowError("SEGROW_CACHE_GB must be a number.") from None
    folder = cache_folder() / "segrow-features"
    token = _recall.set(recall := recall or _recall.get() or FeatureCache(folder, gigabytes * 1e9))
    try:
        yield recall
    finally:
        _recall.reset(token)


@contextmanager
def holding_features(held: MutableMapping[str, Tensor]) -> Iterator[None]:
    """Within the block, features are looked up in `held` before the cache, and are added to it."""

    def recall(key: str, compute: Callable[[], Tensor]) -> Tensor:
        return held[key] if key in held else held.setdefault(key, cache(key, compute))

    with cached_features() as cache, cached_features(recall):
        yield
