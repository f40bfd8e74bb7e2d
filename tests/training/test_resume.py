"""Runs that are stopped, killed, doubled or starved of disk."""

import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch
from helpers import QUICK, TINY, TINY_DINO, TINY_QUERY_NETWORK, contents, same_weights

import segrow
from segrow import SegrowError
from segrow.data.streets import CLASSES
from segrow.training import checkpoint, loop
from segrow.utils.workspace import claimed

MODELS = {
    "graft": {"network": TINY_DINO},
    "mib": {"network": TINY_DINO},
    "saf": TINY,
    "simcis-plus": {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK},
}
STEPS = QUICK | {"iterations": 8, "old_rows": {"rate": 0.5}}


def tensors(folder):
    return {path: data for path, data in contents(folder).items() if path.suffix == ".safetensors"}


@pytest.fixture
def crash_at(monkeypatch):
    """Checkpoints after every iteration. Gives a way to act at the nth one from now."""
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: True)
    rate_factor, plan, seen = loop.rate_factor, {}, []

    def watched(settings, iteration):
        if seen[-1:] != [iteration]:
            seen.append(iteration)
            plan.pop(len(seen), lambda: None)()
        return rate_factor(settings, iteration)

    def arrange(nth, action=lambda: 1 / 0):
        seen.clear()
        plan[nth] = action
        return seen

    monkeypatch.setattr(loop, "rate_factor", watched)
    return arrange


@pytest.mark.parametrize("method", MODELS)
def test_a_step_that_crashes_resumes_to_the_same_model(method, streets, cones, tmp_path, crash_at):
    def first(out):
        return segrow.train(
            streets, classes=CLASSES[:-1], method=method, out=out, **MODELS[method], **STEPS
        )

    def second(out):
        # Only in a new domain does graft have iterations to resume.
        data, more = (streets, {"domain": "night"}) if method == "graft" else (cones, {})
        model = segrow.load(tmp_path / "first-whole")
        return model.learn(data, method=method, out=out, **STEPS, **more)

    for step in (first, second):
        whole, broken = (tmp_path / f"{step.__name__}-{kind}" for kind in ("whole", "broken"))
        step(whole)
        for resumed_from in (0, 3):
            seen = crash_at(4)
            with pytest.raises(ZeroDivisionError):
                step(broken)
            assert seen[0] == resumed_from
            assert not broken.exists()
        step(broken)
        assert tensors(broken) == tensors(whole)
    assert not list(tmp_path.glob(".*"))


def test_bench_resumes_mid_step(streets, tmp_path, crash_at):
    def bench(out):
        scenario = {"protocol": "overlapped", "classes": CLASSES, "steps": [7, 1], "exclusive": []}
        segrow.bench(
            "camvid-7-1", streets, "mib", out, scenario=scenario, network=TINY_DINO, **STEPS
        )

    bench(tmp_path / "whole")
    crash_at(8 + 6)
    with pytest.raises(ZeroDivisionError):
        bench(tmp_path / "broken")
    seen = crash_at(0)
    bench(tmp_path / "broken")
    assert seen == [5, 6, 7]
    assert tensors(tmp_path / "broken") == tensors(tmp_path / "whole")


def test_ctrl_c_writes_a_checkpoint(model, cones, tmp_path, crash_at, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    crash_at(3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.learn(cones, out=tmp_path / "out", **STEPS)
    seen = crash_at(0)
    model.learn(cones, out=tmp_path / "out", **STEPS)
    assert seen[0] == 3


def test_real_processes_resume_after_sigkill_and_sigterm(model, model_folder, cones, tmp_path):
    often = "from segrow.training import checkpoint as c; c.FEWEST_SECONDS_BETWEEN = 0; "
    command = [sys.executable, "-c", f"{often}c.MOST_SHARE_OF_TIME = 1; import segrow.__main__"]
    command += ["learn", model_folder, cones, "--out", tmp_path / "out", "--method", "saf"]
    command += ["--iterations", "150", "--batch-size", "2", "--crop", "64"]

    def stamps():
        return [file.stat().st_mtime_ns for file in tmp_path.glob(".*/*.checkpoint")]

    for kind, code in ((signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        before = stamps()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while stamps() == before and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(kind)
            messages = process.communicate()[1]
        assert process.returncode == code
    assert "Resuming" in messages
    assert "same command" in messages
    settings = QUICK | {"iterations": 150, "method": "saf"}
    resumed = model.learn(cones, out=tmp_path / "out", **settings)
    assert same_weights(resumed, model.learn(cones, **settings))


@pytest.fixture
def interrupted(model, cones, tmp_path, crash_at):
    crash_at(4)
    with pytest.raises(ZeroDivisionError):
        model.learn(cones, out=tmp_path / "out", **STEPS)
    return crash_at(0)


@pytest.mark.parametrize("change", [{"seed": 1}, {"map": {"cone": "post"}}, {"method": "saf"}])
def test_changed_settings_are_refused(change, interrupted, model, cones, tmp_path):
    with pytest.raises(SegrowError, match="other data or settings"):
        model.learn(cones, out=tmp_path / "out", **STEPS | change)
    model.learn(cones, out=tmp_path / "out", overwrite=True, **STEPS | change)
    assert interrupted[0] == 0


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-9] + b"123456789"])
def test_a_damaged_checkpoint_is_not_used(damage, interrupted, model, cones, tmp_path):
    (file,) = tmp_path.glob(".*/*.checkpoint")
    file.write_bytes(damage(file.read_bytes()))
    assert same_weights(
        model.learn(cones, out=tmp_path / "out", **STEPS), model.learn(cones, **STEPS)
    )
    assert interrupted[0] == 0


def test_a_full_disk_stops_the_run_and_keeps_its_checkpoint(interrupted, model, cones, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(SegrowError, match="No space left"):
            model.learn(cones, out=tmp_path / "out", **STEPS)
    interrupted.clear()
    model.learn(cones, out=tmp_path / "out", **STEPS)
    assert interrupted[0] == 3


def test_a_second_process_is_kept_off_the_same_out(model_folder, cones, tmp_path):
    command = [
        sys.executable,
        "-m",
        "segrow",
        "learn",
        model_folder,
        cones,
        "--out",
        tmp_path / "out",
    ]
    with claimed(tmp_path / "out", overwrite=False) as workspace:
        result = subprocess.run(command, capture_output=True, text=True)
        assert workspace.folder.is_dir()
    assert (result.returncode, result.stdout) == (1, "")
    assert "Another segrow process" in result.stderr


def test_damaged_cache_entries_are_computed_again(streets, tmp_path, monkeypatch):
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path))
    before = segrow.train(streets, network=TINY_DINO, **QUICK)
    for index, path in enumerate(tmp_path.glob("*/*.safetensors")):
        data = path.read_bytes()
        path.write_bytes(data[:50] if index % 2 else data[:-2000] + bytes(2000))
    assert index == 15
    assert same_weights(before, segrow.train(streets, network=TINY_DINO, **QUICK))


def test_without_the_model_hub_the_message_says_what_to_do(streets, tmp_path):
    command = [sys.executable, "-m", "segrow", "train", streets, "--out", tmp_path / "out"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = subprocess.run(command, capture_output=True, text=True, env=offline)
    assert result.returncode == 1
    assert "network.weights=FILE" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors", "memory.safetensors"])
def test_a_model_folder_may_not_lead_elsewhere(name, model_folder, tmp_path):
    copy = shutil.copytree(model_folder, tmp_path / "model")
    (copy / name).unlink()
    (copy / name).symlink_to(model_folder / name)
    with pytest.raises(SegrowError, match="is a link"):
        segrow.load(copy)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_strangers_backbone_file_runs_no_code(streets, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    segrow.train(streets, network=TINY_DINO, out=tmp_path / "model", **QUICK)
    torch.save(Trap(str(tmp_path / "sprung")), tmp_path / "model/backbone.pth")
    manifest = json.loads((tmp_path / "model/manifest.json").read_text())
    manifest["network"] |= {"pretrained": True, "weights": str(tmp_path / "model/backbone.pth")}
    (tmp_path / "model/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SegrowError, match="Cannot load the backbone"):
        segrow.load(tmp_path / "model")
    assert not (tmp_path / "sprung").exists()


def test_a_memory_that_makes_no_sense_is_refused(model_folder, cones, tmp_path):
    copy = shutil.copytree(model_folder, tmp_path / "model")
    data = safetensors.torch.save({"saf/index": torch.zeros(9, dtype=torch.uint8)})
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["sha256"]["memory.safetensors"] = hashlib.sha256(data).hexdigest()
    (copy / "memory.safetensors").write_bytes(data)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SegrowError, match="saf memory is damaged"):
        segrow.load(copy).learn(cones, method="saf", **QUICK)
