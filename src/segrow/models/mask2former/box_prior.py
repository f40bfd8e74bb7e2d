"""A paraboloid over a query's box, as extra terms of the product that makes its mask."""

import torch
from torch import Tensor

from segrow.models.mask2former.layers import cell_centres, size_of, to_maps

MARGIN = 0.1
"""Added to a box's sides. It keeps the terms small enough to cancel well in bf16."""


def coordinates(features: Tensor) -> Tensor:
    """x^2, y^2, x, y, 1 and 1 from the image's centre, as channels to go with (B, M, h, w)."""
    size = size_of(features)
    places = cell_centres(size, features.device) - 0.5
    terms = torch.cat([places**2, places, torch.ones_like(places)], dim=1).to(features.dtype)
    return to_maps(terms.expand(len(features), -1, -1), size)


def box_prior(boxes: Tensor) -> Tensor:
    """The weights (..., 6) of those terms: 1 at a box's centre, 0 on the ellipse inside it."""
    centres, curvature = boxes[..., :2] - 0.5, 4 / (boxes[..., 2:] + MARGIN) ** 2
    return torch.cat([-curvature, 2 * curvature * centres, 0.5 - curvature * centres**2], dim=-1)
