"""From one image's queries to segments that do not overlap."""

from typing import NamedTuple

import torch
from torch import Tensor

from segrow.data.sample import UNLABELLED
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.pixel_head import resize

RANKING_TEMPERATURE = 0.06
LEAST_SHARE_WON = 0.8


class Segments(NamedTuple):
    ids: Tensor
    """(H, W): each pixel's position in `rows`, or UNLABELLED."""
    rows: Tensor
    scores: Tensor


def class_probabilities(output: QueryOutput, image: int) -> Tensor:
    """(N, 1 + classes) from the last layer. Sigmoid classes have no no-object, so row 0 is 0."""
    logits = output.logits[-1, image]
    if output.boxes is None:
        return logits.softmax(dim=-1)
    return torch.cat([torch.zeros_like(logits[:, :1]), logits[:, 1:].sigmoid()], dim=1)


def mask_logits(output: QueryOutput, image: int, queries: Tensor | slice = slice(None)) -> Tensor:
    """(n, h, w) from the last layer."""
    features = output.scene.mask_features[image]
    logits = output.embeddings[-1, image, queries] @ features.flatten(1)
    return torch.unflatten(logits, 1, features.shape[1:]).float()


def find_segments(
    output: QueryOutput,
    image: int,
    size: tuple[int, int],
    threshold: float,
    *,
    taken: Tensor | None = None,
    ignored: Tensor | None = None,
    sharpen: bool = True,
) -> Segments:
    """Give each pixel to its strongest query, and drop queries that lose a fifth of their mask.

    For pseudo-labels, `taken` (H, W) marks pixels that count as lost, and `ignored` those that do
    not count at all. `sharpen` ranks sigmoid queries by how clearly one class leads.
    """
    probabilities = class_probabilities(output, image)
    scores, rows = probabilities.max(dim=1)
    (kept,) = ((scores > threshold) & (rows > 0)).nonzero(as_tuple=True)
    if not len(kept):
        return Segments(torch.full(size, UNLABELLED, device=rows.device), rows[kept], scores[kept])
    ranks = scores[kept]
    if sharpen and output.boxes is not None:
        ranks = (probabilities[kept, 1:] / RANKING_TEMPERATURE).softmax(dim=1).amax(dim=1)
    logits = mask_logits(output, image, kept)[None].contiguous(memory_format=torch.channels_last)
    masks = resize(logits, size)[0].permute(1, 2, 0).sigmoid()
    winner = (masks * ranks).max(dim=-1).indices
    covered = masks >= 0.5
    if ignored is not None:
        covered &= ~ignored[..., None]
    region = covered.gather(-1, winner[..., None])[..., 0]
    if taken is not None:
        region &= ~taken
    inside, claimed = winner[region].bincount(minlength=len(kept)), covered.sum(dim=(0, 1))
    if taken is None:  # Mask2Former's own test also counts pixels won outside the mask.
        won = (winner.flatten() if ignored is None else winner[~ignored]).bincount(
            minlength=len(kept)
        )
        accepted = (inside > 0) & (won >= LEAST_SHARE_WON * claimed)
    else:
        accepted = inside > LEAST_SHARE_WON * claimed
    ids = torch.where(region & accepted[winner], (accepted.cumsum(dim=0) - 1)[winner], UNLABELLED)
    return Segments(ids, rows[kept][accepted], scores[kept][accepted])
