"""MiB's unbiased distillation (Cermelli et al., 2020)."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field
from torch import Tensor

from segrow.methods.base import Batch, Component, Forward, Step
from segrow.models.transfer import send
from segrow.utils.settings import Settings


class DistillationSettings(Settings):
    weight: float = Field(10, ge=0)


class UnbiasedDistillation(Component):
    name = "mib"
    settings_type = DistillationSettings
    settings: DistillationSettings

    def begin_step(self, step: Step) -> None:
        self._old_rows = step.old_rows

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        loss = unbiased_distillation(forward.student.logits, forward.teacher.logits, self._old_rows)
        return {"distillation": self.settings.weight * loss}


def unbiased_distillation(student: Tensor, teacher: Tensor, old_rows: Sequence[int]) -> Tensor:
    """Cross-entropy between logits (B, K, h, w), divided by the number of outcomes compared.

    Each of `old_rows` is an outcome. All other rows, "unlabelled" and the step's classes, are one
    more, so that the teacher does not hold back what the step teaches.
    """
    rest = [row for row in range(student.shape[1]) if row not in old_rows]
    old, others = (send(np.array(rows, int), student.device) for rows in (old_rows, rest))
    log_p = student.contiguous().log_softmax(dim=1)
    q = teacher.contiguous().softmax(dim=1).index_select(1, old)
    agreement = (q * log_p.index_select(1, old)).sum(dim=1)
    agreement += (1 - q.sum(dim=1)) * log_p.index_select(1, others).logsumexp(dim=1)
    return -agreement.mean() / (len(old_rows) + 1)
