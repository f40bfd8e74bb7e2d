"""Machines that differ from this one: in their C library, and in what their card can do."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import QUICK, TINY

import segrow
from segrow import SegrowError
from segrow.models import devices
from segrow.training import allocator

GIVES_MEMORY_BACK = """
import ctypes, json, sys
import segrow
from helpers import QUICK, TINY, scenes
from segrow.methods import add_method
from segrow.methods.base import Component

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

def gives_back(size=2**27):
    ctypes.memset(block := libc.malloc(size), 1, size)
    before = resident()
    libc.free(block)
    found.append(before - resident() > size / 2)

class Probe(Component):
    name = "probe"
    def end_step(self, step, samples):
        gives_back()

found = []
add_method("probe", Probe)
segrow.load(sys.argv[1]).predict(scenes(1, [])[0].image)
gives_back()
segrow.train(scenes(2, ["car"]), method="probe", **TINY, **QUICK)
gives_back()
print(json.dumps(found))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
def test_freed_memory_is_kept_only_while_training(model_folder):
    command = [sys.executable, "-c", GIVES_MEMORY_BACK, model_folder]
    after_load, in_training, after_training = json.loads(
        subprocess.check_output(command, cwd=Path(__file__).parents[1])
    )
    assert after_load
    assert after_training
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 35):
        assert not in_training


class Glibc:
    def __init__(self, highest_threshold):
        self.highest_threshold, self.settings = highest_threshold, {}

    def mallopt(self, key, value):
        refused = key == allocator.M_MMAP_THRESHOLD and value > self.highest_threshold
        self.settings |= {} if refused else {key: value}
        return int(not refused)

    def malloc_trim(self, _):
        pass


def test_a_glibc_that_refuses_the_threshold_is_left_alone(streets, monkeypatch):
    monkeypatch.setattr(allocator, "_glibc", lambda libc=Glibc(2**25): libc)  # noqa: B008
    segrow.train(streets, **TINY, **QUICK)
    assert not allocator._glibc().settings


def test_the_tuning_ends_with_the_last_step_even_one_that_fails(monkeypatch):
    libc = Glibc(2**40)
    monkeypatch.setattr(allocator, "_glibc", lambda: libc)
    with allocator.keeping_freed_memory():
        with pytest.raises(KeyboardInterrupt), allocator.keeping_freed_memory():
            raise KeyboardInterrupt
        assert libc.settings == allocator.WHILE_TRAINING
    assert libc.settings == allocator.AFTERWARDS


def test_a_users_own_tuning_stays(monkeypatch):
    libc = Glibc(2**40)
    monkeypatch.setattr(allocator, "_glibc", lambda: libc)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "4096")
    with allocator.keeping_freed_memory():
        assert not libc.settings


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a PyTorch that finds no card.")
@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_card_that_is_counted_but_unusable(device, streets, monkeypatch, caplog):
    """The driver counts a card, and PyTorch really fails to start on it."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # As after importing Fabric.
    assert (
        segrow.train(streets, device=device, **TINY, **QUICK)._state.segmenter.device.type == "cpu"
    )
    assert caplog.text.count("Using the CPU, since PyTorch cannot use the card: ") == (
        device == "auto"
    )
    with pytest.raises(SegrowError, match=r"cannot use cuda:0: .+\n.*--device cpu"):
        devices.find_device("cuda")
