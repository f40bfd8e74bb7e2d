"""Small layers that the pixel decoders and the query decoder share."""

import math
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn

SINE_BASE = 10_000
PRIOR_LOGIT = -math.log(1 / 0.01 - 1)
"""A sigmoid classifier starts by giving each class 1%."""


def mlp(*widths: int) -> nn.Sequential:
    layers = [
        part for a, b in pairwise(widths) for part in (nn.Linear(a, b), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*layers[:-1])


class FeedForward(nn.Module):
    """A residual two-layer MLP, normalised afterwards."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = mlp(width, hidden, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        # As one matrix: autograd copies a view that is changed in place.
        change = self.layers(tokens.flatten(0, -2)).view_as(tokens)
        result: Tensor = self.norm(tokens + change)
        return result


class ClassRows(nn.Linear):
    """Row 0 for no-object, then one row a class. A classifier's are also SimCIS's prototypes."""

    @classmethod
    def zeros(cls, width: int, class_count: int) -> "ClassRows":
        rows = cls(width, 1 + class_count)
        for parameter in rows.parameters():
            nn.init.zeros_(parameter)
        return rows

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())

    @torch.no_grad()
    def grow(self, count: int) -> None:
        """New classes start as the mean class: weakly drawn to objects, and to nothing else."""
        self.weight, self.bias = (
            nn.Parameter(torch.cat([rows, *[rows[1:].mean(dim=0, keepdim=True)] * count]))
            for rows in (self.weight, self.bias)
        )
        self.out_features += count


def sine_encoding(coordinates: Tensor, width: int) -> Tensor:
    """(..., C) coordinates in [0, 1] -> (..., C * width) interleaved sines and cosines."""
    periods = SINE_BASE ** (torch.arange(0, width, 2, device=coordinates.device) / width)
    angles = coordinates.float()[..., None] * (2 * math.pi) / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)


def grid_encoding(size: tuple[int, int], width: int, device: torch.device) -> Tensor:
    """(h * w, width): the encoding of each cell's (y, x)."""
    return (_encoded_grid.__wrapped__ if torch.compiler.is_compiling() else _encoded_grid)(
        size, width, device
    )


@lru_cache(maxsize=16)
def _encoded_grid(size: tuple[int, int], width: int, device: torch.device) -> Tensor:
    axes = [torch.arange(1, side + 1, device=device) / side for side in size]
    return sine_encoding(torch.cartesian_prod(*axes), width // 2)


def cell_centres(size: tuple[int, int], device: torch.device) -> Tensor:
    """(h * w, 2): each cell's (x, y) in [0, 1]."""
    axes = [(torch.arange(side, device=device) + 0.5) / side for side in size]
    return torch.cartesian_prod(*axes).flip(-1)


def size_of(maps: Tensor) -> tuple[int, int]:
    return maps.shape[-2], maps.shape[-1]


def to_tokens(maps: Tensor) -> Tensor:
    """(B, C, h, w) -> (B, h * w, C), which is free for channels-last maps."""
    return maps.flatten(2).transpose(1, 2)


def to_maps(tokens: Tensor, size: tuple[int, int]) -> Tensor:
    return torch.unflatten(tokens, 1, size).permute(0, 3, 1, 2)


def init_matrices(module: nn.Module) -> None:
    for parameter in module.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
