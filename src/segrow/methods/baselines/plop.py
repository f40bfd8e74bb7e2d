"""PLOP's pseudo-labels (Douillard et al., 2021): only those that the teacher is sure of."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from segrow.methods.base import IGNORED_ROW, PER_PIXEL, Batch, Component, Forward, Step
from segrow.methods.objectives import full_size
from segrow.models.network import PixelOutput

BINS, LOWEST_THRESHOLD = 100, 0.001


class SurePseudoLabels(Component):
    name = "plop"
    families = (PER_PIXEL,)

    def begin_step(self, step: Step) -> None:
        assert step.teacher
        rows = len(step.teacher.rows)
        counts = torch.zeros(rows * BINS, device=step.student.device)
        for batch in step.epoch():
            guesses, doubts = guess(step.teacher.run(batch.images), batch)
            cells = guesses * BINS + (doubts * BINS).long().clamp(0, BINS - 1)
            counts += cells[batch.pixel_rows() == 0].bincount(minlength=len(counts))
        self.thresholds = medians(counts.view(rows, BINS))

    def edit_batch(self, batch: Batch, forward: Forward) -> Batch:
        rows, (guesses, doubts) = batch.pixel_rows(), guess(forward.teacher, batch)
        free, sure = rows == 0, doubts < self.thresholds[guesses]
        rows = torch.where(free, guesses.masked_fill(~sure, IGNORED_ROW), rows)
        accepted = (free & sure).sum(dim=(1, 2)) / (free.sum(dim=(1, 2)) + 1e-6)
        # Its mean is over all pixels, ignored ones too.
        weights = accepted.masked_fill(~free.flatten(1).any(dim=1), 1) * (rows >= 0).float().mean()
        return replace(batch.with_pixel_rows(rows), image_weights=weights)


def guess(teacher: PixelOutput, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each pixel's best row, and the entropy there on the scale of the released code."""
    q = full_size(teacher, batch).softmax(dim=1)
    old, now = q.shape[1], batch.labelled.shape[1]
    doubts = torch.special.entr(q).sum(dim=1) / (old * math.log(old) * math.log(now))
    return q.masked_fill(batch.labelled[:, :old, None, None], -1).max(dim=1).indices, doubts


def medians(counts: Tensor) -> Tensor:
    """The medians of histograms (rows, BINS) over [0, 1], with values even within a bin."""
    below, half = counts.cumsum(dim=1) - counts, counts.sum(dim=1, keepdim=True) / 2
    filled = torch.where(counts > 0, ((half - below) / counts).clamp(0, 1), (below < half).float())
    return (filled.sum(dim=1) / BINS).clamp(min=LOWEST_THRESHOLD)
