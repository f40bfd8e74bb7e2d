"""Models and runs that release 580f81b stored open whole, predict as they did and learn on."""

import json
import shutil

import numpy as np
import pytest
from format_1 import FOLDER, RUN, exact_mask, scenes, write_backbone, write_data
from PIL import Image

import segrow


@pytest.fixture(autouse=True)
def _moved_backbone(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGROW_WEIGHTS", str(write_backbone(tmp_path / "vit.safetensors")))


@pytest.mark.parametrize("name", ["dino", "deeplab", "mask2former", "adopted"])
def test_a_model_predicts_as_it_did_and_learns_on(name, tmp_path, caplog):
    old, stored = segrow.load(FOLDER / name), np.asarray(Image.open(FOLDER / f"{name}.png"))
    assert len(np.unique(stored)) > 2
    assert (exact_mask(old) == stored).mean() > 0.999
    old.report(tmp_path / "report.html")

    is_grafted = old.steps[-1].method.startswith("graft")
    settings = {} if is_grafted else {"iterations": 2, "batch_size": 2, "crop": 64}
    old.learn(scenes(6, 3), classes="cone", out=tmp_path / "new", **settings)
    new = segrow.load(tmp_path / "new")
    assert new.classes == [*old.classes, "cone"]
    assert "nothing is replayed" not in caplog.text
    mask = exact_mask(new)
    kept = ((mask == stored) | (mask == new.classes.index("cone"))).mean()
    assert kept > (0.999 if is_grafted else 0.7)
    if is_grafted:
        assert new.evaluate(scenes(3, 4)).classes["cone"] > 10


def test_a_run_is_reported_and_scored_as_it_was_and_goes_on(tmp_path):
    run, data = shutil.copytree(RUN, tmp_path / "run"), write_data(tmp_path / "streets")
    stored = json.loads((RUN / "results.json").read_text())["methods"]["graft"]
    segrow.write_report(run, tmp_path / "report.html", data)
    assert f"{stored['steps'][-1]['all']:.1f}" in (tmp_path / "report.html").read_text()
    last = segrow.load(run / "graft" / "step-3")
    assert last.evaluate(data).all == pytest.approx(stored["steps"][-1]["all"], abs=1)
    assert last.learn(data, classes="cyclist").classes[-1] == "cyclist"

    moved = {"weights": str(tmp_path / "vit.safetensors")}
    results = segrow.bench(FOLDER / "streets-5-1.yaml", data, "mib", run, network=moved)
    assert results["methods"]["graft"] == stored
    assert len(results["methods"]["mib"]["steps"]) == 3
