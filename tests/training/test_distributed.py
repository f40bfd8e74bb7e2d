"""Training and scoring in two processes."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import QUICK_OPTIONS, TINY_OPTIONS, drawn
from two_processes import METHODS

import segrow
from segrow.data.dataset import Dataset
from segrow.metrics.splits import score_segments
from segrow.utils.distributed import ProcessGroup, process_group, using_group

PATHS = os.pathsep.join(sys.path)
ON_CPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def ranks(streets, tmp_path_factory):
    out, script = tmp_path_factory.mktemp("team"), Path(__file__).with_name("two_processes.py")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    environment = ON_CPU | {"SEGROW_CACHE": str(out / "cache"), "PYTHONPATH": PATHS}
    subprocess.run([*torchrun, script, streets, out], env=environment, check=True, timeout=240)
    return out, [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("method", METHODS)
def test_ranks_end_with_equal_weights_and_memory_and_score_as_one_process(method, ranks, streets):
    out, (first, second) = ranks
    assert first[method] == second[method]
    saved, threads = segrow.load(out / method, device="cpu"), torch.get_num_threads()
    assert saved._state.digest() == first[method][0]
    torch.set_num_threads(1)  # As in the ranks, so that sums round alike.
    try:
        assert saved.evaluate(streets).as_json() == first[method][1]
    finally:
        torch.set_num_threads(threads)


def test_ranks_train_on_different_halves_of_a_batch(ranks):
    _, (first, second) = ranks
    assert first["batches"] != second["batches"]
    assert {size for size, _ in first["batches"]} == {128, 1, 2}  # With a companion, 2.


def test_bench_is_written_once(ranks):
    out, (first, second) = ranks
    assert first["bench"] == second["bench"] == json.loads((out / "run/results.json").read_text())


def test_the_devices_option_starts_the_other_process(streets, tmp_path):
    command = [sys.executable, "-m", "segrow", "train", streets, "--out", tmp_path / "model"]
    options = [*TINY_OPTIONS, *QUICK_OPTIONS, "--batch-size", "3", "--devices", "2"]
    environment = ON_CPU | {"SEGROW_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(
        [*command, *options], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout.count("Saved")) == (0, 1), done.stderr
    assert segrow.load(tmp_path / "model").steps[0].settings["batch_size"] == 4


def in_threads(work, size=3):
    values, barrier = [None] * size, threading.Barrier(size, timeout=10)

    def member(rank):
        def exchange(value):
            values[rank] = value
            barrier.wait()
            return [list(values), barrier.wait()][0]

        with using_group(ProcessGroup(rank, size, exchange)):
            return work()

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(member, rank) for rank in range(size)]


def test_uneven_shares_give_the_pq_of_one_process():
    truths = [drawn(row) for row in ("aaab", "aabb", "a.bb", "bbbb")]
    guess, data = drawn("aabb").labels, Dataset.from_samples(truths)

    def score():
        return score_segments(lambda own: ((truths[i].labels, guess) for i in own), "ab", data)

    assert [member.result() for member in in_threads(score)] == [score()] * 3


def test_one_members_error_reaches_all():
    def check(items):
        if 4 in items:
            raise segrow.SegrowError("four")
        return items

    members = in_threads(lambda: process_group().map(check, range(7)))
    assert [str(member.exception()) for member in members] == ["four"] * 3
    assert in_threads(lambda: process_group().map(list, range(7)))[2].result() == [*range(7)]


def test_a_schedulers_rank_does_not_silence_a_lone_process(model, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("LOCAL_RANK", "1")
    model.save(tmp_path / "model")
    assert (tmp_path / "model" / "manifest.json").exists()
