"""The supervised losses of matched queries, each summed over the decoder's outputs."""

import torch
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import IGNORE
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.geometry import generalised_iou, ids_at, values_at
from segrow.models.mask2former.matcher import (
    BOX_WEIGHT,
    DICE_WEIGHT,
    GIOU_WEIGHT,
    MASK_WEIGHT,
    Matching,
    focal_costs,
)

NO_OBJECT_WEIGHT = 0.1
OVERSAMPLING, UNCERTAIN_SHARE = 3, 0.75


def supervised_losses(
    output: QueryOutput,
    ids: Tensor,
    matching: Matching,
    point_count: int,
    generator: torch.Generator,
) -> dict[str, Tensor]:
    """Weighted terms. IGNORE pixels count for nothing, and UNLABELLED ones are in no mask."""
    pairs, count = (matching.layer, matching.image, matching.query), matching.segment_count
    rows = torch.zeros_like(output.logits[..., 0], dtype=torch.long).index_put(pairs, matching.row)
    logits, under = _compared(output, ids, matching, point_count, generator)
    valid, targets = (under != IGNORE).float(), (under == matching.segment[:, None]).float()
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, valid, reduction="none")
    masks = logits.sigmoid() * valid
    dice = 1 - (2 * (masks * targets).sum(dim=1) + 1) / (masks.sum(dim=1) + targets.sum(dim=1) + 1)
    losses = {
        "mask": MASK_WEIGHT * (entropy.sum(dim=1) / valid.sum(dim=1).clamp(min=1)).sum() / count,
        "dice": DICE_WEIGHT * dice.sum() / count,
    }
    if output.boxes is None:
        return losses | {"class": matching.class_weight * _softmax_loss(output.logits, rows)}
    boxes = output.boxes[pairs]
    return losses | {
        "class": matching.class_weight * focal_loss(output.logits, rows) / count,
        "box": BOX_WEIGHT * (boxes - matching.box).abs().sum() / count,
        "giou": GIOU_WEIGHT * (1 - generalised_iou(boxes, matching.box)).sum() / count,
    }


def focal_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Summed over logits (..., 1 + classes). Where `rows` (...) is 0, every class is a negative."""
    wanted = rows[..., None] == torch.arange(1, logits.shape[-1], device=rows.device)
    return torch.where(wanted, *focal_costs(logits[..., 1:])).sum()


def _softmax_loss(logits: Tensor, rows: Tensor) -> Tensor:
    costs = -logits.log_softmax(dim=-1).gather(-1, rows[..., None])[..., 0]
    weights = torch.where(rows == 0, NO_OBJECT_WEIGHT, 1)
    return ((costs * weights).sum(dim=(1, 2)) / weights.sum(dim=(1, 2))).sum()


def _compared(
    output: QueryOutput, ids: Tensor, matching: Matching, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The logits (pairs, P) of the matched masks alone, and the ids at the same places."""
    features = output.scene.mask_features
    embeddings = output.embeddings[matching.layer, matching.image, matching.query]
    by_image = zip(embeddings.split(matching.pairs_by_image), features.flatten(2), strict=True)
    logits = torch.cat([own @ maps for own, maps in by_image]).float()
    if ids.shape[1:] == features.shape[2:]:  # Labels on the masks' own grid need no sampling.
        return logits, ids.flatten(1)[matching.image]
    maps = logits.unflatten(1, (1, *features.shape[2:]))
    points = _uncertain_points(maps.detach(), count, generator)
    return values_at(maps, points)[:, 0], ids_at(ids, matching.image, points)


def _uncertain_points(maps: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """(n, count, 2): mostly where the logits (n, 1, h, w) are nearest 0, the rest anywhere."""
    uncertain, tried = int(UNCERTAIN_SHARE * count), OVERSAMPLING * count
    drawn = torch.rand(
        len(maps), tried + count - uncertain, 2, generator=generator, device=maps.device
    )
    sureness = values_at(maps, drawn[:, :tried])[:, 0].abs()
    chosen = sureness.topk(uncertain, largest=False, sorted=False).indices
    return torch.cat([drawn.take_along_dim(chosen[..., None], dim=1), drawn[:, tried:]], dim=1)
