"""Folders that release 580f81b wrote, with what it predicted from them. See write.py."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch

from segrow.data.streets import CLASSES, OBJECTS, street_scene, write_plain

FOLDER = Path(__file__).parent
RUN = FOLDER / "run"


def write_backbone(file):
    """Weights made from whole numbers, so that they have the same checksum on every machine."""
    rng, weights = np.random.default_rng(0), timm.create_model("test_vit").state_dict()
    for name, old in sorted(weights.items()):
        values = rng.integers(-64, 65, old.shape) / 1024 + ("norm" in name and "weight" in name)
        weights[name] = torch.from_numpy(values).float()
    safetensors.torch.save_file(weights, file)
    return file


def scenes(count, seed):
    rng = np.random.default_rng(seed)
    return [street_scene(rng, OBJECTS, (160, 120)) for _ in range(count)]


def exact_mask(model):
    return replace(model._state.segmenter, precision="fp32").segment(scenes(1, 9)[0].image)


def write_data(root):
    for split, seed in (("train", 5), ("val", 6)):
        write_plain(root, split, scenes(3, seed), CLASSES)
    return root
