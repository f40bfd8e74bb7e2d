"""Mask pseudo-labels: the teacher's confident segments join the targets of a query network."""

from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field
from torch.nn.utils.rnn import pad_sequence

from segrow.data.sample import IGNORE, UNLABELLED
from segrow.methods.base import (
    EXCLUSIVE,
    LEARNED,
    LIGHT,
    SELECTED,
    Batch,
    Component,
    Forward,
    Step,
    Tuning,
)
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.inference import LEAST_SHARE_WON, find_segments
from segrow.models.network import Segments
from segrow.utils.settings import Settings

DEFAULT_THRESHOLD = 0.35


class MaskPseudoSettings(Settings):
    threshold: float | None = Field(default=None, ge=0, le=1)
    """The score that a segment needs. By default 0.35, or 0 if every pixel has some class."""
    least_share: float = Field(default=LEAST_SHARE_WON, ge=0, le=1)
    """The share of its mask that a pseudo-label must keep against the labels and its rivals."""
    on_stored: bool = True
    """Whether images from a memory are labelled too."""


class MaskPseudoLabels(Component):
    name = "masks"
    families = (SELECTED, LEARNED, EXCLUSIVE)
    settings_type = MaskPseudoSettings
    settings: MaskPseudoSettings
    tuning: ClassVar[Tuning] = {f"{LIGHT}/*": {"masks.threshold": 0.3}}

    def begin_step(self, step: Step) -> None:
        self._step, student = step, step.student
        self._semantic = student.task == "semantic"
        fills_frame = self._semantic and not student.has_background
        default = 0 if fills_frame else DEFAULT_THRESHOLD
        self._threshold = default if self.settings.threshold is None else self.settings.threshold

    def edit_batch(self, batch: Batch, forward: Forward) -> Batch:
        return self.label(batch, forward.teacher)

    def label(self, batch: Batch, teacher: QueryOutput) -> Batch:
        """Append the teacher's segments to the batch's."""
        found = [self._segments(batch, teacher, i) for i in range(len(batch.ids))]
        ids = torch.stack([segments.ids for segments in found])
        rows = pad_sequence([segments.rows for segments in found], batch_first=True)
        if not self.settings.on_stored:
            own = batch.is_own(self._step)
            ids, rows = ids.masked_fill(~own[:, None, None], UNLABELLED), rows * own[:, None]
        return replace(
            batch,
            ids=torch.where(ids >= 0, ids + batch.rows.shape[1], batch.ids),
            rows=torch.cat([batch.rows, rows], dim=1),
        )

    def _segments(self, batch: Batch, teacher: QueryOutput, image: int) -> Segments:
        truth = batch.ids[image]
        ids, rows, scores = find_segments(
            teacher,
            image,
            (truth.shape[0], truth.shape[1]),
            self._threshold,
            taken=truth >= 0,
            ignored=truth == IGNORE,
            overlaps="score" if self._semantic else "lead",
            least_share=self.settings.least_share,
        )
        if not len(rows):
            return Segments(ids, rows, scores)
        # Where a class was looked for, the labels already hold all of its segments.
        rows = rows.masked_fill(batch.labelled[image, rows], 0)
        positions = torch.arange(len(rows), device=rows.device)
        if self._semantic:  # One segment a class: all join the first of theirs.
            first = (rows[:, None] == rows).byte().argmax(dim=1)
            ids = torch.where(ids >= 0, first[ids], ids)
            rows = rows.masked_fill(first != positions, 0)
        return Segments(ids.masked_fill(rows[ids] == 0, UNLABELLED), rows, scores)
