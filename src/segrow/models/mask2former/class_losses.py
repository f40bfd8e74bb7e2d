"""Each form's class loss, from logits (L, B, N, 1 + classes) and the wanted rows (L, B, N)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from segrow.models.mask2former.matcher import focal_costs

ClassLoss = Callable[[Tensor, Tensor], Tensor]

NO_OBJECT_WEIGHT = 0.1
EXCLUSIVE_SCALE, PROMPTED_SCALE = 5, 250


def focal_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Summed over all queries. Where `rows` is 0, every class is a negative."""
    wanted = rows[..., None] == torch.arange(1, logits.shape[-1], device=rows.device)
    return torch.where(wanted, *focal_costs(logits[..., 1:])).sum()


def softmax_loss(logits: Tensor, rows: Tensor) -> Tensor:
    weights = torch.where(rows == 0, NO_OBJECT_WEIGHT, 1)
    costs = negative_log_likelihood(logits.log_softmax(dim=-1), rows)
    return ((costs * weights).sum(dim=(1, 2)) / weights.sum(dim=(1, 2))).sum()


def softmax_focal_loss(logits: Tensor, rows: Tensor) -> Tensor:
    return focused(negative_log_likelihood(logits.log_softmax(dim=-1), rows), EXCLUSIVE_SCALE)


def sigmoid_focal_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """No-object is an output like any other."""
    wanted = rows[..., None] == torch.arange(logits.shape[-1], device=rows.device)
    return focused(functional.softplus(torch.where(wanted, -logits, logits)), PROMPTED_SCALE)


def negative_log_likelihood(log_p: Tensor, rows: Tensor) -> Tensor:
    return -log_p.gather(-1, rows[..., None])[..., 0]


def focused(costs: Tensor, scale: float) -> Tensor:
    """`scale` (1 - p) (-ln p) from costs -ln p: each output's mean, summed over the outputs."""
    return scale * (-torch.expm1(-costs) * costs).flatten(1).mean(dim=1).sum()


CLASS_LOSSES: dict[str, ClassLoss] = {
    "selected": focal_loss,
    "learned": softmax_loss,
    "exclusive": softmax_focal_loss,
    "prompted": sigmoid_focal_loss,
}
