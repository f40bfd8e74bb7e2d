"""BalConpas (Chen et al., 2024): backtrace distillation, and the loss that goes with its memory."""

from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.methods.base import LEARNED, Batch, Component, Forward, Step
from segrow.methods.objectives import mask_classification
from segrow.models.mask2former.class_losses import NO_OBJECT_WEIGHT, negative_log_likelihood
from segrow.models.transfer import send
from segrow.utils.settings import Settings


class BacktraceSettings(Settings):
    weight: float = Field(5, ge=0)


class Backtrace(Component):
    """Queries that end up on a pseudo-label must stay the teacher's in every layer."""

    name = "backtrace"
    families = (LEARNED,)
    settings_type = BacktraceSettings
    settings: BacktraceSettings

    def begin_step(self, step: Step) -> None:
        self._step = step

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        ours, theirs = (torch.stack([*out.states]) for out in (forward.student, forward.teacher))
        pairs = forward.matching(batch).on_host
        old = (pairs[:, 1] == len(ours) - 1) & np.isin(pairs[:, -1], self._step.old_rows)
        image, _, query, _, _ = send(pairs[old], ours.device).unbind(dim=1)
        errors = (ours.float() - theirs)[:, image, query].square().mean(dim=-1).sum(dim=0)
        pseudo = batch.is_own(self._step)[image]
        loss = (errors * pseudo).sum() / pseudo.sum().clamp(min=1)
        return {"backtrace": self.settings.weight * loss}


def balanced_mask_classification(step: Step, batch: Batch, forward: Forward) -> Tensor:
    class_loss = partial(balanced_class_loss, batch.is_own(step)) if step.teacher else None
    return mask_classification(step, batch, forward, class_loss)


def balanced_class_loss(own: Tensor, logits: Tensor, rows: Tensor) -> Tensor:
    """Stored images hide real objects, so their weight for no-object goes to the `own` (B,)."""
    unmatched = rows == 0
    counted = unmatched & own[:, None]
    all_count, count = (part.sum(dim=(1, 2), keepdim=True) for part in (unmatched, counted))
    weights = ~unmatched + counted * NO_OBJECT_WEIGHT * all_count / count.clamp(min=1)
    usual = (~unmatched + unmatched * NO_OBJECT_WEIGHT).sum(dim=(1, 2))
    return (
        (negative_log_likelihood(logits.log_softmax(dim=-1), rows) * weights).sum(dim=(1, 2))
        / usual
    ).sum()
