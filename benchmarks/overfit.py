"""Check that mask2former-r18 can fit four real images.

python benchmarks/overfit.py COCO_PANOPTIC
"""

import sys
from dataclasses import replace

import segrow
from segrow.data.readers import open_split

data = open_split(sys.argv[1], "train", ()).for_task("panoptic")
samples = [replace(data[index], things=data.thing_classes) for index in range(4)]
model = segrow.train(
    samples,
    task="panoptic",
    model="mask2former-r18",
    method="finetune",
    network={"short_side": 192, "points": 2048},
    iterations=300,
    batch_size=2,
    crop=288,
    scales=(1, 1),
    jitter=0,
    learning_rate=4e-4,
    classifier_rate=10,
    class_weight=24,
)
print(f"PQ {model.evaluate(samples).all:.1f} after {model.steps[0].seconds:.0f} s")
