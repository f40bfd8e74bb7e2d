"""Tuning glibc's allocator. By default, faulting in fresh pages takes a third of a CPU's time."""

import ctypes
import platform
from functools import cache

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 1, -1, -3
GIBIBYTE, NEVER = 2**30, -1


@cache
def keep_freed_memory() -> None:
    if libc := _glibc():
        libc.mallopt(M_MMAP_THRESHOLD, GIBIBYTE)
        libc.mallopt(M_TRIM_THRESHOLD, NEVER)
        libc.mallopt(M_MXFAST, 0)  # Scraps in its fast bins keep freed tensors from merging.


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
