"""The convex problem that fits grafts: logistic regression on patches, and on the memory."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from segrow.methods.graft.examples import Examples
from segrow.models.dino.grafts import CELLS

HISTORY = 10
MOST_HALVINGS = 20


class Change(NamedTuple):
    """What a fit adds to the parameters of G grafts."""

    shared: Tensor
    detail: Tensor
    gates: Tensor


@dataclass(frozen=True)
class Term:
    """Examples, and what is asked of their pixels."""

    examples: Examples
    weights: Tensor
    """(N, P): each pixel's weight in the loss."""
    wanted: Tensor
    """(G, N, P): the part of that weight that asks for each fitted row. The rest asks for none."""

    def is_wrong(self, margins: Tensor) -> Tensor:
        """(N, P): whether `margins` (G, N, P) choose another row than the one that is asked for."""
        chosen, asked = (_with_rival(part).max(dim=0).indices for part in (margins, self.wanted))
        return chosen != asked


class Solver:
    """Minimises the pixels' cross-entropy plus a penalty on the change's size, by L-BFGS.

    Margins are linear in the change. So they are kept in fp32 and moved along each direction,
    which makes a line search nearly free, and lets the large products run in bf16.
    """

    def __init__(self, photos: Examples) -> None:
        """The detail is centred and scaled as that of `photos` needs, for quick convergence."""
        self._mean = photos.weights @ photos.detail.mean(dim=1) / photos.weights.sum()
        self._mean[: CELLS**2] = 1 / CELLS**2
        spread = (photos.detail - self._mean)[..., CELLS**2 :].square().sum(dim=2).mean().sqrt()
        self._scales = torch.ones_like(self._mean)
        self._scales[CELLS**2 :] = 1 / spread.clamp(min=1e-6)
        detail = len(self._mean) * photos.trunk.shape[1]
        self._sizes = [photos.whole.shape[1], detail, photos.gates.shape[2]]
        self._values = self._mean.new_zeros(len(photos.margins), sum(self._sizes))

    def solve(self, terms: Sequence[Term], penalty: float, iterations: int) -> None:
        """Go on from the present solution."""
        weights = torch.cat([term.weights.flatten() for term in terms])
        wanted = torch.cat([term.wanted.flatten(1) for term in terms], dim=1)
        margins = torch.cat([self.margins(term.examples).flatten(1) for term in terms], dim=1)
        sizes, values = [term.weights.numel() for term in terms], self._values
        history: deque[tuple[Tensor, Tensor]] = deque(maxlen=HISTORY)
        last: tuple[Tensor, Tensor] | None = None
        for _ in range(iterations):
            log_p = _with_rival(margins).log_softmax(dim=0)
            p = log_p[1:].exp()
            pulls = zip(terms, (weights * p - wanted).split(sizes, dim=1), strict=True)
            gradient = sum((self._pulled(t.examples, pull) for t, pull in pulls), penalty * values)
            if last and _dot(last[0], turn := gradient - last[1]) > 0:
                history.append((last[0], turn))
            direction = -_newton_direction(gradient, history)
            moves = torch.cat([self._moved(t.examples, direction).flatten(1) for t in terms], dim=1)

            mean_move, square = (p * moves).sum(dim=0), penalty * _dot(direction, direction)
            curvature = _dot(weights, (p * moves.square()).sum(dim=0) - mean_move.square()) + square
            slope = penalty * _dot(values, direction) - _dot(wanted, moves)
            length = -_dot(gradient, direction) / max(curvature, 1e-30)
            for _ in range(MOST_HALVINGS):
                log_rest = _with_rival(margins.add(moves, alpha=length)).log_softmax(dim=0)[0]
                if _dot(weights, log_p[0] - log_rest) + length * (slope + length * square / 2) < 0:
                    break
                length /= 2
            else:
                break
            last = length * direction, gradient
            values += last[0]
            margins.add_(moves, alpha=length)

    def margins(self, examples: Examples) -> Tensor:
        """The margins (G, N, P) of `examples` under the present solution."""
        return examples.margins + self._moved(examples, self._values)

    def change(self) -> Change:
        return self._as_change(self._values)

    def _as_change(self, values: Tensor) -> Change:
        shared, detail, gates = values.split(self._sizes, dim=1)
        detail = detail.unflatten(1, (len(self._mean), -1)) * self._scales[:, None]
        # A pixel's shares in the cells sum to 1, so the cells can take up the centring.
        detail[:, : CELLS**2] -= (self._mean @ detail)[:, None]
        return Change(shared.clone(), detail, gates)

    def _moved(self, examples: Examples, values: Tensor) -> Tensor:
        """(G, N, P): what `values` add to the margins."""
        (shared, detail, gates), precision = self._as_change(values), examples.whole.dtype
        level = functional.linear(examples.whole, shared.to(precision))
        outputs = functional.linear(examples.trunk, detail.flatten(0, 1).to(precision))
        fine = outputs.float().view(len(examples), *detail.shape[:2]) @ examples.detail.mT
        gated = (gates @ examples.gates.flatten(0, 1).T).view(len(gates), len(examples), -1)
        return gated.add_(fine.transpose(0, 1)).add_(level.T[..., None])

    def _pulled(self, examples: Examples, pulls: Tensor) -> Tensor:
        """The transpose of `_moved`: the gradient of the values, from that of the margins."""
        gates, precision = pulls @ examples.gates.flatten(0, 1), examples.whole.dtype
        pulls = pulls.unflatten(1, (len(examples), -1)).transpose(0, 1).contiguous()
        totals = pulls.sum(dim=2)
        fine = (pulls @ examples.detail).sub_(totals[..., None] * self._mean).mul_(self._scales)
        shared = totals.T.contiguous().to(precision) @ examples.whole
        detail = fine.flatten(1).T.to(precision) @ examples.trunk
        return torch.cat([shared.float(), detail.float().view(len(gates), -1), gates], dim=1)


def _newton_direction(gradient: Tensor, history: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """L-BFGS's estimate, from earlier steps and the changes of gradient that they made."""
    direction, shares = gradient.clone(), []
    for step, turn in reversed(history):
        shares.append(_dot(step, direction) / _dot(step, turn))
        direction.sub_(turn, alpha=shares[-1])
    if history:
        step, turn = history[-1]
        direction *= _dot(step, turn) / _dot(turn, turn)
    for (step, turn), share in zip(history, reversed(shares), strict=True):
        direction.add_(step, alpha=share - _dot(turn, direction) / _dot(step, turn))
    return direction


def _with_rival(margins: Tensor) -> Tensor:
    """The margins after a first row of zeros, which stands for the best row that is not fitted."""
    return torch.cat([torch.zeros_like(margins[:1]), margins])


def _dot(first: Tensor, second: Tensor) -> float:
    return float(first.flatten() @ second.flatten())
