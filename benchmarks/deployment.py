"""The speed of PyTorch and of an exported file, against transformers' DINOv2-S backbone.

python benchmarks/deployment.py MODEL FILE.onnx PHOTOS [--scales S...] [--earlier SRC MODEL]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import torch
from transformers import Dinov2Config, Dinov2Model

import segrow
from segrow.data.images import find_images, read_image

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "file", "photos"):
    parser.add_argument(name, type=Path)
parser.add_argument("--scales", type=float, nargs="+", default=[], help="also time these")
parser.add_argument("--earlier", nargs=2, help="another release's src/ and model, for a cold start")
parser.add_argument("--folder", type=int, default=200, help="how many photos to predict as files")
options = parser.parse_args()
model, exported = segrow.load(options.model), segrow.load(options.file)
photos = [*find_images(options.photos)][: options.folder or 1]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cold_start(source, **environment):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "segrow", "predict", source, photos[0], "--out", folder]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


image = cv2.resize(read_image(photos[0]), (480, 360))  # The model enlarges it to 560x420.
config, works = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518), {}
for name, kind in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
    backbone, pixels = Dinov2Model(config).eval().to(kind), torch.randn(1, 3, 420, 560, dtype=kind)
    works[f"transformers' backbone in {name}"] = torch.no_grad()(partial(backbone, pixels))
    pipeline = replace(model._state.segmenter, precision=name).pipeline()
    works[f"PyTorch in {name}"] = partial(pipeline.predict, image)
for scale in (None, *options.scales):
    works["The file" + f" at the scale {scale}" * bool(scale)] = partial(
        exported, image, scale=scale
    )
rounds = [[median(seconds(work) for _ in range(3)) for work in works.values()] for _ in range(3)]
times = dict(zip(works, map(median, zip(*rounds, strict=True)), strict=True))
for name, own in times.items():
    fp32, bf16 = (times[f"transformers' backbone in {kind}"] / own for kind in ("fp32", "bf16"))
    print(f"{name}: {own:.3f} s; {fp32:.2f} and {bf16:.2f} times the backbone's speed", flush=True)

if options.earlier:
    source, earlier = options.earlier
    starts = partial(cold_start, earlier, PYTHONPATH=source), partial(cold_start, options.file)
    before, now = (min(seconds(start) for _ in range(2)) for start in starts)
    print(
        f"From a cold start: {now:.2f} s against {before:.2f} s, {before / now:.1f} times as soon"
    )

if options.folder:
    images, pipeline = [read_image(photo) for photo in photos[::4]], model._pipeline()
    with tempfile.TemporaryDirectory() as folder, model._running(caches=False):
        alone = partial(seconds, lambda: [pipeline.segment(one) for one in images])
        each = alone() / len(images)
        whole = seconds(partial(model.predict_files, photos, folder)) / len(photos)
    print(f"A folder: {whole:.3f} s a photo against {each:.3f} s alone, {whole / each:.2f} times")
