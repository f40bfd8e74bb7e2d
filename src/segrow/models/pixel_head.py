"""The classifier of per-pixel networks, and operations on their maps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class GrowingClassifier(nn.Conv2d):
    """A 1x1 classifier with row 0 for "unlabelled" and one row a class."""

    bias: nn.Parameter

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__(channels, 1 + class_count, 1)

    def forward(self, input: Tensor) -> Tensor:
        # bf16 logits have so few digits that classes would tie along every edge.
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())

    @torch.no_grad()
    def grow(self, count: int) -> None:
        """Split the probability of "unlabelled" evenly with `count` new classes, as MiB does.

        The probabilities of the old classes stay as they are.
        """
        bias = self.bias.clone()
        bias[0] -= math.log(count + 1)
        rows = [*range(self.out_channels), *[0] * count]
        self.weight, self.bias = nn.Parameter(self.weight[rows]), nn.Parameter(bias[rows])
        self.out_channels += count


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (B, C, h, w) bilinearly."""
    with torch.autocast(maps.device.type, enabled=False):
        return functional.interpolate(maps, tuple(size), mode="bilinear")


def join_channels(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate (B, C, h, w) maps, keeping the channels-last layout that convolutions want."""
    if len(maps) == 1:
        return maps[0]
    return torch.cat([part.permute(0, 2, 3, 1) for part in maps], dim=-1).permute(0, 3, 1, 2)
