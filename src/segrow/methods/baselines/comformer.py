"""CoMFormer's adaptive distillation (Cermelli et al., 2023), and its form of MiB."""

import torch
from pydantic import Field
from torch import Tensor

from segrow.methods.base import EXCLUSIVE, Batch, Component, Forward, Step
from segrow.methods.objectives import mask_classification, with_hidden_as_unlabelled
from segrow.models.mask2former.class_losses import EXCLUSIVE_SCALE, focused, negative_log_likelihood
from segrow.utils.settings import Settings


class QueryDistillationSettings(Settings):
    weight: float | None = Field(None, ge=0)
    """The weight of the distillation loss. By default 10 if it is adaptive, else 200."""
    adaptive: bool = True
    """Weigh each query by how sure the teacher is that it holds an object."""


class QueryDistillation(Component):
    name = "distil"
    families = (EXCLUSIVE,)
    settings_type = QueryDistillationSettings
    settings: QueryDistillationSettings

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        adaptive, weight = self.settings.adaptive, self.settings.weight
        loss = query_divergence(forward.student.logits[-1], forward.teacher.logits[-1], adaptive)
        return {"distillation": ((10 if adaptive else 200) if weight is None else weight) * loss}


def query_divergence(student: Tensor, teacher: Tensor, adaptive: bool) -> Tensor:
    """KL between logits (B, N, rows), query by query. New classes count as no-object."""
    log_p, log_q, old = student.log_softmax(dim=-1), teacher.log_softmax(dim=-1), teacher.shape[-1]
    nothing = torch.cat([log_p[..., :1], log_p[..., old:]], dim=-1).logsumexp(dim=-1, keepdim=True)
    folded = torch.cat([nothing, log_p[..., 1:old]], dim=-1)
    divergences = (log_q.exp() * (log_q - folded)).sum(dim=-1)
    weights = (1 - log_q[..., 0].exp()) ** (2 * adaptive)
    return (weights * divergences).sum() / weights.sum().clamp(min=1e-9)


def unbiased_mask_classification(step: Step, batch: Batch, forward: Forward) -> Tensor:
    """An unmatched query may be any class that the step does not label."""

    def class_loss(logits: Tensor, rows: Tensor) -> Tensor:
        log_p = with_hidden_as_unlabelled(logits.log_softmax(dim=-1), step, -1)
        return focused(negative_log_likelihood(log_p, rows), EXCLUSIVE_SCALE)

    return mask_classification(step, batch, forward, class_loss if step.teacher else None)
