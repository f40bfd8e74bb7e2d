"""From a patch's feature to its classes: a trunk from step 1, and a branch for each later step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

CELLS = 4
"""Along each side of a patch."""
OLD_CLASS_DISCOUNT = 4
FIRST_NEW_LOGIT = -2


class Answer(NamedTuple):
    """A pixel's logits are its cells' plus its own embedding times the `filters`."""

    cells: Tensor
    """(N, rows, CELLS^2) in fp32."""
    filters: Tensor
    """(N, rows, E) in fp32."""


class Readout(nn.Module):
    """Starts by answering 0."""

    def __init__(self, width: int, rows: int, detail: int) -> None:
        super().__init__()
        self.rows, self.sizes = rows, (1, CELLS**2, detail)
        self.linear = nn.Linear(width, rows * sum(self.sizes))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor) -> Answer:
        outputs = self.linear(hidden).float().unflatten(1, (self.rows, -1))
        shared, cells, filters = outputs.split(self.sizes, dim=2)
        return Answer(shared + cells, filters)


class Branch(nn.Module):
    """Adds rows and adjusts the old ones. Until it is trained, it changes no prediction."""

    adjusts: Tensor

    def __init__(self, channels: int, trunk_width: int, rows: int, detail: int) -> None:
        super().__init__()
        width = trunk_width // 2
        self.first = nn.Linear(channels, width)
        self.second = nn.Linear(width + trunk_width, width)
        self.readout = Readout(width, rows, detail)
        self.register_buffer("adjusts", torch.ones(()))

    def forward(self, features: Tensor, trunk: Tensor, before: Answer) -> Answer:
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
        return Answer(
            self._join(before.cells, cells[:, :old], cells[:, old:] + total + FIRST_NEW_LOGIT),
            self._join(before.filters, filters[:, :old], filters[:, old:] + usual),
        )

    def _join(self, old: Tensor, change: Tensor, new: Tensor) -> Tensor:
        return torch.cat([old.addcmul(change, self.adjusts), new], dim=1)


class PatchHead(nn.Module):
    def __init__(self, channels: int, width: int, class_count: int, detail: int) -> None:
        super().__init__()
        self.rows, self._sizes, self._detail = 1 + class_count, (channels, width), detail
        self.norm = nn.BatchNorm1d(channels, affine=False)
        self.trunk = nn.Sequential(
            nn.Linear(channels, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        )
        self.readout = Readout(width, self.rows, detail)
        self.branches = nn.ModuleList()

    def forward(self, features: Tensor, gains: Tensor | None = None) -> Answer:
        """`features` are (N, channels). Once normalised, they take the rows of `gains` in turn."""
        features = self.norm.train(self.training and not self.branches)(features)
        if gains is not None:
            features = (features.view(-1, *gains.shape) * gains.to(features.dtype)).flatten(0, 1)
        trunk = self.trunk(features)
        answer: Answer = self.readout(trunk)
        for branch in self.branches:
            answer = branch(features, trunk, answer)
        return answer

    def grow(self, count: int) -> None:
        self.rows += count
        branch = Branch(*self._sizes, self.rows, self._detail)
        self.branches.append(branch.to(self.readout.linear.weight.device))
