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
    network={"short_side": 160, "points": 1024, "threshold": 0.1, "overlaps": "score"},
    iterations=900,
    batch_size=1,
    crop=256,
    scales=(1, 1),
    jitter=0,
    backbone_rate=1,
    classifier_rate=20,
    drops=(0.8,),
)
print(f"PQ {model.evaluate(samples).all:.1f} after {model.steps[0].seconds:.0f} s")
