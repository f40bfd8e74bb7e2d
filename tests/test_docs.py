"""The manual's commands and snippets, run as they stand, on tiny networks."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from helpers import TINY_DINO, TINY_NETWORK, save, scenes, snippets
from models.test_onnx import brightest_channel, their_config

import segrow
from segrow import methods
from segrow.data import readers
from segrow.training.config import StepConfig
from segrow.utils.settings import merge

ROOT = Path(__file__).parents[1]
LOCAL_LINK = r"\]\((?!https:)([^)#]*)#?([^)]*)\)"
TESTED_ELSEWHERE = ("demo", "label", "--install-completion")


@pytest.fixture
def folder(tmp_path, streets, cones, model_folder, monkeypatch):
    """Holds all that the manual takes as given."""
    resolve = StepConfig.resolve

    def tiny(given, *, first):
        network = {"network": TINY_NETWORK if "deeplab" in given.get("model", "") else TINY_DINO}
        if "mask2former" in given.get("model", ""):  # For `list`.
            return resolve(given, first=first)
        return resolve(merge(network, given, {"iterations": 20}), first=first)

    monkeypatch.setattr(StepConfig, "resolve", tiny)
    monkeypatch.chdir(tmp_path)
    given = {
        "streets": streets,
        "cones": cones,
        "photos": cones / "images",
        "deeplab": model_folder,
    }
    for name, source in given.items():
        shutil.copytree(source, name)
    save(tmp_path / "frame.jpg", scenes(1, ["car"])[0].image)
    tables = (methods.PER_PIXEL_METHODS, methods.QUERY_METHODS, readers.READERS)
    before = [dict(table) for table in tables]
    yield tmp_path
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)


def run_commands(page, cli):
    lines = "".join(snippets(page, "sh")).replace("\\\n", "").splitlines()
    commands = [
        words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == ["segrow"]
    ]
    for words in commands:
        if words[0] not in TESTED_ELSEWHERE:
            done = cli(*words)
            assert done.code == 0, (words, done.err)
    return len(commands)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_guides(page, folder, cli):
    assert run_commands(page, cli) >= 3
    assert list((folder / "predictions" / "masks").iterdir())
    mask = np.eye(64, 96, dtype=int)
    exec("".join(snippets(page, "python")), {"image": "frame.jpg", "mask": mask, "ids": mask})


def test_the_page_on_predicting(folder, cli, street_model):
    street_model.learn("cones").save("model-2")
    assert run_commands("docs/predicting.md", cli) == 2
    exec("".join(snippets("docs/predicting.md", "python")), names := {})
    assert len(names["detections"]) == len(names["frame"].objects) > 0


def test_other_models_and_onnx(folder, cli, model_folder):
    transformers.SegformerForSemanticSegmentation(their_config("Segformer")).save_pretrained(
        "segformer"
    )
    transformers.SegformerImageProcessor(size=64).save_pretrained("segformer")
    brightest_channel(folder / "theirs.onnx")
    (folder / "theirs.txt").write_text("red\ngreen\nblue")
    shutil.copytree(model_folder, "model-2")
    assert run_commands("docs/onnx.md", cli) == 4
    exec("".join(snippets("docs/onnx.md", "python")[:-1]), names := {})
    assert names["model"].classes == ["red", "green", "blue", "cone"]
    assert np.mean(names["mask"] == segrow.load("model-2").predict("frame.jpg").mask) > 0.95


def test_a_method_and_a_reader_from_the_users_file(folder, cli):
    method, reader = snippets("docs/extending.md", "python")
    (folder / "anchor.py").write_text(method)
    assert run_commands("docs/extending.md", cli) == 1
    assert segrow.load("anchored").steps[-1].settings["anchor"] == {"weight": 5}

    def drift(model):
        networks = (
            one._state.segmenter.network.backbone for one in (model, segrow.load("deeplab"))
        )
        return sum(
            (a - b).square().sum() for a, b in zip(*(n.parameters() for n in networks), strict=True)
        )

    assert drift(segrow.load("anchored")) < drift(
        segrow.load("deeplab").learn("cones", method="pseudo")
    )
    exec(reader, {})
    np.savez("cones/a.npz", image=np.zeros((4, 4, 3), np.uint8), mask=np.eye(4, dtype=int))
    shutil.rmtree("cones/masks")
    assert segrow.inspect("cones")["splits"]["all"]["classes"]["cone"]["pixels"] == 4


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(LOCAL_LINK, page.read_text("utf-8")):
        file = page.parent / (target or page.name)
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]
