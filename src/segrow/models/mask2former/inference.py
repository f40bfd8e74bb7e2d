"""From one image's queries to segments that do not overlap."""

import torch
from torch import Tensor

from segrow.data.sample import UNLABELLED
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.settings import Form, Overlaps
from segrow.models.network import Segments
from segrow.models.pixel_head import resize

RANKING_TEMPERATURE = 0.06
LEAST_SHARE_WON = 0.8
LEAST_SHARE_FREE = 0.6


def class_probabilities(output: QueryOutput, image: int) -> Tensor:
    """(N, 1 + classes) from the last layer. Selected queries have no no-object, so row 0 is 0."""
    logits = output.logits[-1, image]
    if output.form != "selected":
        return probabilities_of(logits, output.form)
    return torch.cat([torch.zeros_like(logits[:, :1]), logits[:, 1:].sigmoid()], dim=1)


def probabilities_of(logits: Tensor, form: Form) -> Tensor:
    return logits.softmax(dim=-1) if form in ("learned", "exclusive") else logits.sigmoid()


def mask_logits(output: QueryOutput, image: int, queries: Tensor | slice = slice(None)) -> Tensor:
    """(n, h, w) from the last layer."""
    features = output.inputs.mask_features[image]
    if output.form == "exclusive":
        shares = (output.embeddings[-1, image] @ features.flatten(1)).float().softmax(dim=0)
        logits = shares[queries].logit(eps=1e-6)
    else:
        logits = output.embeddings[-1, image, queries] @ features.flatten(1)
    return torch.unflatten(logits, 1, features.shape[1:]).float()


def find_segments(
    output: QueryOutput,
    image: int,
    size: tuple[int, int],
    threshold: float,
    *,
    ignored: Tensor,
    taken: Tensor | None = None,
    overlaps: Overlaps = "lead",
    least_share: float = LEAST_SHARE_WON,
) -> Segments:
    """Share the pixels among the queries above `threshold`, and drop those that get too few.

    `ignored` (H, W) marks pixels that do not count and, for pseudo-labels, `taken` those that
    count as lost.
    """
    probabilities = class_probabilities(output, image)
    scores, rows = probabilities.max(dim=1)
    ranks, rows = scores, rows * (scores > threshold)
    if output.spare_rows:
        rows = rows * (rows < probabilities.shape[1] - output.spare_rows)
    if overlaps == "lead" and output.form == "selected":
        ranks = (probabilities[:, 1:] / RANKING_TEMPERATURE).softmax(dim=1).amax(dim=1)
    # Picking out the sure queries would make a GPU wait in the middle of a training step.
    picks = (taken is None or rows.is_cpu) and not torch.compiler.is_exporting()
    kept = rows.nonzero()[:, 0] if picks else torch.arange(len(rows), device=rows.device)
    rows, ranks = rows[kept], ranks[kept]
    logits = mask_logits(output, image, kept).masked_fill(rows[:, None, None] == 0, -1e4)
    logits = logits[None].contiguous(memory_format=torch.channels_last)
    logits = resize(logits, size)[0] if len(kept) else logits.new_empty(0, *size)
    if overlaps == "order" or not len(ranks):
        ids, accepted = _take_in_order((logits > 0) & ~ignored, ranks)
    else:
        ids, accepted = _vote(logits.permute(1, 2, 0), ranks, ignored, taken, least_share)
    return Segments(ids, rows * accepted, scores[kept])


def _vote(
    logits: Tensor, ranks: Tensor, ignored: Tensor, taken: Tensor | None, least_share: float
) -> tuple[Tensor, Tensor]:
    """Mask2Former's rule, on (H, W, n): a query must win `least_share` of its mask."""
    covered = torch.ge(logits, 0, out=torch.empty_like(logits))
    winner = logits.sigmoid_().mul_(ranks).max(dim=-1).indices
    region = covered.gather(-1, winner[..., None])[..., 0].bool() & ~ignored
    if taken is not None:
        region &= ~taken

    def count_wins(among: Tensor) -> Tensor:
        return winner.new_zeros(len(ranks)).scatter_add_(
            0, winner.flatten(), among.flatten().long()
        )

    with torch.autocast(logits.device.type, enabled=False):
        inside, claimed = count_wins(region), (~ignored).flatten().float() @ covered.flatten(0, 1)
    if taken is None:  # Mask2Former's own test also counts pixels won outside the mask.
        accepted = (inside > 0) & (count_wins(~ignored) >= least_share * claimed)
    else:
        accepted = inside > least_share * claimed
    return torch.where(region & accepted[winner], winner, UNLABELLED), accepted


def _take_in_order(masks: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """Of masks (n, H, W), the best goes first. A duplicate is dropped without harming its twin."""
    ids = torch.full(masks.shape[1:], UNLABELLED, dtype=torch.long, device=masks.device)
    accepted = torch.zeros_like(ranks, dtype=torch.bool)
    for index in ranks.argsort(descending=True)[:, None]:
        mask = masks.index_select(0, index)[0]
        free = mask & (ids == UNLABELLED)
        fits = free.count_nonzero() > LEAST_SHARE_FREE * mask.count_nonzero()
        ids, accepted = ids.where(~(free & fits), index), accepted.scatter(0, index, fits[None])
    return ids, accepted
