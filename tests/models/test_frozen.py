"""A frozen backbone, and the cache of its features."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import (
    FROZEN,
    LIGHT,
    QUICK,
    photo,
    same_weights,
    squares,
)

import segrow
from segrow import Sample, SegrowError
from segrow.models.feature_cache import FeatureCache
from segrow.models.frozen import FrozenBackbone


def test_features_are_computed_once_for_each_content_and_size(monkeypatch, tmp_path):
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path))
    calls, compute = [], FrozenBackbone._compute
    monkeypatch.setattr(
        FrozenBackbone, "_compute", lambda *a, **k: calls.append(1) or compute(*a, **k)
    )

    def train(**network):
        sample = Sample.from_instances(photo(64, 64), np.eye(64, dtype=int), {1: "a"})
        return segrow.train([sample], **LIGHT, network=FROZEN | network, iterations=4)

    cold, warm = train(), train()
    assert len(calls) == 2  # The image and its mirror.
    assert same_weights(cold, warm)
    for entry in tmp_path.rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert same_weights(cold, train())
    train(size=32)
    assert len(calls) == 6


def test_the_cache_stays_under_its_cap(tmp_path):
    cache = FeatureCache(tmp_path, most_bytes=5000)
    for index in range(20):
        cache(str(index), lambda: torch.ones(250))
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 5000
    assert cache("19", lambda: torch.zeros(1)).sum() == 250


def test_a_frozen_backbone_is_named_not_copied_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    files = [tmp_path / name for name in ("first.safetensors", "second.safetensors")]
    for file in files:
        safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    network = FROZEN | {"pretrained": True, "weights": str(files[0])}
    segrow.train(squares(2), **LIGHT, network=network, **QUICK).save(tmp_path / "model")
    stored = safetensors.torch.load_file(tmp_path / "model/weights.safetensors")
    assert [name for name in stored if name.startswith("backbone")] == ["backbone.checksum"]
    manifest = tmp_path / "model/manifest.json"
    manifest.write_text(manifest.read_text().replace("first.safe", "second.safe"))
    files[0].unlink()
    with pytest.raises(SegrowError, match="not the one that this model was trained on"):
        segrow.load(tmp_path / "model")
