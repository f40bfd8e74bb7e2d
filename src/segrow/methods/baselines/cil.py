"""CIL (Klingner et al., 2020): labels where there are some, and the teacher everywhere else."""

import math

import torch
from torch import Tensor

from segrow.methods.base import IGNORED_ROW, Batch, Forward, Step
from segrow.methods.objectives import cross_entropy, full_size, weighted_nll


def labels_or_teacher(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """CIL's loss: a mean over labelled pixels, and one over the teacher's, weighted by entropy."""
    if not step.teacher:
        return cross_entropy(step, batch, forward)
    log_p, rows = full_size(forward.student, batch).log_softmax(dim=1), batch.pixel_rows()
    q, free = full_size(forward.teacher, batch).softmax(dim=1), rows == 0
    weights = 1 + torch.special.entr(q).sum(dim=1) / math.log(2)
    costs: Tensor = -weights * (q * log_p[:, : q.shape[1]]).sum(dim=1)
    labelled = batch.with_pixel_rows(rows.masked_fill(free, IGNORED_ROW))
    return weighted_nll(log_p, labelled) + (costs * free).sum() / free.sum().clamp(min=1)
