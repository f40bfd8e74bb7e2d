"""Boxes and point samples. Boxes are (centre x, centre y, width, height) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import IGNORE


def boxes_of(ids: Tensor, count: int) -> Tensor:
    """The tight box (B, count, 4) of each segment in ids (B, H, W). An absent one's is zero."""
    ends = []
    for lines in (ids.transpose(1, 2), ids):
        batch, length, _ = lines.shape
        crossed = torch.zeros(batch, length, count - IGNORE, dtype=torch.uint8, device=ids.device)
        crossed = crossed.scatter_(2, lines - IGNORE, 1)[..., -IGNORE:]
        span = torch.stack([crossed.argmax(dim=1), length - crossed.flip(1).argmax(dim=1)])
        ends.append(span * crossed.amax(dim=1) / length)
    low, high = torch.stack(ends, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Of boxes (..., 4) that broadcast against each other."""
    low, other_low = (box[..., :2] - box[..., 2:] / 2 for box in (first, second))
    high, other_high = (box[..., :2] + box[..., 2:] / 2 for box in (first, second))
    shared = _area((high.minimum(other_high) - low.maximum(other_low)).clamp(min=0))
    union = (_area(first[..., 2:]) + _area(second[..., 2:]) - shared).clamp(min=1e-9)
    hull = _area(high.maximum(other_high) - low.minimum(other_low)).clamp(min=1e-9)
    return shared / union - (hull - union) / hull


def values_at(maps: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples (B, C, P) of maps (B, C, h, w) at points (B, P, 2), as (x, y) in [0, 1)."""
    grid = 2 * points[:, None] - 1
    return functional.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)[
        :, :, 0
    ]


def ids_at(ids: Tensor, images: Tensor, points: Tensor) -> Tensor:
    """The ids (n, P) under points (n, P, 2), each row in the map of one of `images` (n,)."""
    _, height, width = ids.shape
    x, y = (points[..., 0] * width).long(), (points[..., 1] * height).long()
    return ids[images[:, None], y.clamp(max=height - 1), x.clamp(max=width - 1)]


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
