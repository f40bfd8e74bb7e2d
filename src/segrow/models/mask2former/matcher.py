"""Hungarian matching of queries to segments, for all outputs of the decoder at once."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from segrow.data.sample import IGNORE
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.geometry import (
    Sampling,
    boxes_of,
    generalised_iou,
    ids_at,
    masks_at,
    values_at,
)
from segrow.models.mask2former.inference import probabilities_of
from segrow.models.transfer import send

MASK_WEIGHT, DICE_WEIGHT, BOX_WEIGHT, GIOU_WEIGHT = 5, 5, 5, 2
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


class Matching(NamedTuple):
    """Matched pairs, in order of image. The tensors have one entry a pair."""

    image: Tensor
    layer: Tensor
    query: Tensor
    segment: Tensor
    row: Tensor
    box: Tensor
    pairs_by_image: list[int]
    segment_count: float
    """The number of segments in the batch, and at least 1, by which losses are divided."""
    class_weight: float
    on_host: np.ndarray
    """(pairs, 5): the first five tensors again, to read without waiting for a GPU."""


def focal_costs(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The sigmoid focal loss of each logit, were its target 1 and were it 0."""
    p = logits.sigmoid()
    return (
        FOCAL_ALPHA * (1 - p) ** FOCAL_GAMMA * functional.softplus(-logits),
        (1 - FOCAL_ALPHA) * p**FOCAL_GAMMA * functional.softplus(logits),
    )


@torch.no_grad()
def match(
    output: QueryOutput, ids: Tensor, rows: Tensor, class_weight: float, sampling: Sampling
) -> Matching:
    """Pair queries with segments. `ids` (B, H, W) index `rows` (B, S), where 0 is no segment."""
    boxes = boxes_of(ids, rows.shape[1])
    columns = rows[None, :, None].expand(*output.logits.shape[:3], -1)
    if output.boxes is None:
        likelihoods = probabilities_of(output.logits, output.form).gather(-1, columns)
        costs = -class_weight * likelihoods
    else:
        positive, negative = focal_costs(output.logits.gather(-1, columns))
        ours, theirs = output.boxes[..., None, :], boxes[:, None]
        costs = class_weight * (positive - negative)
        costs += BOX_WEIGHT * (ours - theirs).abs().sum(dim=-1)
        costs -= GIOU_WEIGHT * generalised_iou(ours, theirs)
    entropy, dice = _mask_costs(output, ids, rows.shape[1], sampling)
    if output.form == "exclusive":  # CoMFormer asks for the harmonic mean of class and overlap.
        costs = -2 * likelihoods * (1 - dice) / (likelihoods + 1 - dice)
    else:
        costs += MASK_WEIGHT * entropy + DICE_WEIGHT * dice

    # A diverged network must reach the check of the loss, not fail in the solver.
    on_host, classes = _to_host(costs.nan_to_num(0, 0, 0), rows)
    pairs = [
        (image, layer, query, segments[column], classes[image, segments[column]])
        for image, segments in enumerate(map(np.flatnonzero, classes))
        for layer, table in enumerate(on_host[:, image])
        for query, column in zip(*linear_sum_assignment(table[:, segments]), strict=True)
    ]
    found = np.array(pairs, np.int64).reshape(-1, 5)
    image, layer, query, segment, row = send(found, ids.device).unbind(dim=1)
    by_image = np.bincount(found[:, 0], minlength=len(ids)).tolist()
    count, box = max(1, int(np.count_nonzero(classes))), boxes[image, segment]
    return Matching(image, layer, query, segment, row, box, by_image, count, class_weight, found)


def _mask_costs(output: QueryOutput, ids: Tensor, count: int, sampling: Sampling) -> Tensor:
    """(2, L, B, N, S): cross-entropy and dice. Sampling commutes with the product of a mask."""
    point_count, _, bilinear = sampling
    points = sampling.points(len(ids), point_count, device=ids.device)
    features = values_at(output.inputs.mask_features, points, fade=bilinear)
    features = features.to(output.embeddings.dtype)
    wanted = masks_at(ids, points, torch.arange(count, device=ids.device)[None], bilinear=bilinear)
    # One column a segment, and a last one for all valid points: every sum is then a product.
    targets = torch.cat([wanted.mT, ids_at(ids, points)[..., None] != IGNORE], dim=-1)
    sizes = targets.sum(dim=1, keepdim=True)
    areas, total = sizes[..., :-1], sizes[..., -1:].clamp(min=1)
    costs = []
    for embeddings in output.embeddings:
        logits = (embeddings @ features).float()
        with torch.autocast(ids.device.type, enabled=False):
            entropy = functional.softplus(logits) @ targets[..., -1:] - logits @ targets[..., :-1]
            masks = logits.softmax(dim=1) if output.form == "exclusive" else logits.sigmoid_()
            shared = masks @ targets
            dice = 1 - (2 * shared[..., :-1] + 1) / (shared[..., -1:] + areas + 1)
            costs.append(torch.stack([entropy / total, dice]))
    return torch.stack(costs, dim=1)


def _to_host(*tensors: Tensor) -> list[np.ndarray]:
    """The one place in a training step where a GPU is waited for."""
    return [tensor.cpu().numpy() for tensor in tensors]
