"""The supervised losses."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from segrow.methods.base import IGNORED_ROW, Batch, Forward, Step, mask_sampling
from segrow.models.mask2former.class_losses import ClassLoss
from segrow.models.mask2former.criterion import supervised_losses
from segrow.models.network import PixelOutput
from segrow.models.pixel_head import resize
from segrow.models.transfer import send

RAREST_SHARE = 0.002

Objective = Callable[[Step, Batch, Forward], Tensor]


def cross_entropy(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """SAF Eq. 6, 13 and 14: each part's mean cross-entropy, times the part's weight."""
    return weighted_nll(log_probabilities(batch, forward.student), batch)


def unbiased_cross_entropy(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """MiB's loss, in which an unlabelled pixel may be any class that the step does not label."""
    log_p = log_probabilities(batch, forward.student)
    return weighted_nll(with_hidden_as_unlabelled(log_p, step, 1), batch)


def mask_classification(
    step: Step, batch: Batch, forward: Forward, class_loss: ClassLoss | None = None
) -> Tensor:
    """Mask2Former's class, mask and box losses, on the queries that match a segment."""
    output, matching = forward.student, forward.matching(batch)
    sampling = mask_sampling(step, batch, 1)
    losses = supervised_losses(output, batch.ids, matching, sampling, class_loss)
    if output.penalty is not None:
        losses["penalty"] = output.penalty
    return torch.stack(list(losses.values())).sum()


def full_size(output: PixelOutput, batch: Batch) -> Tensor:
    """The logits at the size of the labels."""
    logits, size = output.logits.contiguous(), batch.ids.shape[-2:]
    return logits if logits.shape[-2:] == size else resize(logits, size)


def with_hidden_as_unlabelled(log_p: Tensor, step: Step, dim: int) -> Tensor:
    """Row 0 takes in the probability of each class that the step does not label."""
    hidden = log_p.index_select(dim, send([0, *step.old_rows], log_p.device))
    rest = log_p.narrow(dim, 1, log_p.shape[dim] - 1)
    return torch.cat([hidden.logsumexp(dim, keepdim=True), rest], dim)


def weighted_nll(log_p: Tensor, batch: Batch) -> Tensor:
    costs = functional.nll_loss(
        log_p, batch.pixel_rows(), ignore_index=IGNORED_ROW, reduction="none"
    )
    return weighted_mean(costs, batch)


def weighted_mean(costs: Tensor, batch: Batch) -> Tensor:
    """The weighted sum over the batch's parts, of each part's mean of the pixels' `costs`."""
    if batch.image_weights is not None:
        costs = costs * batch.image_weights[:, None, None]
    terms, parts = [], len(batch.weights)
    for weight, part, rows in zip(
        batch.weights, costs.chunk(parts), batch.pixel_rows().chunk(parts), strict=True
    ):
        pixel_weights = _pixel_weights(rows, batch.labelled.shape[1], batch.balance)
        # A part with no target at all has a loss of 0, not 0 / 0.
        terms.append(weight * (part * pixel_weights).sum() / pixel_weights.sum().clamp(min=1))
    return torch.stack(terms).sum()


def log_probabilities(batch: Batch, output: PixelOutput) -> Tensor:
    return full_size(output, batch).log_softmax(dim=1)


def _pixel_weights(rows: Tensor, row_count: int, balance: float) -> Tensor:
    """0 where ignored, and elsewhere at least 1: the rarer the class in `rows`, the more."""
    shifted = rows - IGNORED_ROW
    counts = torch.histc(shifted.float(), row_count + 1, min=0, max=row_count + 1)
    weights = (counts / rows.numel()).clamp(min=RAREST_SHARE) ** -balance
    weights[:1] = 0
    return weights.take(shifted)
