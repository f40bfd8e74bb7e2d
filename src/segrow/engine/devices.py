"""Choosing and preparing the device."""

import os

import torch

from segrow.engine.allocator import keep_freed_memory
from segrow.errors import SegrowError


def find_device(name: str = "auto") -> torch.device:
    """The device called `name`, or for "auto" a CUDA card if there is one."""
    cards = torch.cuda.device_count()
    known = ["cpu", *["cuda"] * bool(cards), *(f"cuda:{index}" for index in range(cards))]
    if name == "auto":
        name = "cuda" if cards else "cpu"
    if name not in known:
        raise SegrowError(f"There is no device '{name}' here. Choose from: {', '.join(known)}.")
    keep_freed_memory()
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
