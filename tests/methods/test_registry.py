"""Every method, with its own parts, on coloured squares: it learns blue and keeps red or green."""

from functools import cache

import numpy as np
import pytest
from helpers import TINY_DINO, TINY_NETWORK

from segrow.data.dataset import Dataset
from segrow.data.sample import Sample
from segrow.methods import JOINT, PER_PIXEL_METHODS, QUERY_METHODS
from segrow.methods.base import LIGHT
from segrow.training.config import StepConfig, for_stage
from segrow.training.scoring import score_model
from segrow.training.step import run_step
from segrow.utils.settings import merge

LIGHT_NETWORK = {"backbone": "test_vit", "pretrained": False, "size": 64, "queries": 8, "width": 32}
LIGHT_NETWORK |= {"encoder_layers": 0, "decoder_layers": 1, "decoder_feedforward": 32, "prompts": 1}
LIGHT_NETWORK |= {"mask_width": 16, "points": 128}
MODELS = {
    "dino-s": {"network": TINY_DINO, "iterations": 40, "batch_size": 2, "learning_rate": 0.01},
    "deeplabv3-r18": {
        "network": TINY_NETWORK | {"short_side": 64, "width": 32},
        "batch_size": 2,
        "jitter": 0,
        "first": {"iterations": 40, "learning_rate": 0.01, "classifier_rate": 1},
        "later": {"iterations": 60, "learning_rate": 0.001, "classifier_rate": 20},
        "saf.foreground": "red,green",
    },
    LIGHT: {
        "network": LIGHT_NETWORK,
        "batch_size": 2,
        "first": {"iterations": 60, "learning_rate": 0.005},
        "later": {"iterations": 60, "learning_rate": 0.005, "classifier_rate": 8},
    },
}
_HEADS_ALONE = {"later": {"iterations": 80, "learning_rate": 0.01}}
_EXCLUSIVE = {"network.queries": 4, "later": {"learning_rate": 0.003, "classifier_rate": 4}}
OWN_SETTINGS = {
    ("deeplabv3-r18", "ssul"): _HEADS_ALONE,
    ("deeplabv3-r18", "ssul-m"): _HEADS_ALONE,
    (LIGHT, "eclipse"): {"later.iterations": 100},
    # Held rows keep a class only while the shared weights move slowly.
    (LIGHT, "old-rows"): {
        "later": {"iterations": 100, "learning_rate": 1e-4, "classifier_rate": 1000}
    },
    (LIGHT, "plop"): _EXCLUSIVE,
    (LIGHT, "comformer"): _EXCLUSIVE,
    # Without pseudo-labels, the new class takes over the query of one old class.
    (LIGHT, "mib"): merge(_EXCLUSIVE, {"distil.weight": 2, "later.classifier_rate": 10}),
}
CASES = [
    *(("dino-s" if "graft" in name else "deeplabv3-r18", name) for name in PER_PIXEL_METHODS),
    *((LIGHT, name) for name in QUERY_METHODS),
]
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
OLD, NEW = ("red", "green"), ("blue",)
FIRST_STEPS = {}


@cache
def squares(shown, labelled):
    """On black, a square of each kind that is `shown`, in each corner in turn."""
    samples = []
    for turn in range(4):
        corners = np.roll([*shown, *[""] * (4 - len(shown))], turn).reshape(2, 2)
        kinds = corners.repeat(32, 0).repeat(32, 1)
        image, mask = np.zeros((64, 64, 3), np.uint8), np.zeros((64, 64), int)
        for name in shown:
            image[kinds == name] = COLOURS[name]
        for value, name in enumerate(labelled, 1):
            mask[kinds == name] = value
        samples.append(Sample.from_mask(image, mask, ["background", *labelled], id=str(turn)))
    return Dataset.from_samples(samples)


def two_steps(model, method):
    own = {"model": model, "method": method, "precision": "fp32"}
    given = merge(MODELS[model], own, OWN_SETTINGS.get((model, method), {}))
    first, later = (
        StepConfig.resolve(for_stage(given, first=stage), first=stage).sized_for([(64, 64)])
        for stage in (True, False)
    )
    key = model, first.network.family
    state = run_step(None, squares(OLD, OLD), OLD, first, trained=FIRST_STEPS.get(key))
    FIRST_STEPS[key] = state.segmenter
    state = run_step(state, squares(OLD + NEW, NEW), NEW, later)
    return score_model(state, squares(OLD + NEW, OLD + NEW)).classes


@pytest.mark.parametrize(("model", "method"), [case for case in CASES if case[1] != JOINT])
def test_a_method_learns_a_new_class_and_keeps_an_old_one_unless_it_is_finetune(model, method):
    scores = two_steps(model, method)
    assert scores["blue"] > 40
    assert max(scores["blue"], scores["background"]) > 55  # Taking all background would give 50.
    assert (max(scores["red"], scores["green"]) > 40) == (method != "finetune")
