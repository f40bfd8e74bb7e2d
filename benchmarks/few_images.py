"""A run's last class, learned again from 10 images, against its score in `joint`.

python benchmarks/few_images.py RUN DATA, where RUN has joint and graft
"""

import json
import sys
from pathlib import Path

import segrow
from segrow.data.readers import open_split

run, data = Path(sys.argv[1]), open_split(sys.argv[2], "train", ())
methods = json.loads((run / "results.json").read_text())["methods"]
steps = methods["graft"]["steps"]
(name,) = steps[-1]["added"]
showing = [index for index in range(len(data)) if name in data.labels(index).areas()]
samples = [data[index] for index in showing[:: len(showing) // 10][:10]]
model = segrow.load(run / "graft" / f"step-{len(steps) - 1}")
ours = model.learn(samples, classes=name, trial_share=0).evaluate(sys.argv[2]).classes[name]
joint = methods["joint"]["steps"][0]["classes"][name]
print(f"{name}: IoU {ours:.1f} from 10 images, {ours / joint:.0%} of joint's {joint:.1f}")
