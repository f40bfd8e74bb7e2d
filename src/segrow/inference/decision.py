"""From one tile's class scores to each pixel's class and probabilities."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.inference.card import Scores
from segrow.inference.sizing import Size

TINY = 1e-30


class Decision(NamedTuple):
    mask: NDArray[np.int16]
    """Each pixel's class, as one of the positions."""
    confidence: NDArray[np.float32]
    probabilities: dict[int, NDArray[np.float32]]
    """By position, those that were asked for."""


def decide(
    scores: NDArray[Any],
    size: Size,
    positions: Sequence[int],
    kind: Scores = "logits",
    thresholds: Mapping[int, float] | None = None,
    wanted: Collection[int] = (),
) -> Decision:
    """Resize scores (maps, h, w) bilinearly to `size`, one at a time so that memory stays small.

    Each map belongs to the class at its entry of `positions`. A class with a threshold gets the
    pixels where it reaches it, and all other pixels go to the best of the rest.
    """
    thresholds = thresholds or {}
    shared = {position for position in positions if positions.count(position) > 1}
    kept = {position: np.zeros(size, np.float32) for position in {*thresholds, *wanted, *shared}}
    top, mask = np.full(size, -np.inf, np.float32), np.zeros(size, np.int16)
    # No resized score is above the resized maximum, so the exponentials cannot overflow.
    ceiling, total = cv2.resize(scores.max(axis=0), size[::-1]), np.full(size, TINY, np.float32)

    def weight_of(fine: Any) -> Any:
        return np.exp(np.subtract(fine, ceiling, out=fine), out=fine) if kind == "logits" else fine

    for position, coarse in zip(positions, scores, strict=True):
        fine = cv2.resize(coarse, size[::-1])
        if position not in thresholds and (wins := fine > top).any():
            np.copyto(mask, position, where=wins)
            np.maximum(top, fine, out=top)
        total += (weight := weight_of(fine))
        if position in kept:
            kept[position] += weight
    confidence = (weight_of(top) + TINY) / total
    probabilities = {position: np.minimum(weight / total, 1) for position, weight in kept.items()}
    for position in shared:
        np.copyto(confidence, probabilities[position], where=mask == position)
    for position, least in thresholds.items():
        own = probabilities[position]
        wins = (own >= least) & ((own > confidence) | ~np.isin(mask, list(thresholds)))
        mask[wins], confidence[wins] = position, own[wins]
    return Decision(mask, np.minimum(confidence, 1, out=confidence), probabilities)
