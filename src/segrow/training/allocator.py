"""Tuning glibc's allocator. By default, faulting in fresh pages takes a third of a CPU's time."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = 1, -1, -3, -8
WORD = ctypes.sizeof(ctypes.c_long)
WHILE_TRAINING = {
    M_MMAP_THRESHOLD: 2**30,
    M_TRIM_THRESHOLD: -1,
    M_MXFAST: 0,  # Scraps in its fast bins keep freed tensors from merging.
}
AFTERWARDS = {M_MMAP_THRESHOLD: 2**22 * WORD, M_TRIM_THRESHOLD: 2**23 * WORD, M_MXFAST: 16 * WORD}
"""Where glibc's own thresholds end up once large blocks are freed. It cannot be made to adapt them
again, and at their first values, 128 KiB, every tensor would be faulted in afresh."""

_lock = threading.Lock()
_users = 0


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within the block, freed tensors are reused and not handed back to the system."""
    global _users
    libc = None if _is_tuned_by_user() else _glibc()
    with _lock:
        # An older glibc refuses so high a threshold. Setting the others alone would freeze it at
        # its lowest, which is far slower than no tuning, so `all` stops there.
        tuned = libc is not None and all(libc.mallopt(*pair) for pair in WHILE_TRAINING.items())
        _users += tuned
    try:
        yield
    finally:
        with _lock:
            _users -= tuned
            if libc and tuned and not _users:
                for pair in AFTERWARDS.items():
                    libc.mallopt(*pair)
                libc.malloc_trim(0)


def share_heap() -> None:
    """Let later threads use the main heap. Their own would return freed tensors to the system.

    It must come before PyTorch first computes, since later threads also share the heaps of its own.
    """
    if libc := _glibc():
        libc.mallopt(M_ARENA_MAX, 1)


def _is_tuned_by_user() -> bool:
    """Whether the environment tunes glibc. Such settings cannot be read back, nor restored."""
    names = ("mmap_threshold", "trim_threshold", "mxfast")
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return any(name in tunables or f"MALLOC_{name.upper()}_" in os.environ for name in names)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
