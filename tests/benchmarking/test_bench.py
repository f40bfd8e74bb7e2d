import csv
import json
import shutil
from statistics import fmean

import layouts
import numpy as np
import pytest
from helpers import (
    QUICK,
    QUICK_OPTIONS,
    TINY_DINO,
    TINY_NETWORK,
    TINY_QUERY_NETWORK,
    contents,
    same_weights,
    save,
)

import segrow
from segrow import SegrowError
from segrow.benchmarking.recipes import recipe_names
from segrow.data.streets import CLASSES
from segrow.methods import PER_PIXEL_METHODS, Method
from segrow.methods.objectives import cross_entropy
from segrow.report.results import exported
from segrow.training import step

RECIPE = f"""
model: deeplabv3-r18
scenario:
  protocol: saf
  classes: [sky, building, tree, pavement, road, cyclist, car, cone]
  steps: [6, 1, 1]
  exclusive: [cyclist]
settings:
  "*": {json.dumps(QUICK | {"network": TINY_NETWORK, "first": {"iterations": 3}})}
"""


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "streets-6-1.yaml").write_text(RECIPE)
    return tmp_path / "streets-6-1.yaml"


@pytest.fixture
def trained(monkeypatch):
    """Lists the method and the number of each step that gets trained."""
    calls, fit = [], step.fit

    def recording(this_step, samples, components, config, checkpoint):
        calls.append((config.method_name, this_step.number))
        fit(this_step, samples, components, config, checkpoint)

    monkeypatch.setattr(step, "fit", recording)
    return calls


def test_results_describe_every_step(cli, recipe, streets, tmp_path):
    run = tmp_path / "run"
    printed = cli("bench", recipe, "--data", streets, "--methods", "joint,saf", "--out", run).out
    results = json.loads((run / "results.json").read_text())
    (joint,), saf = results["methods"]["joint"]["steps"], results["methods"]["saf"]
    assert results["recipe"] == "streets-6-1"
    assert [len(row["classes"]) for row in saf["steps"]] == [6, 7, 8]
    assert saf["avg"] == pytest.approx(fmean(row["all"] for row in saf["steps"]))
    assert joint["iterations"] == sum(row["iterations"] for row in saf["steps"]) == 7
    assert joint["images"] == 12
    assert joint["new"] == pytest.approx(fmean(joint["classes"][name] for name in ("car", "cone")))
    assert saf["steps"][-1]["memory_bytes"] > saf["steps"][0]["memory_bytes"] > 0
    assert segrow.load(run / "saf" / "step-3").evaluate(streets).all == saf["steps"][-1]["all"]
    assert f"{saf['avg']:.1f}" in printed


def test_step_1_is_trained_once_and_finished_steps_are_reused(recipe, streets, tmp_path, trained):
    run = tmp_path / "run"
    first = segrow.bench(recipe, streets, "mib,saf", run)
    assert trained == [("mib", 1), ("mib", 2), ("mib", 3), ("saf", 2), ("saf", 3)]
    trained.clear()
    assert segrow.bench(recipe, streets, "saf", run) == first
    finished = segrow.load(run / "saf" / "step-3")
    shutil.rmtree(run / "saf" / "step-3")
    results = segrow.bench(recipe, streets, "saf,saf@saf.alpha=0.1", run)
    assert trained == [("saf", 3), ("saf", 2), ("saf", 3)]
    assert list(results["methods"]) == ["mib", "saf", "saf@saf.alpha=0.1"]
    assert same_weights(finished, segrow.load(run / "saf" / "step-3"))
    assert not same_weights(finished, segrow.load(run / "saf@saf.alpha=0.1" / "step-3"))


def test_sharing_step_1_changes_no_result(recipe, streets, tmp_path):
    segrow.bench(recipe, streets, "finetune,saf", tmp_path / "shared")
    segrow.bench(recipe, streets, "saf", tmp_path / "alone")
    assert same_weights(*(segrow.load(tmp_path / r / "saf/step-3") for r in ("shared", "alone")))


def test_step_1_is_shared_but_scored_again_when_only_prediction_differs(tmp_path, trained):
    for split in ("train", "val"):
        layouts.voc(tmp_path / "data", split, layouts.one_class_each(21))

    def scores(methods, out, **network):
        small = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK | network} | QUICK
        results = segrow.bench("voc-15-5", tmp_path / "data", methods, tmp_path / out, **small)
        return [[row["classes"] for row in one["steps"]] for one in results["methods"].values()]

    usual, eager = scores("pseudo,pseudo@network.background_score=0", "shared")
    assert [number for _, number in trained] == [1, 2, 2]
    assert eager[0] != usual[0]
    assert [eager] == scores("pseudo", "alone", background_score=0)
    with pytest.raises(SegrowError, match="step-1 was made with other"):
        scores("pseudo", "shared", background_score=0)


def test_step_1_is_not_shared_with_another_objective(
    recipe, streets, tmp_path, trained, monkeypatch
):
    def halved(*given):
        return cross_entropy(*given) / 2

    monkeypatch.setitem(PER_PIXEL_METHODS, "halved", Method(objective=halved))
    methods = "finetune,halved,cil,finetune@network.heads=separate,ssul"
    segrow.bench(recipe, streets, methods, tmp_path / "run", scenario={"steps": [6, 2]})
    firsts = [name for name, number in trained if number == 1]
    assert firsts == ["finetune", "halved", "finetune", "ssul"]


def test_a_dry_run_prints_the_plan_and_writes_nothing(cli, recipe, streets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    methods = "saf@saf.alpha=0.5,mib"
    printed = cli("bench", recipe, "--data", streets, "--methods", methods, "--dry-run").out
    assert all(
        words in printed for words in ("saf.alpha=0.5", "mib.weight=10", "shared", "roughly")
    )
    assert list(tmp_path.iterdir()) == [recipe]

    plan = segrow.bench(recipe, streets, "saf", dry_run=True, later={"iterations": 10**6})
    first, *later = plan["methods"]["saf"]["steps"]
    assert [(one["images"], one["iterations"]) for one in later] == [(3, 10**6)] * 2
    assert 0 < 100 * first["estimated_seconds"] < later[0]["estimated_seconds"]
    assert "--out" in cli("bench", recipe, "--data", streets, "--methods", "saf").err


def test_changed_settings_or_data_are_never_mixed_with_old_steps(recipe, streets, tmp_path):
    run, data = tmp_path / "run", shutil.copytree(streets, tmp_path / "data")
    segrow.bench(recipe, data, "pseudo", run)
    before = contents(run)
    with pytest.raises(SegrowError, match="step-2 was made with other"):
        segrow.bench(recipe, data, "pseudo", run, later={"iterations": 1})
    save(data / "masks/val/000.png", np.zeros((64, 96), np.uint8))
    with pytest.raises(SegrowError, match="other data"):
        segrow.bench(recipe, data, "mib", run)
    assert contents(run) == before
    assert list(segrow.bench(recipe, data, "mib", run, overwrite=True)["methods"]) == ["mib"]


def test_holdout_scores_on_images_that_it_does_not_train_on(recipe, streets, tmp_path):
    data = shutil.copytree(streets, tmp_path / "data", ignore=shutil.ignore_patterns("val"))
    (joint,) = segrow.bench(recipe, data, "joint", tmp_path / "run", holdout=4)["methods"].values()
    assert joint["steps"][0]["images"] == 9


def test_any_class_order_can_be_given(recipe, streets, tmp_path):
    scenario = {"protocol": "overlapped", "classes": CLASSES[::-1]}
    results = segrow.bench(recipe, streets, "saf", tmp_path / "run", scenario=scenario)
    assert [row["added"] for row in results["methods"]["saf"]["steps"][1:]] == [
        ["building"],
        ["sky"],
    ]


@pytest.mark.parametrize(
    "name", [n for n in recipe_names() if "ade20k" not in n and n[-1].isdigit()]
)
def test_every_recipe_runs_on_its_official_layout(name, cli, tmp_path):
    data_set, base, added = name.split("-")
    class_count = {"camvid": 11, "voc": 20}.get(data_set, 19)
    masks = layouts.one_class_each(class_count + (data_set == "voc"))
    getattr(layouts, data_set)(tmp_path / "data", "train", masks)
    getattr(layouts, data_set)(tmp_path / "data", "val", masks[::8])
    backbone = "test_vit" if data_set in ("camvid", "voc") else "test_resnet"
    small = ["--set", "network.pretrained=false", "--set", f"network.backbone={backbone}"]
    places = ["--data", tmp_path / "data", "--out", tmp_path / "run"]
    assert cli("bench", name, "--methods", "saf+mib", *places, *small, *QUICK_OPTIONS).code == 0
    steps = json.loads((tmp_path / "run/results.json").read_text())["methods"]["saf+mib"]["steps"]
    later = (class_count - int(base)) // int(added)
    assert [len(row["added"]) for row in steps] == [int(base), *[int(added)] * later]


def test_seeds_and_orders_give_means_and_spreads(recipe, streets, tmp_path):
    results = segrow.bench(recipe, streets, "mib", tmp_path / "run", seeds=2, orders=2, seed=3)
    assert results["runs"] == [f"order-{k}-seed-{seed}" for k in (1, 2) for seed in (3, 4)]
    runs = [
        json.loads((tmp_path / "run" / n / "results.json").read_text()) for n in results["runs"]
    ]
    ends = [run["methods"]["mib"]["steps"][-1] for run in runs]
    assert ends[0]["added"] == ends[1]["added"]
    summary, scores = results["methods"]["mib"], [end["all"] for end in ends]
    assert summary["steps"][-1]["all"] == pytest.approx(fmean(scores))
    assert summary["spread"]["all"] == pytest.approx(np.std(scores, ddof=1))
    assert f"{fmean(scores):.1f} ± " in (tmp_path / "run" / "results.md").read_text("utf-8")
    with pytest.raises(SegrowError, match="not empty"):
        segrow.bench(recipe, streets, "mib", tmp_path / "run")


def test_exports_mark_published_rows_and_keep_names_as_text():
    step = {"base": 60, "new": None, "all": 50.04, "seconds": 3, "memory_bytes": 2000}
    results = {"recipe": "cityscapes-13-1", "task": "semantic", "holdout": None}
    results |= {
        "scenario": {"steps": [13, 6], "protocol": "saf"},
        "future_classes": "",
        "background": "",
    }
    texts = exported(results | {"methods": {"=a_b|%": {"avg": 55, "steps": [step]}}})
    rows = list(csv.reader(texts[".csv"].splitlines()))
    assert rows[1] == ["'=a_b|%", "60.0", "-", "50.0", "55.0", "2", "3"]
    assert ["saf (published)", "65.7", "46.3", "59.6", "-", "-", "-"] in rows
    assert r"=a\_b\textbar{}\% & 60.0 & - & 50.0" in texts[".tex"]
    assert r"=a\_b\|%" in texts[".md"]


def test_shots_reach_the_steps_and_joint_gets_the_patches_of_them_all(recipe, streets, tmp_path):
    settings = {"model": "dino-s", "network": TINY_DINO, "distinct_patches": 50}
    run = tmp_path / "run"
    segrow.bench(recipe, streets, methods="graft,joint", out=run, scenario={"shots": 2}, **settings)
    steps, (joint,) = (
        segrow.load(run / folder)._state.steps for folder in ("graft/step-3", "joint/step-1")
    )
    assert [step.images for step in steps[1:]] == [2, 2]
    assert joint.settings["distinct_patches"] == 150
