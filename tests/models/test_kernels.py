"""Each fast path against the plain one, in values and in gradients."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import photo
from torch.nn import functional

from segrow.data.runs import look_up, runs_of
from segrow.models.attend import attend
from segrow.models.frozen import FrozenBackbone
from segrow.models.kernels import sample_fused, sample_plainly
from segrow.models.network import NetworkSettings

SIZES = [(2, 3), (5, 4), (1, 7)]


def assert_samples_as_plainly(compiler, channels, device="cpu"):
    torch.manual_seed(channels)
    values, weights = torch.randn(2, 33, 2, channels), torch.rand(2, 37, 2, 3, 2)
    places = torch.rand(2, 37, 2, 3, 2, 2) * 10 - 2  # Many are outside, or on the rim.
    pull, results = torch.randn(2, 37, 2 * channels).to(device), []
    inputs = [part.to(device).requires_grad_() for part in (values, places, weights)]
    for sample in (sample_plainly, lambda *arguments: sample_fused(compiler, *arguments)):
        sums = sample(inputs[0], SIZES, *inputs[1:])
        results.append([sums, *torch.autograd.grad(sums, inputs, pull)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [0, 1, 5, 32])
def test_the_cpu_kernel(channels):
    assert_samples_as_plainly("numba", channels)


def test_the_cpu_kernel_reads_nothing_for_places_that_are_not_numbers():
    places = torch.tensor([torch.nan, torch.inf, -1e30, 1e30, 0, 0]).view(1, 1, 1, 3, 1, 2)
    sums = sample_fused("numba", torch.ones(1, 33, 1, 2), SIZES, places, torch.ones(1, 1, 1, 3, 1))
    assert sums.tolist() == [[[1, 1]]]


def check_triton(device):
    from segrow.models.kernels import triton_sampling

    class Launches:
        def __getitem__(self, grid):
            def launch(*arguments):
                lanes.append(arguments[-2])
                kernel[grid](*arguments)

            return launch

    kernel, lanes, triton_sampling._sample = triton_sampling._sample, [], Launches()
    for channels in (0, 37):
        assert_samples_as_plainly("triton", channels, device)
    assert max(lanes) <= 32, "more would not fit in registers"


def test_the_triton_kernel_on_a_card_or_in_its_interpreter():
    pytest.importorskip("triton")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    check = f"from models.test_kernels import check_triton; check_triton('{device}')"
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    subprocess.run(
        [sys.executable, "-c", check], cwd=Path(__file__).parents[1], env=environment, check=True
    )


@pytest.mark.parametrize("masked", [True, False])
def test_attention_in_bf16(masked):
    torch.manual_seed(0)
    parts = [torch.randn(2, 3, count, 16).bfloat16().float() for count in (5, 9, 9)]
    parts[1] += 8  # Without centring, such keys would drown their differences.
    allowed = (
        (torch.rand(2, 1, 5, 9) > 0.5).index_fill(3, torch.tensor(0), True) if masked else None
    )
    results = []
    for kind, way in (
        (torch.float32, functional.scaled_dot_product_attention),
        (torch.bfloat16, attend),
    ):
        inputs = [part.bfloat16().to(kind).requires_grad_() for part in parts]
        attended = way(*inputs, allowed)
        results.append([attended, *torch.autograd.grad(attended.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=0.08, rtol=0.03, check_dtype=False)


def test_a_vits_features_in_bf16_are_those_in_fp32():
    backbone = FrozenBackbone(NetworkSettings(backbone="test_vit", pretrained=False))
    images = torch.from_numpy(photo(64, 96)).permute(2, 0, 1)[None]
    with torch.autocast("cpu"):
        quick = backbone(images)
    torch.testing.assert_close(quick, backbone(images), atol=0.08, rtol=0, check_dtype=False)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 9)])
def test_runs_hold_all_of_their_maps(shape):
    maps = np.random.default_rng(0).integers(-1, 1, (2, *shape))
    lengths, *values = runs_of(*maps)
    assert np.array_equal(np.repeat(values, lengths, axis=1), maps.reshape(2, -1))
    assert np.array_equal(look_up(np.array([4, 7]), maps[0]), np.array([4, 7])[maps[0]])
