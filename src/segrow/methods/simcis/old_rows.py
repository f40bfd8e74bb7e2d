"""Holding back the old classes' rows of a classifier that learns fast."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field

from segrow.methods.base import (
    EXCLUSIVE,
    LEARNED,
    LIGHT,
    PER_PIXEL,
    SELECTED,
    Batch,
    Component,
    Forward,
    Step,
    Tuning,
)
from segrow.utils.settings import Settings

_FAST_ROWS = {"learning_rate": 2e-6, "classifier_rate": 5000}
_UNSELECTED = {"learning_rate": 3e-6, "classifier_rate": 3000, "old_rows.rate": 0.01}


class OldRowSettings(Settings):
    rate: float = Field(1, ge=0, le=1)
    """The share of each update that they keep."""


class OldRows(Component):
    """A short step needs a high rate for new rows. At that rate Adam would also follow the faint,
    steady push that absent classes get as negatives, until their scores vanish.
    """

    name = "old_rows"
    families = (PER_PIXEL, SELECTED, LEARNED, EXCLUSIVE)
    settings_type = OldRowSettings
    settings: OldRowSettings
    tuning: ClassVar[Tuning] = {
        f"{LIGHT}/*": {"old_rows.rate": 2e-4, "later": _FAST_ROWS},
        **{f"{LIGHT}/{family}": {"later": _UNSELECTED} for family in (LEARNED, EXCLUSIVE)},
    }

    def begin_step(self, step: Step) -> None:
        self._parameters = step.student.network.class_parameters()
        self.load_state({})
        rates = [1 if name in step.classes else self.settings.rate for name in step.student.rows]
        row_count = max(map(len, self._parameters), default=0)
        rates += [1] * (row_count - len(rates))  # Rows for future classes.
        self._rates = torch.tensor(rates, dtype=torch.float32, device=step.student.device)

    def load_state(self, state: Mapping[str, torch.Tensor]) -> None:
        self._before = [parameter.detach().clone() for parameter in self._parameters]

    @torch.no_grad()
    def after_update(self, batch: Batch, forward: Forward) -> None:
        for parameter, before in zip(self._parameters, self._before, strict=True):
            rates = self._rates.view(-1, *[1] * (parameter.dim() - 1))
            parameter.copy_(before.lerp_(parameter, rates))
