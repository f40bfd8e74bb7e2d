"""segrow's side. Training is timed inside `train` and `learn`, from one batch to the next."""

import subprocess
import sys

import numpy as np
from clock import BATCH, STEPS, intervals, now, repeat
from inputs import CLASSES, NEW_CLASSES, STREET_CLASSES

import segrow
from segrow.benchmarking.recipes import find_recipe
from segrow.data.images import read_image
from segrow.data.sample import Labels, by_position
from segrow.metrics.miou import ConfusionMatrix
from segrow.training import loop

NAMES = [f"c{k}" for k in range(CLASSES)]
# Unscaled, so that each crop keeps its 15 segments.
QUERIES = {"crop": 640, "scales": (1, 1), "batch_size": BATCH, "iterations": STEPS}
R50 = {"model": "mask2former-r50", "task": "panoptic"}
NETWORK = {"pretrained": False, "short_side": 640}
UNTRAINED = {"iterations": 1, "batch_size": 1, "crop": 64, "learning_rate": 1e-12}


def iterations_of(run):
    moments, track = [], loop.track

    def timed(*arguments):
        moments.append(now())
        for batch in track(*arguments):
            yield batch
            moments.append(now())

    loop.track = timed
    run()
    return intervals(moments)


def mask2former_step(root):
    settings = R50 | QUERIES | {"network": NETWORK | {"form": "learned"}}
    return iterations_of(lambda: segrow.train(root / "all", **settings))


def mask2former_command(root):
    """What each further iteration adds to `segrow train`, timed from outside, with its defaults."""

    def seconds(iterations):
        options = R50 | {"crop": 640, "batch-size": BATCH, "iterations": iterations}
        command = [sys.executable, "-m", "segrow", "train", root / "all", "--overwrite"]
        command += [f"--{key}={value}" for key, value in (options | {"out": root / "out"}).items()]
        command += [f"--set=network.{key}={value}" for key, value in NETWORK.items()]
        started = now()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return now() - started

    brief, long = seconds(1), seconds(1 + 2 * STEPS)
    print(f"The command takes {brief:.0f} s with one iteration.", file=sys.stderr)
    return [(long - brief) / (2 * STEPS)]


def simcis_step(root):
    old, new = NAMES[:-NEW_CLASSES], NAMES[-NEW_CLASSES:]
    settings = R50 | UNTRAINED | {"crop": 128, "scales": (0.2, 0.2)}
    model = segrow.train(root / "all", classes=old, network=NETWORK, **settings)
    # An untrained teacher is sure of nothing. At 0 all of its queries compete: the dearest case.
    settings = QUERIES | {"masks.threshold": 0, "csl.decoder_weight": 2}
    return iterations_of(lambda: model.learn(root / "new", classes=new, **settings))


def panoptic_prediction(root):
    network = NETWORK | {"form": "learned", "threshold": 0}
    model = segrow.train(root / "all", network=network, **R50, **UNTRAINED)
    return repeat(lambda index: model.predict(root / "all" / "train" / f"{index % 10}.jpg"))


def saf_step(root):
    paper = find_recipe("cityscapes-13-1").settings_for("deeplabv3-r101", "semantic")
    names = NAMES[:STREET_CLASSES]
    settings = {key: value for key, value in paper.items() if key not in ("first", "later")}
    settings |= {"method": "saf", "saf": {"foreground": names[8:-1], "anchor": names[0]}}
    settings["network"] |= {"pretrained": False}
    first = settings | UNTRAINED | {"model": "deeplabv3-r101", "classes": names[:-1]}
    model = segrow.train(root / "streets", **first)
    later = settings | paper["later"] | {"batch_size": BATCH, "iterations": STEPS}
    return iterations_of(lambda: model.learn(root / "streets", classes=names[-1], **later))


def dino_prediction(root):
    model = segrow.train(root / "frame", network={"pretrained": False}, iterations=1)
    image = read_image(root / "frame" / "images" / "0.png")
    return repeat(lambda _: model.predict(image), 16)


def miou(root):
    pairs, meanings = np.load(root / "masks.npy"), by_position(NAMES)

    def score(_):
        matrix = ConfusionMatrix(NAMES, NAMES, has_background=False)
        for truth, guess in pairs:
            matrix.add(Labels.from_mask(truth, meanings, "a mask"), guess)
        matrix.iou()

    return repeat(score, 6)


def pq(root):
    return repeat(lambda _: segrow.evaluate(root / "predicted", root / "scored"), 6)
