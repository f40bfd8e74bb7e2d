"""Time and peak memory of `segrow inspect` on 2,000 and 20,000 images, in two formats.

python benchmarks/inspect_scale.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from segrow.data.streets import CLASSES, OBJECTS, street_scene, write_plain

OUTLINES, POINTS = 8, 25
"""An image, and an outline: about as in COCO."""


def plain(root, seed, count):
    (root / "classes.txt").hardlink_to(seed / "classes.txt")
    for folder in ("images", "masks"):
        (root / folder).mkdir()
        for index in range(count):
            (root / folder / f"{index}.png").hardlink_to(seed / folder / "000.png")


def coco(root, seed, count):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    with (root / "labels.json").open("w") as file:
        images = [
            {"id": i, "file_name": f"{i}.png", "height": 128, "width": 192} for i in range(count)
        ]
        categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES)]
        file.write(
            json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": ['
        )
        # One at a time: a child's peak memory starts from its parent's.
        for index in range(count * OUTLINES):
            points = (
                (circle * rng.uniform(5, 30) + rng.uniform(0, 128, 2)).round(2).ravel().tolist()
            )
            entry = {"image_id": index % count, "category_id": index % 7, "segmentation": [points]}
            file.write("," * bool(index) + json.dumps(entry))
        file.write("]}")
    for index in range(count):
        (root / f"{index}.png").hardlink_to(seed / "images" / "000.png")


for write in (plain, coco):
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            seed, root = Path(folder) / "seed", Path(folder) / "data"
            write_plain(seed, "", [street_scene(np.random.default_rng(0), OBJECTS)], CLASSES)
            root.mkdir()
            write(root, seed, count)
            command = [sys.executable, "-m", "segrow", "inspect", root, "--out", seed / "sheet.jpg"]
            started = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            assert status == 0
            seconds = time.perf_counter() - started
            print(
                f"{write.__name__}, {count} images: {seconds:.1f} s, {usage.ru_maxrss // 1024} MB"
            )
