"""Learn windows, which lie inside the facades that step 1 labels, and compare with joint.

python benchmarks/facades.py FACADES
"""

import sys

import segrow

data = sys.argv[1]
classes = list(segrow.inspect(data)["splits"]["train"]["classes"])
first = segrow.train(data, classes=[name for name in classes if name != "window"])
second = first.learn(data, classes="window")
joint = segrow.train(data, iterations=sum(step.settings["iterations"] for step in second.steps))
for name, model in {"joint": joint, "train, then learn": second}.items():
    scores = model.evaluate(data).classes
    print(f"{name}: window {scores['window']:.1f}, facade {scores['facade']:.1f}")
