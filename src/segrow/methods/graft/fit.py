"""Fitting a step's grafts to its photos, against the stored features of the old data."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.graft.examples import Examples, draw_examples
from segrow.methods.graft.memory import FeatureMemory
from segrow.methods.graft.replay import hosts, replayed
from segrow.methods.graft.solver import Solver, Term
from segrow.models.dino.grafts import Grafts
from segrow.models.dino.network import Dino
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError
from segrow.utils.settings import Settings

ITERATIONS = (12, 18, 12)
"""The solver's iterations on the photos alone, with the memory, and with what is found in it."""
FEW_PHOTOS = 10
"""With fewer photos a class, stored background that surely is of the class is learned as that."""
FOUND_MARGIN, FOUND_WEIGHT, FEWEST_FOUND = 0.5, 0.3, 10
"""The margin that such a feature needs, and their weight against the photos once that many are."""
LEAST_PEAK, PEAK_DROP = 2.5, 3.5
"""The most that a class's `least_peaks` is, and how far below its peaks on the labelled photos."""
RELIEFS = (1, 10, 100, 1000)
"""The penalty is divided by each in turn, until the solution fits its own examples."""
MOST_MISSED, MOST_LOST = 0.35, 0.05
"""The shares of labelled pixels, and of a class's stored features, that a good fit may miss."""
BALANCE = 0.5
"""A class's pixels weigh its share of the photos to the power of minus this."""
SPARED, CLEARANCE = 0.95, 1.5
"""The share of a lookalike's stored features that optimism must leave this logit margin."""
RAREST_SHARE = 1e-4
CAUTION, BACKGROUND_CAUTION = 0.9, 0.3
"""What a new class's logit loses on old classes and on background, to undo what `BALANCE` adds."""
SIFT_MARGIN, SIFT_WIDTH = -0.5, 0.5
"""The margin at which a stored feature counts as the new class, and how gradually it does."""


class GraftSettings(Settings):
    strict: bool = False
    """Refuse labels of known classes, so that every pixel keeps its class or gets a new one."""
    weight: float = Field(0.2, ge=0)
    """The weight of each old class's stored features in the loss. A new class's photos weigh 1."""
    background_weight: float = Field(1, ge=0)
    """The weight of the stored features of background in the loss."""
    penalty: float = Field(2e-4, gt=0)
    """The fit's weight decay for one photo a class. It falls with the root of their number."""
    optimism: float = Field(3.3, ge=0)
    """What a new class's logit gains from one photo, since unseen objects score lower than the
    labelled ones. It falls with the root of the class's photos."""
    mirror: bool = True
    """Whether to learn from mirror images too, if a class has at most three photos."""
    class_kilobytes: float | None = Field(None, ge=0, le=1e5)
    """The memory's size for each class. By default as before, and at first 48."""
    shared_kilobytes: float | None = Field(None, ge=0, le=1e6)
    """The size of the memory that all classes share. By default as before, and at first 3900."""


class GraftFit:
    """Holds examples of each photo, and fits the grafts of `classes` to all or some of them."""

    def __init__(
        self,
        model: Segmenter,
        classes: Sequence[str],
        memory: FeatureMemory | None,
        settings: GraftSettings,
    ) -> None:
        """Start from a copy of `model`, which has a graft for each of `classes`."""
        self._model = replace(model, network=copy.deepcopy(model.network).eval())
        self._head = self._model.part(Dino).head
        self._classes, self._memory, self._settings = classes, memory, settings
        self._rows = [model.rows[name] for name in classes]
        self._stored: Examples | None = None
        self.photos: list[Examples] = []

    def add(self, views: Sequence[Sample], patches: int, rng: np.random.Generator) -> None:
        """Keep about that many patches of each view of a photo, all of the working size."""
        parts = [draw_examples(self._model, view, self._classes, patches, rng) for view in views]
        examples = Examples.joined(parts)
        self.photos.append(replace(examples, weights=examples.weights / len(parts)))

    @torch.no_grad()
    def fitted(
        self, new: Collection[str], most_iterations: int, without: Collection[int] = ()
    ) -> Segmenter:
        """A model that has learned the photos, but for those at the positions in `without`."""
        photos = [one for index, one in enumerate(self.photos) if len(one) and index not in without]
        if not photos:
            raise SegrowError("No label is left at the size that the model works at.")
        term, shots = self._photo_term(photos)
        solver = Solver(term.examples)
        penalty = self._settings.penalty / float(shots.mean()) ** 0.5
        alone, replaying, finding = (min(count, most_iterations) for count in ITERATIONS)
        solver.solve([term], penalty, alone)
        hosting = hosts(self._head, self._rows, term.examples)
        memory = self._memory_term(term, solver, hosting)
        for relief in RELIEFS:
            solver.solve([term, memory] if memory else [term], penalty / relief, replaying)
            if self._fits(solver, term, memory):
                break
        if memory and shots.min() < FEW_PHOTOS:
            found = _with_found(memory, term, solver, (shots < FEW_PHOTOS) * hosting[:, 0])
            solver.solve([term, found], penalty / relief, finding)

        network, change = copy.deepcopy(self._model.network), solver.change()
        is_new = shots.new_tensor([name in new for name in self._classes])
        change.gates.add_(is_new[:, None] * self._shifts(solver, memory, hosting, shots))
        places = [self._head.grafted_rows.index(row) for row in self._rows]
        for name, values in change._asdict().items():
            network.get_parameter(f"head.grafts.{name}")[places] += values
        grafts = next(one for one in network.modules() if isinstance(one, Grafts))
        grafts.least_peaks[places] = self._least_peaks(grafts, places, photos, shots)
        return replace(self._model, network=network)

    def _least_peaks(
        self, grafts: Grafts, places: list[int], photos: Sequence[Examples], shots: Tensor
    ) -> Tensor:
        """How sure a tile must be of each class. Thin classes never are, nor those of one photo."""
        peaks = [
            grafts.peaks(one.whole.float() @ grafts.shared.T, one.gates.mean(dim=1).log())[places]
            for one in photos
        ]
        own = torch.stack(peaks).where(self._shown(photos), torch.nan).cpu().nanmedian(dim=0).values
        return (own.nan_to_num().to(shots) - PEAK_DROP).minimum(LEAST_PEAK * (1 - 1 / shots))

    def _shown(self, photos: Sequence[Examples]) -> Tensor:
        """(photos, G): whether a photo has labels of each fitted class."""
        return torch.stack([one.labelled_as(self._rows).flatten(1).any(dim=1) for one in photos])

    def _shifts(
        self, solver: Solver, memory: Term | None, hosting: Tensor, shots: Tensor
    ) -> Tensor:
        """(G, trained rows): what to add to a new class's logit, where the old model sees each row.

        Few photos call for optimism, but never at the cost of a lookalike's stored features.
        """
        rows, shift = self._head.trained_rows, self._settings.optimism / shots.sqrt() - CAUTION
        shifts = shift[:, None].repeat(1, len(rows))
        if memory:
            margins = solver.margins(memory.examples)
            for column, row in enumerate(rows):
                if (own := margins[:, memory.examples.rows == row]).numel():
                    room = (-own.quantile(SPARED, dim=1) - CLEARANCE).clamp(min=0)
                    shifts[:, column] = shift.minimum(room).lerp(shift, hosting[:, row])
        shifts[:, 0] += CAUTION - BACKGROUND_CAUTION
        return shifts

    def _fits(self, solver: Solver, photos: Term, memory: Term | None) -> bool:
        """Whether the solution gets its own examples right."""
        labelled = photos.wanted.sum(dim=0)
        missed = labelled * photos.is_wrong(solver.margins(photos.examples))
        if missed.sum() > MOST_MISSED * labelled.sum():
            return False
        if not memory:
            return True
        stored = memory.examples
        is_lost = memory.is_wrong(solver.margins(stored)) & ~memory.is_wrong(stored.margins)
        lost = stored.rows.flatten().cpu().bincount((memory.weights * is_lost).flatten().cpu())
        return bool((lost[1:] <= MOST_LOST * self._settings.weight).all())

    def _photo_term(self, photos: Sequence[Examples]) -> tuple[Term, Tensor]:
        """The photos' part of the loss, and how many of them show each class."""
        examples = Examples.joined(photos)
        shots = self._shown(photos).sum(dim=0).float().clamp(min=1)
        weights = examples.weights[:, None].expand_as(examples.rows) / examples.rows.shape[1]
        wanted = weights * examples.labelled_as(self._rows) / shots[:, None, None]
        wanted *= wanted.sum(dim=(1, 2), keepdim=True).clamp(min=RAREST_SHARE) ** -BALANCE
        unlabelled = weights * (examples.rows == 0) / shots.mean()
        return Term(examples, unlabelled + wanted.sum(dim=0), wanted), shots

    def _memory_term(self, photos: Term, solver: Solver, hosting: Tensor) -> Term | None:
        """The stored features keep their classes, but for those that seem to be of a fitted one."""
        if self._memory and not self._stored:
            given = (self._model, self._head, self._rows, self._memory, photos.examples)
            self._stored = replayed(*given)
        if not (stored := self._stored):
            return None
        rows, settings = stored.rows, self._settings
        each = torch.where(rows == 0, settings.background_weight, settings.weight)
        claimed = torch.sigmoid((solver.margins(stored) - SIFT_MARGIN) / SIFT_WIDTH)
        hidden = (claimed * hosting[:, rows]).amax(dim=0)
        weights = each * stored.weights[:, None] * (1 - hidden)
        return Term(stored, weights, weights * stored.labelled_as(self._rows))


def _with_found(memory: Term, photos: Term, solver: Solver, sought: Tensor) -> Term:
    """`memory`, with stored background as a fitted class where the present solution is sure of it.

    Those are other objects of the class, from the old photos, which a few new ones cannot show.
    """
    stored = memory.examples
    margins = solver.margins(stored).mean(dim=2, keepdim=True).expand_as(stored.margins)
    found = torch.sigmoid((margins - FOUND_MARGIN) / SIFT_WIDTH) * sought[:, None, None]
    found *= (stored.rows == 0) & (margins == margins.amax(dim=0))
    counts, totals = (part.sum(dim=(1, 2), keepdim=True) for part in (found, photos.wanted))
    wanted = FOUND_WEIGHT * totals * found / counts.clamp(min=FEWEST_FOUND)
    weights = memory.weights * (1 - found.amax(dim=0)) + wanted.sum(dim=0)
    return Term(stored, weights, memory.wanted + wanted)
