"""Stored features as examples for a fit, and which of them may be of the class being fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from segrow.methods.graft.examples import Examples
from segrow.methods.graft.memory import FeatureMemory
from segrow.models.dino.head import PatchHead
from segrow.models.segmenter import Segmenter

BORROWED = 2
"""Pixels of the new photos for each stored feature."""
HOST_SHARE = 0.1
"""An old class is fully suspect once the old model gives it this share of the new class."""
FREE_SHARES = (0.2, 0.5)
"""The unlabelled shares of an old class in the new photos between which suspicion rises."""


def replayed(
    model: Segmenter,
    head: PatchHead,
    fitted: Sequence[int],
    memory: FeatureMemory,
    photos: Examples,
) -> Examples | None:
    """The stored features but for the held-out ones. Each class's weights sum to 1.

    No pixels are stored, so a feature borrows some that have its class in `photos`, by their label
    or by the old model, if there are any. A lookalike thus gets the new class's own colours.
    """
    if not len(kept := (~memory.held_out).nonzero()[:, 0]):
        return None
    rows, rng = memory.rows[kept].long(), np.random.default_rng(0)
    labels, rivals = (part.flatten().cpu() for part in (photos.rows, photos.rivals))
    borrowed = torch.from_numpy(rng.integers(len(labels), size=(len(rows), BORROWED)))
    for row in rows.unique().tolist():
        if len(alike := (labels == row if row in fitted else rivals == row).nonzero()[:, 0]):
            borrowed[rows == row] = alike[borrowed[rows == row] % len(alike)]
    features, weights = memory.features(kept), 1 / (BORROWED * rows.bincount()[rows])
    features, weights, rows = (part.to(model.device) for part in (features, weights, rows))
    rows, detail = rows[:, None].expand(-1, BORROWED), photos.detail.flatten(0, 1)[borrowed]
    stored = Examples.of(model, fitted, features, detail, rows, weights)
    # A borrowed pixel may mislead the old model, where the feature's own would not have.
    own = rows[..., None] == rows.new_tensor(head.trained_rows)
    is_misled = own.any(dim=2) & ((stored.gates * own).sum(dim=2) < 0.5)
    return replace(stored, gates=torch.where(is_misled[..., None], own, stored.gates))


def hosts(head: PatchHead, fitted: Sequence[int], photos: Examples) -> Tensor:
    """(G, rows), from 0 to 1: whether a fitted class may have been stored under a row.

    Background may hide anything. Another class does if the old model sees the new one as that, and
    it also stands unlabelled in the new photos, as a wall does around its windows. A lookalike,
    such as a cow for a sheep, is taken for the new class but is not there itself.
    """
    # On the CPU, since a GPU's sums by index end in other bits each time.
    rivals = photos.rivals.flatten().cpu()
    pixels = (photos.labelled_as([0, *fitted]) * photos.weights[:, None]).cpu()
    areas = torch.stack([rivals.bincount(own.flatten(), head.row_count) for own in pixels])
    (free, taken), (low, high) = (areas[:1], areas[1:]), FREE_SHARES
    is_called = taken / taken.sum(dim=1, keepdim=True).clamp(min=1e-9) / HOST_SHARE
    is_around = (free / (free + taken).clamp(min=1e-9) - low) / (high - low)
    found = is_called.clamp(max=1) * is_around.clamp(0, 1)
    found[:, 0] = 1
    # A trained class was labelled in the old photos, so no other holds it.
    found[[row in head.trained_rows for row in fitted]] = 0
    return found.to(photos.weights)
