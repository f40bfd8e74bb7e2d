"""Seconds for each verb, through the command line and the API, varying one thing at a time.

python benchmarks/verbs.py [CASE...]

Steps have 20 iterations, so what grows is the work around them. The cases with many images use a
tiny backbone, whose time would otherwise hide that of segrow's own code.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import segrow
from segrow.metrics.tables import as_text

TINY = {"network.backbone": "test_vit", "network.pretrained": False, "network.width": 32}
CASES = {
    "10 small": (10, (32, 32), 3, TINY),
    "1000 small": (1000, (32, 32), 3, TINY),
    "10000 small": (10_000, (32, 32), 3, TINY),
    "256x256": (3, (256, 256), 3, {}),
    "2048x1024": (3, (1024, 2048), 3, {}),
    "150 classes": (3, (256, 256), 150, {}),
}
VERBS = ("inspect", "train", "learn", "predict", "eval", "eval masks", "edit", "bench")


def write(root, count, size, classes):
    rng = np.random.default_rng(0)
    colours = rng.integers(256, size=(classes, 3), dtype=np.uint8)
    for folder in ("images", "masks"):
        (root / folder / "train").mkdir(parents=True)
    for index in range(count):
        cells = (rng.permutation(256) % classes).astype(np.uint8).reshape(16, 16)
        mask = cv2.resize(cells, size[::-1], interpolation=cv2.INTER_NEAREST)
        cv2.imwrite(root / "masks" / "train" / f"{index}.png", mask)
        cv2.imwrite(root / "images" / "train" / f"{index}.jpg", colours[mask])
    (root / "classes.txt").write_text("\n".join(f"c{k}" for k in range(classes)))
    scenario = f"{{protocol: overlapped, steps: [{classes - 1}, 1]}}"
    (root / "recipe.yaml").write_text(f"scenario: {scenario}")


def through_commands(data, out, old, new, network):
    def command(*words):
        line = [sys.executable, "-m", "segrow", *words]
        return lambda: subprocess.run(line, check=True, capture_output=True)

    short = ["--iterations", "20"]
    first = [
        *short,
        *(word for pair in network.items() for word in ("--set", "{}={}".format(*pair))),
    ]
    protocol = [data / "recipe.yaml", "--data", data, "--methods", "graft", "--holdout", "3"]
    return [
        command("inspect", data),
        command("train", data, "--classes", old, "--out", out / "1", *first),
        command("learn", out / "1", data, "--classes", new, "--out", out / "2", *short),
        command("predict", out / "2", data / "images", "--out", out / "masks"),
        command("eval", out / "2", data, "--split", "train"),
        command("eval", out / "masks", data, "--split", "train"),
        command("edit", out / "2", "--drop", new, "--out", out / "3"),
        command("bench", *protocol, "--out", out / "run", *first),
    ]


def through_calls(data, out, old, new, network):
    first = network | {"iterations": 20}
    return [
        lambda: segrow.inspect(data),
        lambda: segrow.train(data, classes=old, out=out / "1", **first),
        lambda: segrow.load(out / "1").learn(data, classes=new, out=out / "2", iterations=20),
        lambda: segrow.load(out / "2").predict_files(data / "images", out / "masks"),
        lambda: segrow.evaluate(out / "2", data, split="train"),
        lambda: segrow.evaluate(out / "masks", data, split="train"),
        lambda: segrow.load(out / "2").edit(drop=new).save(out / "3"),
        lambda: segrow.bench(data / "recipe.yaml", data, "graft", out / "run", holdout=3, **first),
    ]


def seconds(work):
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.1f}"


rows, _ = [("case", *VERBS)], segrow.train  # The imports are the command line's to pay.
for case in sys.argv[1:] or CASES:
    count, size, classes, network = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        root, names, columns = Path(folder), [f"c{k}" for k in range(classes)], []
        write(root / "data", count, size, classes)
        for way in (through_commands, through_calls):
            out = root / way.__name__
            os.environ["SEGROW_CACHE"] = str(out / "cache")
            verbs = way(root / "data", out, ",".join(names[:-1]), names[-1], network)
            columns.append([seconds(verb) for verb in verbs])
        rows.append((case, *map(" / ".join, zip(*columns, strict=True))))
        print(*rows[-1], sep=" | ", file=sys.stderr)
print(as_text(rows))
