"""The supervised losses of per-pixel networks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from segrow.methods.component import IGNORED_ROW, Batch, Step
from segrow.models.network import PixelOutput
from segrow.models.pixel_head import resize

RAREST_SHARE = 0.002

Objective = Callable[[Step, Batch, PixelOutput], Tensor]


def cross_entropy(step: Step, batch: Batch, output: PixelOutput) -> Tensor:
    """SAF Eq. 6, 13 and 14: each part's mean cross-entropy, times the part's weight."""
    return _weighted_nll(_log_probabilities(batch, output), batch)


def unbiased_cross_entropy(step: Step, batch: Batch, output: PixelOutput) -> Tensor:
    """MiB's: an unlabelled pixel may be any class that the step does not label."""
    log_p = _log_probabilities(batch, output)
    hidden = [row for name, row in step.student.rows.items() if name not in step.classes]
    unlabelled = log_p[:, hidden].logsumexp(dim=1, keepdim=True)
    return _weighted_nll(torch.cat([unlabelled, log_p[:, 1:]], dim=1), batch)


def _log_probabilities(batch: Batch, output: PixelOutput) -> Tensor:
    return resize(output.logits.contiguous(), batch.rows.shape[-2:]).log_softmax(dim=1)


def _weighted_nll(log_p: Tensor, batch: Batch) -> Tensor:
    costs = functional.nll_loss(log_p, batch.rows, ignore_index=IGNORED_ROW, reduction="none")
    parts = zip(
        batch.weights, *(t.chunk(len(batch.weights)) for t in (costs, batch.rows)), strict=True
    )
    terms = []
    for weight, part_costs, rows in parts:
        pixel_weights = _pixel_weights(rows, log_p.shape[1], batch.balance)
        # A part with no target at all has a loss of 0, not 0 / 0.
        terms.append(weight * (part_costs * pixel_weights).sum() / pixel_weights.sum().clamp(min=1))
    return torch.stack(terms).sum()


def _pixel_weights(rows: Tensor, row_count: int, balance: float) -> Tensor:
    """0 where ignored, and elsewhere at least 1: the rarer the class in `rows`, the more."""
    shifted = rows - IGNORED_ROW
    counts = torch.histc(shifted.float(), row_count + 1, min=0, max=row_count + 1)
    weights = (counts / rows.numel()).clamp(min=RAREST_SHARE) ** -balance
    weights[0] = 0
    return weights.take(shifted)
