"""Starting a new class's prototype from the features of its cells."""

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from segrow.methods.base import IGNORED_ROW, SELECTED, Component, Step
from segrow.methods.simcis.virtual_queries import VirtualQueries
from segrow.models.mask2former.geometry import ids_at
from segrow.models.mask2former.simcis_decoder import SimcisDecoder
from segrow.utils.settings import Settings


class ImprintSettings(Settings):
    margin: float = Field(8, ge=0)
    """By how much a class's mean cell outscores the mean of all else, in logits."""
    shrinkage: PositiveFloat = 1
    """What is added to each feature's variance, as a multiple of the mean variance."""


class Imprint(Component):
    """Matching gives a prototype one positive for each object, so a few images leave it noisy.
    Here every cell of the class counts, against the other cells and the stored queries.
    """

    name = "imprint"
    families = (SELECTED,)
    settings_type = ImprintSettings
    settings: ImprintSettings

    @torch.no_grad()
    def begin_step(self, step: Step) -> None:
        assert step.teacher
        decoder, row_count = step.student.part(SimcisDecoder), len(step.student.rows)
        moments = _cell_moments(step, decoder)
        if (bank := step.component(VirtualQueries)) and bank.queues:
            stored = decoder.classifier_input(torch.cat(list(bank.queues.values())))
            unlabelled = stored.new_zeros(len(stored), dtype=torch.long)
            moments += moments_of(stored, unlabelled, row_count) / len(stored)
        for row in range(len(step.teacher.rows), row_count):
            weight, bias = discriminant(moments, row, row_count, self.settings.shrinkage)
            decoder.classifier.weight[row] += self.settings.margin * weight
            decoder.classifier.bias[row] += self.settings.margin * bias


def moments_of(features: Tensor, rows: Tensor, row_count: int) -> Tensor:
    """The sum of v v' over v = (one-hot row, feature). Its blocks are counts, sums and products."""
    vectors = torch.cat([functional.one_hot(rows, row_count), features.float()], dim=1)
    return vectors.T @ vectors


def discriminant(
    moments: Tensor, row: int, row_count: int, shrinkage: float
) -> tuple[Tensor, Tensor]:
    """Fisher's weight and bias, which score the mean of `row` 1/2 and that of the rest -1/2.

    They are 0 if either has no cell.
    """
    counts, sums = moments.diagonal()[:row_count], moments[:row_count, row_count:]
    count, total = counts.sum(), sums.sum(dim=0)
    if not 0 < counts[row] < count:
        return torch.zeros_like(total), torch.zeros_like(count)
    covariance = moments[row_count:, row_count:] / count - total.outer(total) / count**2
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean())
    own, rest = sums[row] / counts[row], (total - sums[row]) / (count - counts[row])
    weight = torch.linalg.solve(covariance, own - rest)
    weight /= weight @ (own - rest)
    return weight, -weight @ (own + rest) / 2


def _cell_moments(step: Step, decoder: SimcisDecoder) -> Tensor:
    """The moments of the step's cells, divided by their number so that the bank weighs as much."""
    total, row_count = torch.zeros(()), len(step.student.rows)
    for batch in step.epoch():
        inputs = step.student.run(batch.images).inputs
        with step.student.arithmetic():
            cells = decoder.classifier_input(decoder.features_at(inputs))
        rows = ids_at(batch.pixel_rows(), inputs.anchors[:, :2].expand(len(cells), -1, -1))
        valid = rows != IGNORED_ROW
        total = total + moments_of(cells[valid], rows[valid], row_count)
    return total / total.diagonal()[:row_count].sum().clamp(min=1)
