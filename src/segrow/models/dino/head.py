"""From a patch's feature to its classes: a trunk from step 1, and the rows of later steps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.dino.grafts import CELLS, Basis, Grafts, PatchLogits

OLD_CLASS_DISCOUNT = 4
FIRST_NEW_LOGIT = -2


class HeadOutput(NamedTuple):
    """What the head makes of N patches."""

    patch_logits: PatchLogits
    """The logits of the trained rows."""
    features: Tensor
    """(N, channels): the normalised features."""
    trunk: Tensor
    """(N, width): the trunk's output."""

    def basis(self) -> Basis:
        return Basis.of(self.features, self.trunk)


class Readout(nn.Module):
    """A linear layer from hidden features to patch logits, which starts at 0."""

    def __init__(self, width: int, rows: int, detail: int) -> None:
        super().__init__()
        self.rows, self.sizes = rows, (1, CELLS**2, detail)
        self.linear = nn.Linear(width, rows * sum(self.sizes))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor) -> PatchLogits:
        outputs = self.linear(hidden).float().unflatten(1, (self.rows, -1))
        shared, cells, filters = outputs.split(self.sizes, dim=2)
        return PatchLogits(shared + cells, filters)


class Branch(nn.Module):
    """A step's rows, and its changes to the old ones, for methods that train by gradient.

    Until it is trained, it changes no prediction.
    """

    adjusts: Tensor
    """0 if the old rows stay as they are, as after `graft-strict` in a model of format 1."""

    def __init__(self, channels: int, trunk_width: int, rows: int, detail: int) -> None:
        super().__init__()
        width = trunk_width // 2
        self.first = nn.Linear(channels, width)
        self.second = nn.Linear(width + trunk_width, width)
        self.readout = Readout(width, rows, detail)
        self.register_buffer("adjusts", torch.ones(()))

    def forward(self, features: Tensor, trunk: Tensor, before: PatchLogits) -> PatchLogits:
        hidden = torch.cat([functional.gelu(self.first(features)), trunk], dim=1)
        cells, filters = self.readout(functional.gelu(self.second(hidden)))
        old = before.cells.shape[1]
        # A new row starts as a share of "unlabelled", and a far smaller one of each old class.
        # It then only has to learn its own odds, and inherits the outlines that step 1 found.
        sources = before.cells - OLD_CLASS_DISCOUNT
        sources[:, 0] = before.cells[:, 0]
        total = sources.logsumexp(dim=1, keepdim=True)
        shares = (sources - total).exp().mean(dim=2, keepdim=True)
        usual = (shares * before.filters).sum(dim=1, keepdim=True)
        return PatchLogits(
            self._join(before.cells, cells[:, :old], cells[:, old:] + total + FIRST_NEW_LOGIT),
            self._join(before.filters, filters[:, :old], filters[:, old:] + usual),
        )

    def _join(self, old: Tensor, change: Tensor, new: Tensor) -> Tensor:
        return torch.cat([old.addcmul(change, self.adjusts), new], dim=1)


class PatchHead(nn.Module):
    """A classifier of patches, with trained rows from the readout and branches, and grafts."""

    def __init__(self, channels: int, width: int, class_count: int, detail: int) -> None:
        super().__init__()
        self._sizes, self._detail = (channels, width), detail
        self.norm = nn.BatchNorm1d(channels, affine=False)
        self.trunk = nn.Sequential(
            nn.Linear(channels, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.readout = Readout(width, 1 + class_count, detail)
        self.branches = nn.ModuleList()
        self.grafts: Grafts | None = None
        self.trained_rows = list(range(1 + class_count))
        """The network's row for each of the trained ones."""
        self.grafted_rows: list[int] = []
        """The network's row for each graft."""

    @property
    def row_count(self) -> int:
        return len({*self.trained_rows, *self.grafted_rows})

    def forward(self, features: Tensor, gains: Tensor | None = None) -> HeadOutput:
        """Classify `features` (N, channels), normalised and times the rows of `gains` in turn."""
        features = self.norm.train(self.training and not self.branches)(features)
        if gains is not None:
            features = (features.view(-1, *gains.shape) * gains.to(features.dtype)).flatten(0, 1)
        trunk = self.trunk(features)
        patch_logits: PatchLogits = self.readout(trunk)
        for branch in self.branches:
            patch_logits = branch(features, trunk, patch_logits)
        return HeadOutput(patch_logits, features, trunk)

    @torch.no_grad()
    def renormalise(self, features: Tensor, share: float) -> None:
        """Blend the statistics of `features` into the norm's. Trained rows keep their outputs."""
        old_mean, old_variance = map(self.norm.get_buffer, ("running_mean", "running_var"))
        variance, mean = torch.var_mean(features.float(), dim=0, correction=0)
        between = share * (1 - share) * (mean - old_mean).square()
        mean, variance = old_mean.lerp(mean, share), old_variance.lerp(variance, share) + between
        old_std, std = ((one + self.norm.eps).sqrt() for one in (old_variance, variance))
        for name in ("trunk.0", *(f"branches.{k}.first" for k in range(len(self.branches)))):
            weight, bias = self.get_submodule(name).parameters()
            bias.add_(weight @ ((mean - old_mean) / old_std))
            weight.mul_(std / old_std)
        old_mean.copy_(mean)
        old_variance.copy_(variance)

    def grow(self, count: int) -> None:
        """Add a branch with `count` new rows."""
        self.trained_rows += range(self.row_count, self.row_count + count)
        branch = Branch(*self._sizes, len(self.trained_rows), self._detail)
        self.branches.append(branch.to(self.readout.linear.weight.device))
        if self.grafts:
            self.grafts.see_more_rows(count)

    def graft(self, rows: Sequence[int]) -> None:
        """Give a graft to each of `rows` that has none. New rows must follow the last one."""
        if not self.grafts:
            grafts = Grafts(*self._sizes, self._detail, len(self.trained_rows))
            self.grafts = grafts.to(self.readout.linear.weight.device)
        lacking = [row for row in rows if row not in self.grafted_rows]
        self.grafts.extend(lacking, [row not in self.trained_rows for row in lacking])
        self.grafted_rows += lacking

    def grow_to_fit(self, weights: Mapping[str, Tensor]) -> None:
        """Take on the branches and grafts that a stored head has."""
        while (
            bias := weights.get(f"branches.{len(self.branches)}.readout.linear.bias")
        ) is not None:
            self.grow(len(bias) // sum(self.readout.sizes) - len(self.trained_rows))
        if "grafts.rows" in weights:
            rows, added = (weights[f"grafts.{name}"] for name in ("rows", "added"))
            every = range(len(self.trained_rows) + int(added.sum()))
            self.trained_rows = sorted(set(every).difference(rows[added].tolist()))
            self.graft(rows.tolist())
