"""The supervised losses of matched queries, each summed over the decoder's outputs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import IGNORE
from segrow.models.mask2former.class_losses import CLASS_LOSSES, ClassLoss
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.geometry import (
    Sampling,
    generalised_iou,
    ids_at,
    masks_at,
    values_at,
)
from segrow.models.mask2former.layers import to_tokens
from segrow.models.mask2former.matcher import (
    BOX_WEIGHT,
    DICE_WEIGHT,
    GIOU_WEIGHT,
    MASK_WEIGHT,
    Matching,
)

OVERSAMPLING, UNCERTAIN_SHARE = 3, 0.75


class Compared(NamedTuple):
    """Matched masks and their targets at some places. Each part is (pairs, P)."""

    logits: Tensor
    targets: Tensor
    under: Tensor
    """The label's id at each place."""


def supervised_losses(
    output: QueryOutput,
    ids: Tensor,
    matching: Matching,
    sampling: Sampling,
    class_loss: ClassLoss | None = None,
) -> dict[str, Tensor]:
    """The weighted losses. IGNORE pixels do not count, and UNLABELLED ones are in no mask."""
    pairs, count = (matching.layer, matching.image, matching.query), matching.segment_count
    rows = torch.zeros_like(output.logits[..., 0], dtype=torch.long).index_put(pairs, matching.row)
    exclusive = output.form == "exclusive"
    compare = _compared_exclusively if exclusive else _compared
    logits, targets, under = compare(output, ids, matching, sampling)
    valid = (under != IGNORE).float()
    if exclusive:
        entropy, masks = -targets * logits, logits.exp() * valid
    else:
        entropy = functional.binary_cross_entropy_with_logits(
            logits, targets, valid, reduction="none"
        )
        masks = logits.sigmoid() * valid
    dice = 1 - (2 * (masks * targets).sum(dim=1) + 1) / (masks.sum(dim=1) + targets.sum(dim=1) + 1)
    losses = {
        "mask": MASK_WEIGHT * (entropy.sum(dim=1) / valid.sum(dim=1).clamp(min=1)).sum() / count,
        "dice": DICE_WEIGHT * dice.sum() / count,
    }
    classes = matching.class_weight * (class_loss or CLASS_LOSSES[output.form])(output.logits, rows)
    if output.boxes is None:
        return losses | {"class": classes}
    boxes = output.boxes[pairs]
    return losses | {
        "class": classes / count,
        "box": BOX_WEIGHT * (boxes - matching.box).abs().sum() / count,
        "giou": GIOU_WEIGHT * (1 - generalised_iou(boxes, matching.box)).sum() / count,
    }


def _compared(output: QueryOutput, ids: Tensor, matching: Matching, sampling: Sampling) -> Compared:
    """The logits of the matched masks alone."""
    features = output.inputs.mask_features
    embeddings = output.embeddings[matching.layer, matching.image, matching.query]
    by_image = zip(embeddings.split(matching.pairs_by_image), to_tokens(features), strict=True)
    if ids.shape[1:] == features.shape[2:]:  # Labels on the masks' own grid need no sampling.
        logits = torch.cat([own @ cells.T for own, cells in by_image]).float()
        under = ids.flatten(1)[matching.image]
        return Compared(logits, (under == matching.segment[:, None]).float(), under)
    masks = ((cells @ own.T).T.unflatten(1, features.shape[2:]) for own, cells in by_image)
    images = zip(masks, ids, matching.segment.split(matching.pairs_by_image), strict=True)
    parts = [_sample(*image, sampling) for image in images]
    return Compared(*map(torch.cat, zip(*parts, strict=True)))


def _compared_exclusively(
    output: QueryOutput, ids: Tensor, matching: Matching, sampling: Sampling
) -> Compared:
    """The log of each matched mask's share among all queries, at points drawn uniformly."""
    count, _, bilinear = sampling
    points = sampling.points(len(ids), count, device=ids.device)
    features = values_at(output.inputs.mask_features, points, fade=bilinear)
    shares = (output.embeddings @ features).float().log_softmax(dim=2)
    matched = shares[matching.layer, matching.image, matching.query]
    images = zip(
        ids[:, None], points[:, None], matching.segment.split(matching.pairs_by_image), strict=True
    )
    targets = [masks_at(own, at, wanted[None], bilinear=bilinear)[0] for own, at, wanted in images]
    return Compared(matched, torch.cat(targets), ids_at(ids, points)[matching.image])


def _sample(maps: Tensor, ids: Tensor, segments: Tensor, sampling: Sampling) -> Compared:
    """Points for each of an image's masks (n, h, w): mostly where its logit is nearest 0.

    They all choose from one draw, which leaves each one's expected loss as it is.
    """
    count, _, bilinear = sampling
    uncertain, tried = int(UNCERTAIN_SHARE * count), OVERSAMPLING * count
    points = sampling.points(1, tried + count - uncertain, device=maps.device)
    logits = values_at(maps[None], points, fade=bilinear)[0].contiguous()
    chosen = logits.detach()[:, :tried].abs().topk(uncertain, largest=False, sorted=False).indices
    anywhere = torch.arange(tried, points.shape[1], device=maps.device).expand(len(maps), -1)
    chosen = torch.cat([chosen, anywhere], dim=1)
    under = ids_at(ids[None], points).take(chosen)
    if bilinear:
        targets = masks_at(ids[None], points, segments[None], bilinear=True)[0].gather(1, chosen)
    else:
        targets = (under == segments[:, None]).float()
    return Compared(logits.gather(1, chosen), targets, under)
