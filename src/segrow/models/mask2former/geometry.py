"""Boxes and point samples. Boxes are (centre x, centre y, width, height) in [0, 1]."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from segrow.data.sample import IGNORE
from segrow.models.kernels import sample_levels
from segrow.models.mask2former.layers import size_of, to_tokens


class Sampling(NamedTuple):
    """How masks are compared: at random points, where labels may be read bilinearly."""

    point_count: int
    generator: torch.Generator
    bilinear: bool = False

    def points(self, *shape: int, device: torch.device) -> Tensor:
        """Uniform points (*shape, 2), as (x, y) in [0, 1)."""
        return torch.rand(*shape, 2, generator=self.generator, device=device)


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
    """The generalised IoU of boxes (..., 4) that broadcast against each other."""
    low, other_low = (box[..., :2] - box[..., 2:] / 2 for box in (first, second))
    high, other_high = (box[..., :2] + box[..., 2:] / 2 for box in (first, second))
    shared = _area((high.minimum(other_high) - low.maximum(other_low)).clamp(min=0))
    union = (_area(first[..., 2:]) + _area(second[..., 2:]) - shared).clamp(min=1e-9)
    hull = _area(high.maximum(other_high) - low.minimum(other_low)).clamp(min=1e-9)
    return shared / union - (hull - union) / hull


def values_at(maps: Tensor, points: Tensor, *, fade: bool = False) -> Tensor:
    """Bilinear samples (B, C, P) of maps (B, C, h, w) at points (B, P, 2), as (x, y) in [0, 1).

    Beyond the outermost cells' centres the values stay as they are, or `fade` towards zero.
    """
    size = size_of(maps)
    axes = [points[..., i] * size[1 - i] - 0.5 for i in (0, 1)]
    if not fade:
        axes = [axis.clamp(0, size[1 - i] - 1) for i, axis in enumerate(axes)]
    places = torch.stack(axes, dim=-1)[:, :, None, None, None]
    weights = torch.ones_like(places[..., 0])
    return sample_levels(to_tokens(maps)[:, :, None], [size], places, weights).mT


def ids_at(ids: Tensor, points: Tensor) -> Tensor:
    """The ids (B, P) of maps (B, H, W) under points (B, P, 2)."""
    _, height, width = ids.shape
    x, y = (points[..., 0] * width).long(), (points[..., 1] * height).long()
    return ids.flatten(1).gather(1, y.clamp(max=height - 1) * width + x.clamp(max=width - 1))


def masks_at(ids: Tensor, points: Tensor, segments: Tensor, *, bilinear: bool) -> Tensor:
    """The masks (B, S, P) of `segments` (B or 1, S) in ids (B, H, W), at points (B, P, 2).

    They are read at the nearest pixel, or else bilinearly and fading to zero beyond the border.
    """
    if not bilinear:
        return (ids_at(ids, points)[:, None] == segments[..., None]).float()
    _, height, width = ids.shape
    places = torch.stack([points[..., 0] * width, points[..., 1] * height]) - 0.5
    low, flat, masks = places.floor(), ids.flatten(1), points.new_zeros(())
    for x, y in product((low[0], low[0] + 1), (low[1], low[1] + 1)):
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        weights = (1 - (places[0] - x).abs()) * (1 - (places[1] - y).abs()) * inside
        under = flat.gather(1, (y.long() * width + x.long()) * inside)
        masks = masks + (under[:, None] == segments[..., None]) * weights[:, None]
    return masks


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
