"""A stored model goes on as it was: with its backbone, its method and its reading of photos."""

import json

import pytest
import safetensors.torch
import timm
import torch
from helpers import QUICK, TINY_DINO, scenes
from huggingface_hub import constants

import segrow
from segrow import SegrowError
from segrow.models import frozen

NETWORK = TINY_DINO | {"backbone": "test_vit.r160_in1k", "pretrained": True}
FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """The backbone's folder in an empty cache of the hub, which is itself out of reach."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path / "cache"))
    frozen._load.cache_clear()
    return tmp_path / "hub" / "models--timm--test_vit.r160_in1k"


def new_weights(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    return file


def publish(repository, commit):
    (repository / "refs").mkdir(parents=True, exist_ok=True)
    (repository / "refs" / "main").write_text(commit)
    return new_weights(repository / "snapshots" / commit / "model.safetensors")


def trained(folder, **network):
    segrow.train(scenes(1, ["car"]), network=NETWORK | network, out=folder, **QUICK)
    frozen._load.cache_clear()
    return folder


def source_of(model):
    settings = model._state.segmenter.network.settings
    return settings.weights or settings.revision


def test_a_change_on_the_hub_leaves_stored_models_alone(repository, tmp_path):
    publish(repository, FIRST)
    manifest = trained(tmp_path / "model") / "manifest.json"
    publish(repository, SECOND)
    assert source_of(segrow.load(manifest.parent)) == FIRST
    older = json.loads(manifest.read_text())
    assert older["network"].pop("revision") == FIRST
    manifest.write_text(json.dumps(older))
    assert source_of(segrow.load(manifest.parent)) == FIRST


@pytest.mark.parametrize(
    "place", ["models/renamed.safetensors", "old/renamed.safetensors", f"snapshots/{FIRST}"]
)
def test_weights_that_are_at_hand_are_found_by_their_checksum(place, repository, tmp_path):
    file = new_weights(tmp_path / "old" / "vit.safetensors")
    folder = trained(tmp_path / "models" / "model", weights=str(file))
    new_weights(tmp_path / "models" / "vit.safetensors")
    on_hub = place.startswith("snapshots")
    moved = file.replace(publish(repository, FIRST) if on_hub else tmp_path / place)
    assert source_of(segrow.load(folder)) == (FIRST if on_hub else str(moved))


def test_a_pickled_copy_of_the_weights_will_do(tmp_path):
    file = new_weights(tmp_path / "vit.safetensors")
    folder = trained(tmp_path / "model", weights=str(file))
    torch.save(safetensors.torch.load_file(file), copy := tmp_path / "vit.pth")
    assert source_of(segrow.load(folder, weights=copy)) == str(copy)


def test_a_new_place_can_be_named_and_is_remembered(tmp_path, monkeypatch):
    file, other = (new_weights(tmp_path / name / "vit.safetensors") for name in ("old", "other"))
    folder = trained(tmp_path / "model", weights=str(file))
    moved = file.parent.rename(tmp_path / "new") / file.name
    with pytest.raises(SegrowError, match=r"vit.safetensors does not exist.\n.*--weights FILE"):
        segrow.load(folder)
    with pytest.raises(SegrowError, match="not the one that this model was trained on"):
        segrow.load(folder, weights=other)
    segrow.load(folder, weights=moved).learn(scenes(1, ["cone"]), classes="cone", **QUICK)
    assert source_of(segrow.load(folder)) == str(moved)
    monkeypatch.setenv("SEGROW_WEIGHTS", str(moved.parent.rename(tmp_path / "newer")))
    assert source_of(segrow.load(folder)) == str(tmp_path / "newer" / file.name)


def test_a_model_that_has_a_memory_goes_on_with_its_own_method(model, cones):
    assert model.learn(cones, **QUICK).steps[-1].method == "saf+mib"
    without = model.learn(cones, method="pseudo", **QUICK)
    assert without.learn(cones, **QUICK).steps[-1].method == "mib"


def test_other_bands_can_be_chosen_for_a_stored_model(model_folder, streets):
    usual, reversed_ = (segrow.load(model_folder, bands=bands) for bands in ("1,2,3", "3,2,1"))
    assert usual.evaluate(streets).all == segrow.load(model_folder).evaluate(streets).all
    assert reversed_.evaluate(streets).all < usual.evaluate(streets).all
