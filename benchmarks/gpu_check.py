"""Whether segrow works on this machine's card, in under 8 minutes, with no network and no data.

python benchmarks/gpu_check.py [--small]

Each family trains, learns, predicts and exports, with an untrained backbone on generated scenes.
Then the steps of `make bench` are timed. Without a card it all runs on the CPU, the families with
tiny networks, and timings that do not fit in the time are skipped. `--small` always takes the tiny
networks, and times only one prediction.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import segrow
from segrow.data.streets import CLASSES, OBJECTS, street_scene
from segrow.metrics.tables import as_text
from segrow.models.devices import find_device
from segrow.models.kernels import sample_fused, sample_plainly

DEADLINE = time.monotonic() + 450
SPEED = Path(__file__).parent / "speed"
LEAST_AGREEMENT, MOST_LOSS_GAP, MOST_KERNEL_ERROR = 95, 0.1, 1e-3
TINY_QUERIES = {"queries": 8, "width": 64, "mask_width": 64, "heads": 4, "points": 256}
TINY_QUERIES |= {"encoder_layers": 1, "decoder_layers": 2, "decoder_feedforward": 48}
# Each family's task, and what makes its network tiny.
FAMILIES = {
    "dino-s": ("semantic", {"backbone": "test_vit", "patches": 96, "width": 64}),
    "deeplabv3-r18": ("semantic", {"backbone": "test_resnet", "width": 16}),
    "mask2former-r18": ("panoptic", TINY_QUERIES | {"backbone": "test_resnet"}),
    "mask2former-dino-s": ("panoptic", TINY_QUERIES | {"backbone": "test_vit", "size": 64}),
}
# The quickest first, since a slow CPU may not get to all of them.
TIMED = ("dino_prediction", "panoptic_prediction", "mask2former_step", "simcis_step", "saf_step")
LATE = "out of time"


def scenes(count, seed, size):
    rng = np.random.default_rng(seed)
    things = frozenset(OBJECTS)
    return [replace(street_scene(rng, OBJECTS, size), things=things) for _ in range(count)]


def last_loss(folder):
    (log,) = folder.rglob("step-1.csv")
    return float([*csv.DictReader(log.read_text().splitlines())][-1]["loss"])


def check_family(name, folder, form):
    (task, tiny), folder, small = FAMILIES[name], Path(folder) / name, form == "small"
    count, size = (4, (96, 64)) if small else (24, (192, 128))
    old, new, held_out = (scenes(count, seed, size) for seed in range(3))
    schedule = {
        "iterations": 20 if small else 150,
        "batch_size": 2 if small else 4,
        "crop": size[1],
    }
    network = {"pretrained": False} | (tiny if small else {})
    first = {"model": name, "task": task, "network": network, "classes": CLASSES[:-1]} | schedule

    losses = []
    for device in ("auto", "cpu"):
        brief = first | {"iterations": 5, "precision": "fp32", "device": device}
        segrow.train(old, out=folder / device / "model", **brief)
        losses.append(last_loss(folder / device))
    model = segrow.train(old, **first).learn(
        new, classes=CLASSES[-1], out=folder / "model", **schedule
    )
    both = (model, segrow.load(folder / "model", device="cpu"))
    masks = [[one.predict(sample.image).mask for sample in held_out[:4]] for one in both]
    agreement = 100 * np.mean(np.equal(*masks))
    score = model.evaluate(held_out, task="semantic").all
    exported = min(model.export(folder / "model.onnx").values())
    gap = abs(losses[0] / losses[1] - 1)
    return gap <= MOST_LOSS_GAP and agreement >= LEAST_AGREEMENT, (
        f"loss {losses[0]:.3f}, on the CPU {losses[1]:.3f}; mIoU {score:.1f}; "
        f"pixels as on the CPU {agreement:.1f}%, as in ONNX {exported:.1f}%"
    )


def check_triton():
    """Against PyTorch's sampling: with no channel, with a head's, and with masks as channels."""
    sizes, errors = [(8, 9), (4, 5)], [0.0]
    for channels in (0, 32, 300):
        values, weights = torch.randn(2, 92, 2, channels), torch.rand(2, 70, 2, 2, 4)
        parts = (values, torch.rand(*weights.shape, 2) * 10 - 1, weights)
        values, *rest = inputs = [part.to(find_device()).requires_grad_() for part in parts]
        both = (sample_fused("triton", values, sizes, *rest), sample_plainly(values, sizes, *rest))
        results = [(sums, *torch.autograd.grad(sums.sum(), inputs)) for sums in both]
        for ours, plain in zip(*results, strict=True) if channels else ():
            errors.append(((ours - plain).abs().max() / plain.abs().max()).item())
    return bool(np.max(errors) <= MOST_KERNEL_ERROR), f"relative error {np.max(errors):.0e}"


def run_apart(title, script, *arguments, describe=tuple, **environment):
    """A row of the table. In a process of its own, a crash or a hang costs only this row."""
    started, command = time.monotonic(), [sys.executable, script, "--job", *arguments]
    print(f"Checking {title}", file=sys.stderr)
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=os.environ | environment,
            timeout=max(0, DEADLINE - started),
        )
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            passed, found = False, (done.stderr.strip() or "killed").splitlines()[-1][:100]
        else:
            passed, found = describe(json.loads(done.stdout.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        passed, found = False, LATE
    return title, "ok" if passed else "FAILED", f"{time.monotonic() - started:.0f}", found


def check_all(folder, on_card, small):
    form, workers = "full" if on_card and not small else "small", len(FAMILIES) if on_card else 1
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // workers))}

    def family(name):
        return run_apart(name, __file__, "check_family", name, folder, form, **threads)

    def timed(work, title=None, **environment):
        def describe(figures):
            return True, "{:.3f} s, {:.1f} GB".format(*figures)

        job = (SPEED, "ours", work, folder)
        name, result, seconds, found = run_apart(
            title or work, *job, describe=describe, **environment
        )
        return name, "skipped" if found == LATE and not on_card else result, seconds, found

    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(family, FAMILIES)
    if on_card:
        yield run_apart("Triton kernel", __file__, "check_triton")
    inputs = [sys.executable, SPEED, "--job", "inputs", "write_photos", folder]
    subprocess.run(inputs, check=True, stdout=subprocess.DEVNULL)
    yield from map(timed, TIMED[:1] if small else TIMED)
    if on_card and not small:
        yield timed("mask2former_step", "mask2former_step, Triton", SEGROW_TRITON="1")


def main():
    device = find_device()
    on_card = device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"HF_HUB_OFFLINE": "1", "SEGROW_CACHE": str(Path(folder) / "cache")}
        rows = [*check_all(folder, on_card, "--small" in sys.argv)]
    print(f"{torch.cuda.get_device_name(device) if on_card else 'CPU'}, torch {torch.__version__}")
    print(as_text([("check", "result", "seconds", "found"), *rows]))
    return any(row[1] == "FAILED" for row in rows)


if sys.argv[1:2] == ["--job"]:
    passed, found = globals()[sys.argv[2]](*sys.argv[3:])
    print(json.dumps([bool(passed), found]))
else:
    sys.exit(main())
