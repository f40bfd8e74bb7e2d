"""The heart of deformable attention: plainly in PyTorch, and fused for the CPU and for CUDA."""

import os
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from itertools import accumulate
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Sizes = Sequence[tuple[int, int]]


def sample_levels(values: Tensor, sizes: Sizes, places: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of bilinear samples, with zeros outside the maps.

    values (B, tokens, heads, C), places (B, Q, heads, levels, points, 2) as (x, y) in cells,
    weights (B, Q, heads, levels, points) -> (B, Q, heads * C).
    """
    if values.is_cpu and not torch.compiler.is_compiling():
        return sample_fused("numba", values, sizes, places, weights)
    if values.is_cuda and os.environ.get("SEGROW_TRITON") == "1":
        return sample_fused("triton", values, sizes, places, weights)
    return sample_plainly(values, sizes, places, weights)


def sample_plainly(values: Tensor, sizes: Sizes, places: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, _ = values.shape
    levels = values.float().permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in sizes], -1)
    places = places.permute(3, 0, 2, 4, 1, 5).flatten(1, 2)
    weights = weights.permute(3, 0, 2, 4, 1).flatten(1, 2)
    total = values.new_zeros((), dtype=torch.float32)
    for level, size, place, weight in zip(levels, sizes, places, weights, strict=True):
        axes = [(2 * place[..., axis] + 1) / size[1 - axis] - 1 for axis in (0, 1)]
        grid = torch.stack(axes, dim=-1)
        samples = functional.grid_sample(level.unflatten(-1, size), grid, align_corners=False)
        total = total + (samples * weight[:, None]).sum(dim=2)
    return torch.unflatten(total, 0, (batch, heads)).flatten(1, 2).transpose(1, 2)


def sample_fused(
    compiler: str, values: Tensor, sizes: Sizes, places: Tensor, weights: Tensor
) -> Tensor:
    """Deformable sampling that never holds the samples, which are most of a layer's memory."""
    kernel = import_module(f"{__name__}.{compiler}_sampling")
    levels = _level_table(tuple(sizes), values.device)
    result: Tensor = _Fused.apply(kernel, levels, values, places.contiguous(), weights.contiguous())
    return result.flatten(2)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        kernel: ModuleType,
        levels: Tensor,
        values: Tensor,
        places: Tensor,
        weights: Tensor,
    ) -> Tensor:
        context.kernel = kernel
        context.save_for_backward(levels, values, places, weights)
        result = weights.new_empty(*weights.shape[:3], values.shape[-1])
        kernel.forward(levels, _by_head(values), places, weights, result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        levels, values, places, weights = context.saved_tensors
        inputs = (_by_head(values), places, weights)
        of_values, of_places, of_weights = (torch.zeros_like(part) for part in inputs)
        gradient = gradients[0].contiguous()
        context.kernel.backward(levels, *inputs, gradient, of_values, of_places, of_weights)
        of_values = torch.empty_like(values).copy_(of_values.transpose(1, 2))
        return None, None, of_values, of_places, of_weights


def _by_head(values: Tensor) -> Tensor:
    """`values` as (B, heads, tokens, C) in fp32, so that what one head reads stays in the cache."""
    return values.transpose(1, 2).to(
        torch.float32, memory_format=torch.contiguous_format, copy=True
    )


@lru_cache(maxsize=16)
def _level_table(sizes: Sizes, device: torch.device) -> Tensor:
    """Each level's height, width and first token."""
    starts = accumulate((height * width for height, width in sizes), initial=0)
    return torch.tensor([(*size, start) for size, start in zip(sizes, starts)], device=device)  # noqa: B905
