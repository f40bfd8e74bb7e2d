"""The default method on a second domain that is made from the first: a grey, blurred, noisy camera.

python benchmarks/domain_shift.py DATA OUT BASE_CLASSES

Step 1 learns the first BASE_CLASSES classes and step 2 the rest, on the photos as they are. Step 3
labels them all in other photos, through the poor camera.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import segrow
from segrow.data.readers import open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.streets import write_plain

CLEAR_PHOTOS, POOR_PHOTOS, SCORED_PHOTOS = 80, 30, 30


def through_poor_camera(sample, rng):
    grey = cv2.GaussianBlur(cv2.cvtColor(sample.image, cv2.COLOR_RGB2GRAY), (0, 0), 2)
    noisy = (0.4 * grey + rng.normal(0, 12, grey.shape)).clip(0, 255).astype(np.uint8)
    return replace(sample, image=np.dstack([noisy] * 3))


def main(source, out, base):
    training, held_out = (open_split(source, None, s) for s in (TRAINING_SPLITS, HELD_OUT_SPLITS))
    rng, names = np.random.default_rng(0), ["background", *training.classes]
    photos = [training[index] for index in range(CLEAR_PHOTOS + POOR_PHOTOS)]
    scored = [held_out[index] for index in range(SCORED_PHOTOS)]
    splits = {"train": (photos[:CLEAR_PHOTOS], photos[CLEAR_PHOTOS:]), "val": (scored, scored)}
    for split, (clear, poor) in splits.items():
        write_plain(out / "clear", split, clear, names)
        write_plain(out / "poor", split, [through_poor_camera(one, rng) for one in poor], names)
    scenario = {
        "protocol": "overlapped",
        "steps": [base, len(training.classes) - base, 0],
        "domains": {name: {"folder": name} for name in ("clear", "poor")},
        "visits": ["clear", "clear", "poor"],
    }
    (out / "shift.yaml").write_text(json.dumps({"scenario": scenario}))
    segrow.bench(out / "shift.yaml", out, "graft,joint", out / "run")
    print((out / "run" / "results.md").read_text("utf-8"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
