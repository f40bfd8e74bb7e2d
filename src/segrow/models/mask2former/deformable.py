"""The multi-scale deformable pixel decoder (Zhu et al., 2021)."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.kernels import Sizes, sample_levels
from segrow.models.mask2former.layers import (
    FeedForward,
    cell_centres,
    grid_encoding,
    init_matrices,
    size_of,
    to_maps,
    to_tokens,
)
from segrow.models.mask2former.settings import NORM_GROUPS, Mask2FormerSettings
from segrow.models.pixel_head import resize

LEVELS, POINTS = 3, 4


def _softmax(logits: Tensor) -> Tensor:
    """Padded to a whole vector, it is seven times as fast on a CPU."""
    count = logits.shape[-1]
    return functional.pad(logits, (0, -count % 16), value=-math.inf).softmax(dim=-1)[..., :count]


class DeformableLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.weights = nn.Linear(width, heads * LEVELS * POINTS)
        self.values = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, hidden)
        init_matrices(self)
        for parameter in (self.offsets.weight, *self.weights.parameters()):
            nn.init.zeros_(parameter)
        # Each head starts by looking along its own direction, 1 to 4 cells away.
        angles = torch.arange(heads) * 2 * math.pi / heads
        rays = functional.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf)
        steps = torch.arange(1, POINTS + 1).repeat(LEVELS)
        self.offsets.bias = nn.Parameter((rays[:, None] * steps[:, None]).flatten())

    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, sizes: Sizes) -> Tensor:
        queries = tokens + positions
        # Places stay in fp32: bf16 cannot tell neighbouring cells apart.
        offsets = self.offsets(queries).float().unflatten(-1, (self.heads, -1))
        places = (offsets + centres).unflatten(-1, (LEVELS, POINTS, 2))
        weights = _softmax(self.weights(queries).float().unflatten(-1, (self.heads, -1)))
        values = self.values(tokens).unflatten(-1, (self.heads, -1))
        attended = sample_levels(values, sizes, places, weights.unflatten(-1, (LEVELS, POINTS)))
        result: Tensor = self.feed_forward(self.norm(tokens + self.output(attended)))
        return result


class DeformablePixelDecoder(nn.Module):
    """Backbone maps at strides 4 to 32 -> levels at strides 32, 16 and 8, and mask features."""

    def __init__(self, channels: Sequence[int], settings: Mask2FormerSettings) -> None:
        super().__init__()
        width = settings.width

        def normed(inputs: int, kernel: int, *, bias: bool) -> nn.Sequential:
            convolution = nn.Conv2d(inputs, width, kernel, padding=kernel // 2, bias=bias)
            return nn.Sequential(convolution, nn.GroupNorm(NORM_GROUPS, width))

        self.projections = nn.ModuleList(normed(c, 1, bias=True) for c in channels[:0:-1])
        self.lateral = normed(channels[0], 1, bias=False)
        self.smooth = normed(width, 3, bias=False)
        self.mask_projection = nn.Conv2d(width, settings.mask_width, 1)
        init_matrices(self)
        self.level_embedding = nn.Parameter(torch.randn(LEVELS, width))
        self.layers = nn.ModuleList(
            DeformableLayer(width, settings.heads, settings.encoder_feedforward)
            for _ in range(settings.encoder_layers)
        )

    def forward(
        self, features: Sequence[Tensor], run_layer: Callable[..., Tensor]
    ) -> tuple[list[Tensor], Tensor]:
        finest, *coarser = features
        maps = [project(m) for project, m in zip(self.projections, coarser[::-1], strict=True)]
        sizes, width, device = [size_of(level) for level in maps], maps[0].shape[1], finest.device
        tokens = torch.cat([to_tokens(level) for level in maps], dim=1)
        shares = torch.cat([cell_centres(size, device) for size in sizes])
        # Each token's centre in each level's cells, laid out as one head's offsets are.
        scaled = [shares[:, axis] * size[1 - axis] - 0.5 for size in sizes for axis in (0, 1)]
        centres = torch.stack(scaled, dim=1).view(-1, LEVELS, 1, 2).repeat(1, 1, POINTS, 1)
        centres = centres.flatten(1)[:, None]
        positions = torch.cat(
            [grid_encoding(s, width, device) + self.level_embedding[i] for i, s in enumerate(sizes)]
        ).to(tokens.dtype)
        for layer in self.layers:
            tokens = run_layer(layer, tokens, positions, centres, sizes)
        levels = list(map(to_maps, tokens.split([h * w for h, w in sizes], dim=1), sizes))
        joined = self.lateral(finest) + resize(levels[-1], size_of(finest))
        return levels, self.mask_projection(self.smooth(joined).relu_())
