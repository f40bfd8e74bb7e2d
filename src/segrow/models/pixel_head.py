"""The classifier of per-pixel networks, and the way from its logits to a label map."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_UPSAMPLED_LOGITS = 2**26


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


def best_of(parts: Iterable[Tensor], size: tuple[int, int]) -> Tensor:
    """Resize logits to `size` and take the arg-max. The rows come in `parts` (K, h, w)."""
    rows_at_once = max(1, MOST_UPSAMPLED_LOGITS // math.prod(size))
    pieces = (piece for part in parts for piece in part.split(rows_at_once))
    first = next(pieces)
    (top, best), done = _top(first, size), len(first)
    for piece in pieces:
        value, row = _top(piece, size)
        top, best = torch.maximum(top, value), torch.where(value > top, row + done, best)
        done += len(piece)
    return best


def _top(logits: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    maps = logits.permute(1, 2, 0).contiguous()[None].permute(0, 3, 1, 2)
    upsampled = maps if maps.shape[2:] == size else resize(maps, size)
    return upsampled[0].permute(1, 2, 0).max(dim=-1)
