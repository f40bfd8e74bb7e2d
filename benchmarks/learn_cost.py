"""What a step of the default costs: `learn` as a process, a refit, and a history of 20 steps.

python benchmarks/learn_cost.py MODEL CAMVID [OTHER_SRC OTHER_MODEL], where MODEL lacks pedestrians.
With the source folder of another release and a model of its own, its `learn` is timed in turn.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import segrow
from segrow.data.readers import open_split
from segrow.data.sample import LazySamples, Sample
from segrow.data.streets import write_plain

CLASS, ADDED_STEPS = "pedestrian", 20
folder, camvid, *other = sys.argv[1:]
data = open_split(camvid, "train", ())
showing = [index for index in range(len(data)) if CLASS in data.labels(index).areas()]
frames = data.subset(showing[:: len(showing) // 40][:40])


def labelled_as(name, sample):
    return Sample.from_mask(sample.image, sample.labels.mask_of([CLASS]), ["background", name])


def seconds_of(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def time_learn(title, model, new, **environment):
    with tempfile.TemporaryDirectory() as own:
        command = [sys.executable, "-m", "segrow", "learn", model, new, "--out", f"{own}/model"]
        started = time.perf_counter()
        environment = os.environ | {"SEGROW_CACHE": own} | environment
        child = subprocess.Popen(command, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        print(f"{title}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss // 1024} MB")


def time_refit(model):
    learner = segrow.Learner(model)
    for sample in frames.spread(10):
        learner.add(labelled_as(CLASS, sample))
    print(f"A refit on 10 photos: {median(seconds_of(learner.fit) for _ in range(5)):.2f} s")


def time_history(first, root):
    last = first
    for step in range(ADDED_STEPS):
        photos = [labelled_as(f"class {step}", frames[(step + 2 * k) % 40]) for k in range(3)]
        last = last.learn(photos, trial_share=0)
    sizes = []
    for name, model in {"first": first, "last": last}.items():
        model.save(root / name)
        sizes.append(sum(file.stat().st_size for file in (root / name).iterdir()))
    pairs = [[seconds_of(m.predict, sample.image) for m in (first, last)] for sample in frames]
    before, after = map(median, zip(*pairs, strict=True))
    print(f"After {ADDED_STEPS} steps, prediction takes {after / before:.2f} times as long,")
    print(f"and the folder has grown by {(sizes[1] - sizes[0]) / ADDED_STEPS / 1000:.0f} kB a step")


with tempfile.TemporaryDirectory() as root:
    new = Path(root) / "new"
    write_plain(new, "", LazySamples(40, frames.__getitem__), ["background", CLASS])
    for _ in range(2):
        time_learn("learn on 40 frames, cache empty", folder, new)
        if other:
            time_learn("  the other release", other[1], new, PYTHONPATH=other[0])
    time_refit(segrow.load(folder))
    time_history(segrow.load(folder), Path(root))
