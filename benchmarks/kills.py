"""Kill `train` and `learn` at 20 random moments, resume, and compare with unbroken runs.

python benchmarks/kills.py METHOD, for graft, saf or simcis
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from segrow.data.streets import CLASSES, OBJECTS, street_scene, write_plain

KILLS_A_STEP, START_UP = 10, 4
SETTINGS = {
    "graft": ("--model dino-s", "--iterations 500"),
    "saf": ("--model deeplabv3-r18", "--iterations 200 --crop 96"),
    "simcis": ("--model mask2former-dino-s", "--iterations 200 --batch-size 2"),
}
# Checkpoints come often enough for kills to fall between them, and on them.
SEGROW = (
    "from segrow.training import checkpoint as c; "
    "c.FEWEST_SECONDS_BETWEEN, c.MOST_SHARE_OF_TIME = 0.2, 0.5; "
    "print(flush=True); import segrow.__main__"
)

method, rng = sys.argv[1], random.Random(0)
model_option, options = SETTINGS[method]


def run(arguments, out, seconds=None):
    """Returns what it said, and how long it ran after its imports."""
    command = [sys.executable, "-c", SEGROW, *arguments, *options.split()]
    command += ["--method", method, "--out", out]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        child.stdout.readline()
        started = time.monotonic()
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            child.kill()
        return child.stdout.read(), time.monotonic() - started


with tempfile.TemporaryDirectory() as folder:
    root, scenes = Path(folder), np.random.default_rng(0)
    write_plain(root / "data", "", [street_scene(scenes, OBJECTS) for _ in range(8)], CLASSES)
    steps = {
        "train": [root / "data", "--classes", ",".join(CLASSES[:-1]), *model_option.split()],
        "learn": [root / "train-whole", root / "data", "--classes", CLASSES[-1]],
    }
    for verb, arguments in steps.items():
        whole, broken = root / f"{verb}-whole", root / f"{verb}-broken"
        _, seconds = run([verb, *arguments], whole)
        said, kills, same = "", 0, True
        while kills < KILLS_A_STEP:  # A run may finish before it has been killed often enough.
            shutil.rmtree(broken, ignore_errors=True)
            while not broken.exists():
                moment = rng.uniform(0, START_UP + seconds / KILLS_A_STEP)
                last = kills == KILLS_A_STEP
                said += run([verb, *arguments], broken, None if last else moment)[0]
                assert broken.exists() or not last, said
                kills += not broken.exists()
            same &= all(
                (broken / name).read_bytes() == (whole / name).read_bytes()
                for name in ("weights.safetensors", "memory.safetensors")
            )
        resumes = [line.split()[-1][:-1] for line in said.splitlines() if "Resuming" in line]
        print(f"{method} {verb}: {kills} kills, resumed at {resumes}, identical: {same}")
