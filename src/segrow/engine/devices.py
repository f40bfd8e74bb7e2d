"""Choosing and preparing the device."""

import ctypes
import platform
from functools import cache

import torch

from segrow.errors import SegrowError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
GIBIBYTE = 2**30


def find_device(name: str = "auto") -> torch.device:
    """The device called `name`, or for "auto" a CUDA card if there is one."""
    cards = torch.cuda.device_count()
    known = ["cpu", *["cuda"] * bool(cards), *(f"cuda:{index}" for index in range(cards))]
    if name == "auto":
        name = "cuda" if cards else "cpu"
    if name not in known:
        raise SegrowError(f"There is no device '{name}' here. Choose from: {', '.join(known)}.")
    _keep_freed_memory()
    return torch.device("cuda:0" if name == "cuda" else name)


@cache
def _keep_freed_memory() -> None:
    """Stop glibc returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, GIBIBYTE)
        libc.mallopt(M_TRIM_THRESHOLD, GIBIBYTE)
