"""Writes the folders here. Run it with the source of release 580f81b first on the path."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import segrow

sys.path.insert(0, str(Path(__file__).parents[1]))
from format_1 import FOLDER, RUN, exact_mask, scenes, write_backbone, write_data

WEIGHTS = str(write_backbone(Path("/tmp/test_vit.safetensors")))
DINO = {"backbone": "test_vit", "weights": WEIGHTS, "patches": 96, "width": 16, "detail": 4}
SCHEDULE = {"iterations": 150, "batch_size": 2, "learning_rate": 0.01}
MEMORY = {"class_kilobytes": 2, "shared_kilobytes": 10}
SCENERY = "sky,building,tree,pavement,road"
QUERIES = {"queries": 8, "width": 32, "mask_width": 8, "heads": 2, "points": 256}
QUERIES |= {"encoder_layers": 0, "decoder_layers": 1, "decoder_feedforward": 16}
HOST = """<ir_version: 9, opset_import: ["" : 18]>
host (float[1, 3, H, W] image) => (float[1, 3, H, W] logits) { logits = Identity(image) }"""


def dino():
    model = segrow.train(scenes(6, 0), classes=SCENERY, network=DINO, graft=MEMORY, **SCHEDULE)
    model = model.learn(scenes(6, 1), classes="car,road", **SCHEDULE)
    return model.learn(scenes(6, 2), classes="cyclist", method="graft-strict", **SCHEDULE)


def two_steps(model, network, method, **more):
    settings = {"method": method, "iterations": 40, "batch_size": 2, "crop": 64} | more
    first = segrow.train(
        scenes(3, 0), classes=f"{SCENERY},cyclist", model=model, network=network, **settings
    )
    return first.learn(scenes(3, 1), classes="car", **settings | {"iterations": 4})


def deeplab():
    network = {"backbone": "test_resnet", "pretrained": False, "width": 8}
    return two_steps("deeplabv3-r18", network, "saf+mib", saf={"samples": 2})


def mask2former():
    network = QUERIES | {"backbone": "test_vit", "weights": WEIGHTS, "size": 96}
    return two_steps("mask2former-dino-s", network, "simcis", vq={"length": 4})


def adopted():
    onnx.save(onnx.parser.parse_model(HOST), "/tmp/host.onnx")
    host = segrow.adopt("/tmp/host.onnx", ["red", "green", "blue"], mean=[0] * 3, deviation=[1] * 3)
    return host.learn(scenes(6, 1), classes="car", network=DINO, graft=MEMORY, **SCHEDULE)


def run():
    data = write_data(Path("/tmp/streets"))
    settings = SCHEDULE | {"network": DINO, "graft": MEMORY, "iterations": 40}
    classes = [*SCENERY.split(","), "car", "cone"]
    scenario = {"protocol": "overlapped", "classes": classes, "steps": [5, 1, 1]}
    recipe = {"model": "dino-s", "scenario": scenario, "settings": {"*": settings}}
    (FOLDER / "streets-5-1.yaml").write_text(json.dumps(recipe))
    segrow.bench(FOLDER / "streets-5-1.yaml", data, "graft", RUN)
    # A report and logs are made anew by each run.
    (RUN / "report.html").unlink()
    shutil.rmtree(RUN / "graft" / "logs")


for make in (dino, deeplab, mask2former, adopted):
    if not (FOLDER / make.__name__).exists():
        (model := make()).save(FOLDER / make.__name__)
        Image.fromarray(exact_mask(model).astype(np.uint8)).save(FOLDER / f"{make.__name__}.png")
if not RUN.exists():
    run()
