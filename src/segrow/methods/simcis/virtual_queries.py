"""SimCIS's virtual queries (Eq. 7 to 11): stored queries that stand in for absent classes."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.base import (
    LIGHT,
    SELECTED,
    Batch,
    Component,
    Forward,
    Step,
    Tuning,
    match_queries,
)
from segrow.methods.mask_pseudo import MaskPseudoLabels, MaskPseudoSettings
from segrow.methods.simcis.query_codes import pack, unpack
from segrow.models.mask2former.class_losses import focal_loss
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.matcher import Matching
from segrow.models.mask2former.simcis_decoder import SimcisDecoder
from segrow.models.transfer import send
from segrow.utils.distributed import process_group
from segrow.utils.settings import Settings

DEFAULT_LENGTH = 80


class VirtualQuerySettings(Settings):
    per_image: int = Field(5, ge=0)
    """Virtual queries replayed for each image."""
    length: int | None = Field(None, ge=1)
    """Queries stored for each class. By default as many as before, and at first 80."""
    exponent: float = Field(0.5, ge=0)
    """How strongly the classes that the new images lack are favoured (Eq. 9)."""


class VirtualQueries(Component):
    name = "vq"
    families = (SELECTED,)
    settings_type = VirtualQuerySettings
    keeps_memory = True
    settings: VirtualQuerySettings
    tuning: ClassVar[Tuning] = {f"{LIGHT}/*": {"vq.per_image": 40}}

    def __init__(self, settings: VirtualQuerySettings) -> None:
        super().__init__(settings)
        self._length = settings.length or DEFAULT_LENGTH
        self.queues: dict[int, Tensor] = {}
        """The newest matched queries (n, D) of each classifier row, oldest first."""

    def begin_step(self, step: Step) -> None:
        self._decoder, self._device = step.student.part(SimcisDecoder), step.student.device
        self.load_state(self.state())
        self._old_rows = step.old_rows
        self._weights = np.zeros(len(self._old_rows))
        if self.settings.per_image:
            counts = count_pseudo_segments(step)[self._old_rows]
            self._weights = sampling_weights(counts, self.settings.exponent)

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        weights = self._weights * [row in self.queues for row in self._old_rows]
        count = self.settings.per_image * len(batch.ids)
        if not weights.any():
            return {}
        rng = np.random.default_rng(batch.seed)
        rows = rng.choice(self._old_rows, count, p=weights / weights.sum()).tolist()
        queries = torch.stack(
            [self.queues[r][int(rng.integers(len(self.queues[r])))] for r in rows]
        )
        logits = self._decoder.classify_virtual(queries)
        loss = focal_loss(logits, send(rows, self._device))
        matching = forward.matching(batch)
        return {"virtual": matching.class_weight * loss / matching.segment_count}

    def after_update(self, batch: Batch, forward: Forward) -> None:
        own, own_rows = _matched(forward.student, forward.matching(batch))
        group = process_group()
        for queries, rows in group.exchange((own.cpu() if group.size > 1 else own, own_rows)):
            self.enqueue(send(queries, self._device), rows)

    def state(self) -> dict[str, Tensor]:
        return {str(row): queue for row, queue in self.queues.items()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self.queues = {int(row): queue.to(self._device) for row, queue in state.items()}

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        """Step 1 is trained without components, so its queries are collected afterwards."""
        for batch in () if step.teacher else step.epoch():
            output = step.student.run(batch.images)
            with step.student.arithmetic():
                self.enqueue(*_matched(output, match_queries(step, batch, output)))
            if sum(map(len, self.queues.values())) == self._length * len(step.classes):
                break

    def enqueue(self, queries: Tensor, rows: np.ndarray) -> None:
        for row in np.unique(rows).tolist():
            own = queries[send(np.flatnonzero(rows == row), queries.device)]
            self.queues[row] = torch.cat([self.queues.get(row, own[:0]), own])[-self._length :]

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        self.queues = {row: queue for row, queue in self.queues.items() if row not in rows}

    def memory(self) -> dict[str, Tensor]:
        if not self.queues:
            return {}
        queues = dict(sorted(self.queues.items()))
        return pack(torch.cat(list(queues.values()))) | {
            "sizes": torch.tensor([(row, len(queue)) for row, queue in queues.items()]),
            "length": torch.tensor(self._length),
        }

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        self._length = self.settings.length or int(memory["length"])
        rows, sizes = memory["sizes"].T.tolist()
        queues = (queue[-self._length :] for queue in unpack(memory).split(sizes))
        self.queues = dict(zip(rows, queues, strict=True))


def _matched(output: QueryOutput, matching: Matching) -> tuple[Tensor, np.ndarray]:
    """Eq. 8: the decoder's input for each query that its last layer matched, and its row."""
    pairs = matching.on_host[matching.on_host[:, 1] == len(output.logits) - 1]
    image, _, query, _, _ = send(pairs, output.queries.device).unbind(dim=1)
    return output.queries.detach()[image, query].float(), pairs[:, -1]


def count_pseudo_segments(step: Step) -> np.ndarray:
    """How many segments of each row the teacher finds in one pass over the step's images."""
    assert step.teacher
    labeller = step.component(MaskPseudoLabels) or MaskPseudoLabels(MaskPseudoSettings())
    counts = np.zeros(len(step.student.rows))
    labeller.begin_step(step)
    for batch in step.epoch():
        with step.teacher.arithmetic():
            rows = labeller.label(batch, step.teacher.run(batch.images)).rows
        counts += np.bincount(rows[:, batch.rows.shape[1] :].flatten().cpu(), minlength=len(counts))
    return counts


def sampling_weights(counts: np.ndarray, exponent: float) -> np.ndarray:
    """SimCIS Eq. 9: how often to replay each class, with 1 added to each count."""
    return np.asarray(((counts + 1).sum() / (counts + 1)) ** exponent)
