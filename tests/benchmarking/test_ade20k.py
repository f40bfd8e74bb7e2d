"""The ADE20K recipes, on a tree in the official layout."""

import layouts
import numpy as np
import pytest
from helpers import (
    QUICK,
    TINY_QUERY_NETWORK,
)

import segrow
from segrow.benchmarking.recipes import find_recipe, recipe_names


@pytest.fixture(scope="module")
def ade20k(tmp_path_factory):
    root = tmp_path_factory.mktemp("ade20k")
    masks = np.arange(150, dtype=np.uint8).reshape(30, 1, 5).repeat(40, 1).repeat(8, 2)
    layouts.ade20k(root, "train", masks)
    layouts.ade20k(root, "val", masks[::15])
    return root


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (name, task)
        for name in recipe_names()
        for task in ("panoptic", "semantic")
        if name.startswith("ade20k-100" if task == "semantic" else "ade20k")
    ],
)
def test_ade20k_recipes_run_on_the_official_layout(name, task, ade20k, tmp_path):
    network = TINY_QUERY_NETWORK | {"short_side": 64}
    results = segrow.bench(name, ade20k, "simcis", tmp_path, task=task, network=network, **QUICK)
    _, base, added = name.split("-")
    sizes = [len(row["added"]) for row in results["methods"]["simcis"]["steps"]]
    assert sizes == [int(base), *[int(added)] * ((150 - int(base)) // int(added))]
    assert (
        results["methods"]["simcis"]["model"][-3:] == {"panoptic": "r50", "semantic": "101"}[task]
    )


def test_the_ten_class_orders():
    recipe, classes = find_recipe("ade20k-100-5"), [str(index) for index in range(150)]
    orders = [recipe.scenario_with({"order": n}).ordered_classes(classes, "") for n in range(1, 11)]
    assert len(set(map(tuple, orders))) == 10
    assert (orders[0][:3], orders[9]) == (["71", "135", "3"], classes[::-1])
