"""The supervised losses of per-pixel networks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from segrow.methods.component import IGNORED_ROW, Batch, Step
from segrow.models.network import PixelOutput
from segrow.models.pixel_head import resize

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
    parts = len(batch.weights)
    # A part with no target at all has a loss of 0, not 0 / 0.
    counts = (batch.rows != IGNORED_ROW).view(parts, -1).sum(dim=1).clamp(min=1)
    means = costs.view(parts, -1).sum(dim=1) / counts
    return torch.stack([w * mean for w, mean in zip(batch.weights, means, strict=True)]).sum()
