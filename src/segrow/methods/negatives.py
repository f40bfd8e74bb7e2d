"""Stored cells of the old images, which a new class must leave alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.component import SELECTED, Batch, Component, Forward, Step
from segrow.methods.query_codes import pack, unpack
from segrow.models.mask2former.matcher import focal_costs
from segrow.models.mask2former.network import Mask2Former
from segrow.models.transfer import send
from segrow.settings import Settings


class NegativeSettings(Settings):
    per_class: int = Field(40, ge=1)
    """How many cells each learned class adds to the memory."""
    per_image: int = Field(40, ge=1)
    """How many are replayed."""


class Negatives(Component):
    """Virtual queries are all objects. Nothing in them says what the old backgrounds were like,
    so a new class claims whatever of those resembles it.
    """

    name = "negatives"
    families = (SELECTED,)
    settings_type = NegativeSettings
    keeps_memory = True
    settings: NegativeSettings

    def __init__(self, settings: NegativeSettings) -> None:
        super().__init__(settings)
        self.cells: list[Tensor] = []

    def begin_step(self, step: Step) -> None:
        assert isinstance(step.student.network, Mask2Former)
        assert step.teacher
        self._decoder = step.student.network.selecting_decoder
        self._first_new = len(step.teacher.rows)
        self.cells = [cells.to(step.student.device) for cells in self.cells]

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        if not self.cells:
            return {}
        (cells,), rng = self.cells, np.random.default_rng([batch.seed, 1])
        drawn = rng.integers(len(cells), size=self.settings.per_image * len(batch.ids))
        logits = self._decoder.classify_virtual(cells[send(drawn, cells.device)])
        _, costs = focal_costs(logits[..., self._first_new :])
        scale = forward.matching.class_weight / forward.matching.segment_count
        return {"negatives": scale * costs.sum()}

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        wanted, rng, found = self.settings.per_class * len(step.classes), step.rng(), []
        each = -(-wanted // len(step.samples))
        for batch in step.epoch():
            queries = step.student.run(batch.images).queries.flatten(0, 1).float()
            found.append(queries[rng.permutation(len(queries))[: each * len(batch.ids)].tolist()])
            if sum(map(len, found)) >= wanted:
                break
        self.cells = [torch.cat([*self.cells, torch.cat(found)[:wanted]])]

    def memory(self) -> dict[str, Tensor]:
        return pack(self.cells[0]) if self.cells else {}

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        self.cells = [unpack(memory)]

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        """The cells have no labels, so a dropped class can only go with all of them."""
        if rows:
            self.cells = []
