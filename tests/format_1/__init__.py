"""Folders that release 580f81b wrote, with what it predicted from them.

To write them again, run this file with that release's source first on the path.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

import segrow
from segrow.data.streets import OBJECTS, street_scene

FOLDER = Path(__file__).parent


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


def write_dino():
    weights = str(write_backbone(Path("/tmp/test_vit.safetensors")))
    network = {"backbone": "test_vit", "weights": weights, "patches": 96, "width": 16, "detail": 4}
    settings = {"iterations": 150, "batch_size": 2, "learning_rate": 0.01}
    memory = {"class_kilobytes": 2, "shared_kilobytes": 10}
    classes = "sky,building,tree,pavement,road"
    model = segrow.train(scenes(6, 0), classes=classes, network=network, graft=memory, **settings)
    model = model.learn(scenes(6, 1), classes="car,road", **settings)
    model = model.learn(scenes(6, 2), classes="cyclist", method="graft-strict", **settings)
    model.save(FOLDER / "dino")
    Image.fromarray(exact_mask(model).astype(np.uint8)).save(FOLDER / "dino.png")


if __name__ == "__main__":
    write_dino()
