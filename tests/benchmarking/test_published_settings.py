"""Under each paper's recipes, every method has the settings of its own paper or released code."""

from functools import reduce

import pytest

from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe, recipe_names
from segrow.methods.baselines.pod import PIXEL_WEIGHT
from segrow.models.mask2former.settings import THRESHOLDS

ADE20K = [name for name in recipe_names() if name.startswith("ade20k")]
STREETS = [name for name in recipe_names() if name.startswith(("cityscapes", "bdd100k"))]
TASKS = ("panoptic", "semantic")
PARTS = {
    "finetune": [],
    "pseudo": ["masks"],
    "csl": ["masks", "csl"],
    "vq": ["masks", "vq"],
    "simcis": ["masks", "csl", "vq"],
    "mib": ["distil"],
    "plop": ["masks", "pod"],
    "comformer": ["masks", "distil"],
    "eclipse": ["eclipse"],
    "balconpas": ["masks", "backtrace", "proportional"],
}
# Queries replayed, exponent, decoder distillation's temperature, iterations, drops, threshold.
SIMCIS = {
    ("100-5", "panoptic"): (5, 0.5, 1, 5000, (4250, 4750), 0.25),
    ("100-10", "panoptic"): (1, 0.5, None, 10000, (8500, 9500), 0.3),
    ("100-50", "panoptic"): (0, 0.5, None, 50000, (40000, 45000), 0.2),
    ("100-5", "semantic"): (3, 0.5, 2, 5000, (4250, 4750), None),
    ("100-10", "semantic"): (1, 0.5, 4, 10000, (8500, 9500), None),
    ("100-50", "semantic"): (1, 0.25, None, 50000, (42500, 47500), None),
}
DELTAS = {
    ("100-10", "panoptic"): (0.4, 0.5),
    ("100-5", "panoptic"): (0.4, 0.6),
    ("100-10", "semantic"): (0.1, 0.7),
    ("100-5", "semantic"): (0.1, 0.8),
}


def holds(recipe, method, wanted, **given):
    """`wanted` has keys like `later.masks.threshold`, and `network` for a stage."""
    first, later = resolve_configs(find_recipe(recipe), given, method)
    found = {"first": first.as_json(), "later": later.as_json(), "network": dict(first.network)}
    if (form := found["network"].get("form")) and found["network"]["threshold"] is None:
        found["network"]["threshold"] = THRESHOLDS[form]
    assert {key: reduce(dict.get, key.split("."), found) for key in wanted} == wanted


def added(recipe):
    return int(recipe.split("-")[2])


@pytest.mark.parametrize("model", ["mask2former-r50", "mask2former-dino-s"])
def test_a_query_method_has_only_its_own_parts(model):
    for method, parts in PARTS.items():
        config, _ = resolve_configs(find_recipe("ade20k-100-5"), {"model": model}, method)
        assert list(config.sections) == parts


@pytest.mark.parametrize(("split", "task"), SIMCIS)
def test_simcis(split, task):
    replayed, exponent, temperature, iterations, drops, threshold = SIMCIS[split, task]
    side = 640 if task == "panoptic" else 512
    wanted = {
        "network.backbone": f"resnet{50 if task == 'panoptic' else 101}.tv_in1k",
        "network.short_side": side,
        "network.class_room": 150,
        "network.as_released": True,
        "first.iterations": 160000,
        "first.learning_rate": 1e-4,
        "first.drops": [135000 / 160000, 150000 / 160000],
        "later.iterations": iterations,
        "later.drops": [drop / iterations for drop in drops],
        "later.learning_rate": 5e-5,
        "later.class_weight": 4 if task == "panoptic" else 2,
        "later.crop": side,
        "later.batch_size": 8,
        "later.backbone_rate": 0.1,
        "later.classifier_rate": 1,
        "later.weight_decay": 0.05,
        "later.decay_vectors": "biases",
        "later.augmentation": "mask2former",
        "later.scales": [0.5, 2],
        "later.clip_norm": 0.01,
        "later.warmup": 0,
        "later.vq.per_image": replayed,
        "later.vq.exponent": exponent,
        "later.csl.weight": 2,
        "later.csl.decoder_weight": 2 if temperature else 0,
        "later.csl.decoder_temperature": temperature or (4 if task == "semantic" else 1),
    }
    wanted |= {"network.threshold": threshold} if threshold else {}
    holds(f"ade20k-{split}", "simcis", wanted, task=task)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("recipe", ADE20K)
def test_the_query_baselines(recipe, task):
    poly = {"later.drops": [], "later.classifier_rate": 1, "network.class_room": 0}
    eclipse = {
        "network.threshold": 0,
        "first.class_weight": None,
        "later.class_weight": 10,
        "later.learning_rate": 5e-4 if task == "panoptic" else 1e-3,
        "later.iterations": 1600 * added(recipe),
        "network.prompts": 10 if (recipe, task) == ("ade20k-100-5", "panoptic") else 1,
    }
    if deltas := DELTAS.get((recipe.removeprefix("ade20k-"), task)):
        eclipse["network.no_object_scales"] = deltas
    holds(recipe, "eclipse", poly | eclipse, task=task)

    usual = poly | {"later.class_weight": None, "later.learning_rate": 5e-5}  # None stands for 2.
    exclusive = usual | {
        "network.threshold": 0,
        "later.iterations": 400 * added(recipe),
        "later.batch_size": 8 if task == "panoptic" else 16,
    }
    labels = {"later.masks.threshold": 0, "later.masks.least_share": 0.5}
    weight = {"panoptic": 5, "semantic": 0.5}[task] if added(recipe) == 50 else None  # Else 10.
    holds(recipe, "comformer", exclusive | labels | {"later.distil.weight": weight}, task=task)
    plain = {"later.distil": {"weight": None, "adaptive": False}}  # The weight is then 200.
    holds(recipe, "mib", exclusive | plain, task=task)
    holds(recipe, "plop", exclusive | labels | {"later.pod.weight": None}, task=task)

    learned = usual | {"network.threshold": 0.8, "later.iterations": 1000 * added(recipe)}
    balconpas = {"later.masks.threshold": 0, "later.masks.least_share": 0.8}
    holds(recipe, "balconpas", learned | balconpas | {"later.backtrace.weight": 5}, task=task)
    holds(recipe, "pseudo@network.form=learned", learned, task=task)


@pytest.mark.parametrize(("recipe", "epochs"), [("ade20k-100-5", 60), ("voc-15-1", 30)])
def test_the_per_pixel_baselines(recipe, epochs):
    given, on_voc = {"model": "deeplabv3-r101"}, recipe.startswith("voc")
    schedule = {
        "first.learning_rate": 0.01,
        "later.learning_rate": 0.001,
        "later.classifier_rate": 1,
        "later.optimizer": "nesterov",
        "later.batch_size": 24,
        "later.epochs": epochs,
    }
    holds(recipe, "mib", schedule | {"later.mib.weight": 10}, **given)
    holds(recipe, "ewf", schedule | {"later.mib.weight": 10, "later.old_rows.rate": 0}, **given)
    pod = (
        {"weight": None, "logit_weight": 5e-4} if on_voc else {"weight": 1e-3, "logit_weight": 1e-5}
    )
    assert PIXEL_WEIGHT == 0.01
    holds(recipe, "plop", schedule | {"later.pod": pod}, **given)
    ssul = {
        "first.backbone_rate": 0.1,
        "later.learning_rate": 0.01 if on_voc else 0.05,
        "later.epochs": 50 if on_voc else 100,
        "later.warmup": 0 if on_voc else 0.1,
        "later.freeze_batch_norm": True,
        "later.ssul.threshold": 0.7,
        "later.ssul_memory.samples": None if on_voc else 300,
    }
    holds(recipe, "ssul-m", ssul, **given)


@pytest.mark.parametrize("recipe", STREETS)
def test_saf_and_its_baselines(recipe):
    schedule = {
        "network.backbone": "resnet101.tv_in1k",
        "first.learning_rate": 1e-2,
        "later.learning_rate": 4e-3,
        "later.backbone_rate": 0.1,
        "later.classifier_rate": 1,
        "later.optimizer": "sgd",
        "later.weight_decay": 1e-4,
        "later.crop": 768,
        "later.balance": 0,
    }
    own = {
        "saf+mib": {"later.saf.alpha": 1, "later.saf.align": True, "later.mib.weight": 10},
        "replay-16": {"later.replay.samples": 16},
        "replay-128": {"later.replay.samples": 128},
        "plop": {"later.pod.logit_weight": 5e-4},
        "ssul": {"later.ssul.threshold": 0.7, "later.freeze_batch_norm": True},
        "cil": {},
    }
    for method, wanted in own.items():
        holds(recipe, method, schedule | wanted)
