"""Train a small SegFormer on CamVid's seven base classes without segrow, then let it learn cars.

python benchmarks/adopt.py CAMVID
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import segrow
from segrow.data.readers import open_split
from segrow.data.streets import write_plain

BASE = ["sky", "building", "road", "pavement", "tree", "fence", "bicyclist"]
ITERATIONS, BATCH, SIZE = 300, 4, {"height": 160, "width": 224}


def train_segformer(data, folder):
    def mask(labels):
        return labels.paint(
            [BASE.index(s.name) for s in labels.segments], unlabelled=255, ignore=255
        )

    samples = [data.only(BASE)[index] for index in range(0, len(data), 3)]
    processor = transformers.SegformerImageProcessor(size=SIZE)
    masks = [mask(sample.labels).astype(np.uint8) for sample in samples]
    inputs = processor([sample.image for sample in samples], masks, return_tensors="pt")
    sizes = {"hidden_sizes": [16, 32, 40, 64], "depths": [1] * 4, "decoder_hidden_size": 32}
    config = transformers.SegformerConfig(id2label=dict(enumerate(BASE)), **sizes)
    model = transformers.SegformerForSemanticSegmentation(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for drawn in torch.randint(len(samples), (ITERATIONS, BATCH)):
        model(inputs.pixel_values[drawn], inputs.labels[drawn]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


torch.manual_seed(0)
camvid = open_split(sys.argv[1], "train", ())
showing = [index for index in range(len(camvid)) if "car" in camvid.labels(index).areas()]
with tempfile.TemporaryDirectory() as folder:
    theirs, cars, out = (Path(folder) / name for name in ("segformer", "cars", "new"))
    train_segformer(camvid, theirs)
    frames = [camvid[index] for index in showing[:: len(showing) // 40][:40]]
    write_plain(cars, "", frames, ["background", "car"])
    started = time.perf_counter()
    command = [sys.executable, "-m", "segrow", "learn", theirs, cars, "--out", out]
    subprocess.run(command, env=os.environ | {"SEGROW_CACHE": folder}, check=True)
    print(f"learn took {time.perf_counter() - started:.0f} s")
    print(segrow.evaluate(out, sys.argv[1], split="test"))
