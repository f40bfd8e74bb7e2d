"""mIoU on a mosaic of 24 scenes and on photos enlarged sixfold, against the scenes as they are.

python benchmarks/scales.py MODEL DATA
"""

import sys

import cv2
import numpy as np

import segrow
from segrow.data.loading import open_for_scoring
from segrow.data.transforms import resize_ids, resize_sample

ROWS, COLUMNS, ENLARGEMENT = 4, 6, 6

model = segrow.load(sys.argv[1])
data = open_for_scoring(sys.argv[2], None, None, model.classes).spread(ROWS * COLUMNS)
size = tuple(int(side) for side in np.median([one.image.shape[:2] for one in data], axis=0))
classes = ["background"] * data.has_background + data.classes
images, masks = [], []
for scene in (resize_sample(sample, size) for sample in data):
    values = [classes.index(segment.name) for segment in scene.labels.segments]
    masks.append(
        scene.labels.paint(values, unlabelled=0 if data.has_background else 255, ignore=255)
    )
    images.append(scene.image)


def mosaic(parts):
    return np.vstack([np.hstack(parts[k : k + COLUMNS]) for k in range(0, len(parts), COLUMNS)])


def shifted(parts):
    """So that no tile coincides with a scene."""
    return np.roll(mosaic(parts), (size[0] // 2, size[1] // 2), (0, 1))


values_shown = np.setdiff1d(masks, [255])
large = [ENLARGEMENT * side for side in size]
for name, (photos, truths) in {
    "one by one": (images, masks),
    "as a mosaic": ([mosaic(images)], [mosaic(masks)]),
    "the mosaic, shifted by half a scene": ([shifted(images)], [shifted(masks)]),
    "enlarged": (
        (cv2.resize(image, large[::-1], interpolation=cv2.INTER_CUBIC) for image in images),
        (resize_ids(mask, large) for mask in masks),
    ),
}.items():
    samples = [segrow.Sample.from_mask(*pair, classes) for pair in zip(photos, truths, strict=True)]
    scores = model.evaluate(samples, task="semantic")
    # A few stray pixels of a class that no scene shows add a whole 0 to the usual mean.
    shown = np.mean(
        [
            scores.classes[classes[value]]
            for value in values_shown
            if classes[value] in model.classes
        ]
    )
    print(f"{name}: {scores.all:.1f}, and over the classes shown {shown:.1f}", flush=True)
