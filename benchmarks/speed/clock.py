"""Timing that waits for a GPU."""

import time
from itertools import pairwise

import torch

from segrow.models.devices import find_device

WARM_UP = 1
DEVICE = find_device().type
BATCH = 8 if DEVICE == "cuda" else 2
STEPS = WARM_UP + (20 if DEVICE == "cuda" else 3)


def now():
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def intervals(moments):
    return [end - start for start, end in pairwise(moments)][WARM_UP:]


def repeat(work, count=STEPS):
    moments = [now()]
    for index in range(count):
        work(index)
        moments.append(now())
    return intervals(moments)
