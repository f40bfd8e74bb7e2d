"""How far `dino-s` masks agree between 8-bit, 12-bit and float copies of the same photos.

python benchmarks/photo_depths.py DATA [PHOTOS] [ITERATIONS]

A model is trained on each kind, and predicts each kind of as many held-out photos. Each mask is
compared with the 8-bit model's on the 8-bit photo. The deep copies hold finer steps than 8 bits,
as a sensor's values do, so they are no exact multiples of the 8-bit ones.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import segrow
from segrow.data.readers import open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.metrics.tables import as_text

KINDS = {
    "8-bit": lambda light: (light * 255).round().astype(np.uint8),
    "12-bit": lambda light: (light * 4095).round().astype(np.uint16),
    "float 0-1": lambda light: light.astype(np.float32),
    "float 100-900": lambda light: (100 + 800 * light).astype(np.float32),
}
LEAST_AGREEMENT = 97


def write_copies(data, root):
    """A data set of each kind, under `root`."""
    rng, names = np.random.default_rng(0), ["background", *data.classes]
    for index, sample in enumerate(data):
        light = ((sample.image + rng.uniform(-0.49, 0.49, sample.image.shape)) / 255).clip(0, 1)
        values = [names.index(segment.name) for segment in sample.labels.segments]
        mask = sample.labels.paint(values, unlabelled=0, ignore=255).astype(np.uint8)
        for kind, convert in KINDS.items():
            for part in ("images", "masks"):
                (root / kind / part).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(root / kind / f"images/{index}.tif", convert(light), photometric="rgb")
            Image.fromarray(mask).save(root / kind / f"masks/{index}.png")
            (root / kind / "classes.txt").write_text("\n".join(names))


source, *numbers = sys.argv[1:]
count, iterations = int(numbers[0]) if numbers else 6, int(numbers[1]) if numbers[1:] else 300
with tempfile.TemporaryDirectory() as folder:
    seen, unseen = Path(folder, "train"), Path(folder, "val")
    for root, splits in ((seen, TRAINING_SPLITS), (unseen, HELD_OUT_SPLITS)):
        write_copies(open_split(source, None, splits).spread(count), root)
    masks, scores = {}, {}
    for trained in KINDS:
        model = segrow.train(seen / trained, iterations=iterations)
        scores[trained] = model.evaluate(unseen / trained).all
        for shown in KINDS:
            found = model.predict(unseen / shown / "images")
            masks[trained, shown] = np.concatenate([one.mask.ravel() for one in found])

shares = {pair: 100 * np.mean(mask == masks["8-bit", "8-bit"]) for pair, mask in masks.items()}
rows = [(a, f"{scores[a]:.1f}", *(f"{shares[a, b]:.2f}" for b in KINDS)) for a in KINDS]
print(as_text([("trained on", "mIoU", *KINDS), *rows]))
sys.exit(bool(min(shares.values()) < LEAST_AGREEMENT))
