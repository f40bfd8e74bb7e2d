"""Rows that are linear in fixed features, so that fitting them is a small convex problem."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

CELLS = 4
"""The number of cells along each side of a patch."""
LANES = 16
"""Rows are multiplied in multiples of this, padded. So a row's arithmetic, and with it the last bit
of its logits, does not depend on how many classes came after it."""
FIRST_LOGIT = -4
"""An added class's logit before it is fitted, counted from the best trained row."""
LENGTHS = (0.3, 1, 0.6)
"""The lengths in the basis of a feature's earlier blocks, its last block and the trunk."""
CONSTANT = 0.5
DOUBT, MOST_DOUBT = 1.25, 3
"""The logit that a class loses for each one by which its peak falls short, and the most in all."""


class PatchLogits(NamedTuple):
    """A pixel's logits are its cells' plus its own embedding times the `filters`."""

    cells: Tensor
    """(N, rows, CELLS^2): each cell's logits, in fp32."""
    filters: Tensor
    """(N, rows, E): the weights of a pixel's embedding, in fp32."""


class Basis(NamedTuple):
    """What grafts read of N patches."""

    whole: Tensor
    """(N, channels + width + 1): the input of the logit that all of a patch shares."""
    trunk: Tensor
    """(N, width): the input, of length 1, of a patch's cells and filters."""

    @classmethod
    def of(cls, features: Tensor, trunk: Tensor) -> "Basis":
        """The basis of normalised features (N, channels) and of what the trunk makes of them."""
        parts = [functional.normalize(part) for part in (*features.chunk(2, dim=1), trunk)]
        scaled = [part * length for part, length in zip(parts, LENGTHS, strict=True)]
        return cls(functional.pad(torch.cat(scaled, dim=1), (0, 1), value=CONSTANT), parts[-1])


class Grafts(nn.Module):
    """One change of logit for each of the G classes that `graft` has added or improved.

    An improved class's change is counted from its trained row. An added class's is counted from
    the best trained row, so it leaves the odds among all other classes as they are.
    """

    rows: Tensor
    """(G,): the network's row that each graft is for."""
    added: Tensor
    """(G,): whether each graft's class is new, and so has no trained row."""
    least_peaks: Tensor
    """(G,): the margin that a class's best patch in a tile needs, or else it is doubted there."""

    def __init__(self, channels: int, width: int, detail: int, trained_rows: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(0, channels + width + 1))
        self.detail = nn.Parameter(torch.zeros(0, CELLS**2 + detail, width))
        self.gates = nn.Parameter(torch.zeros(0, trained_rows))
        """A logit to add in proportion to each trained row's probability at the pixel."""
        self.register_buffer("rows", torch.zeros(0, dtype=torch.long))
        self.register_buffer("added", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("least_peaks", torch.zeros(0))

    def forward(self, basis: Basis, tile: PatchLogits | None = None) -> PatchLogits:
        """The changes of logit but for the gates'.

        If the patches are a whole `tile`, with those trained logits, absent classes are doubted.
        """
        count, lack = len(self.rows), 0 if tile is None else -len(self.rows) % LANES
        shared, detail = (_padded(part, lack) for part in (self.shared, self.detail))
        outputs = functional.linear(basis.trunk, detail.flatten(0, 1)).float()
        outputs = outputs.unflatten(1, detail.shape[:2])[:, :count]
        level = functional.linear(basis.whole, shared).float()[:, :count]
        if tile is not None:
            peaks = self.peaks(level, tile.cells.mean(dim=2))
            level = level - (DOUBT * (self.least_peaks - peaks)).clamp(0, MOST_DOUBT) * self.added
        return PatchLogits(outputs[..., : CELLS**2] + level[..., None], outputs[..., CELLS**2 :])

    def peaks(self, level: Tensor, trained: Tensor) -> Tensor:
        """Each added class's best margin over N patches, from their `shared` and trained logits.

        A true object has some patch that is sure, and most lookalikes have none.
        """
        return self.gated(trained.T - trained.amax(dim=1), level.T).amax(dim=1)

    def gated(self, trained: Tensor, changes: Tensor, *, has_background: bool = True) -> Tensor:
        """Complete the changes (G, ...) at some pixels, given the trained rows' logits there.

        An added row's entry becomes its logit.
        """
        count, logits = len(self.rows), trained.flatten(1)
        best = logits.amax(dim=0)
        # Written out, since a softmax over the first axis costs onnxruntime two transposes.
        odds = (logits - best).exp()
        gates = _padded(self.gates, 0 if torch.compiler.is_exporting() else -count % LANES)
        with torch.autocast(trained.device.type, enabled=False):
            gains = (gates @ odds)[:count] / odds.sum(dim=0)
        # Counted from a row that is never predicted, a class would take all unknown objects.
        start = (best if has_background else logits[1:].amax(dim=0)) + FIRST_LOGIT
        return changes + (gains + start * self.added[:, None]).view_as(changes)

    @torch.no_grad()
    def extend(self, rows: Sequence[int], added: Sequence[bool]) -> None:
        """Add grafts that change nothing yet."""
        for name, parameter in self.named_parameters():
            setattr(self, name, nn.Parameter(_padded(parameter, len(rows))))
        self.least_peaks = _padded(self.least_peaks, len(rows))
        self.rows = torch.cat([self.rows, self.rows.new_tensor(rows)])
        self.added = torch.cat([self.added, self.added.new_tensor(added)])

    @torch.no_grad()
    def see_more_rows(self, count: int) -> None:
        """Make room in the gates for `count` more trained rows."""
        self.gates = nn.Parameter(functional.pad(self.gates, (0, count)))


def _padded(values: Tensor, count: int) -> Tensor:
    """`values` followed by `count` rows of zeros."""
    return functional.pad(values, (0, 0) * (values.dim() - 1) + (0, count))
