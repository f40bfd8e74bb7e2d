"""A new domain trains the whole head again, while stored features keep their old outputs."""

from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from segrow.methods.base import Batch, Step
from segrow.methods.baselines.mib import unbiased_distillation
from segrow.methods.graft.memory import FeatureMemory
from segrow.models.dino.head import PatchHead
from segrow.models.dino.network import Patches
from segrow.models.transfer import send

BATCHES_FOR_STATISTICS = 16
MOST_MIXED = 0.5
"""The largest share of another stored feature in a replayed one."""
WEIGHTS = (0.3, 3)
"""The least and the most that the memory weighs against the photos."""
REPLAYING = 73


class Retraining:
    """What `graft` adds to the loop in a step that changes domain."""

    def __init__(self, step: Step, memory: FeatureMemory) -> None:
        self.step, self._memory = step, memory
        self._kept = (~memory.held_out).nonzero()[:, 0].numpy()
        rows = memory.rows.numpy()[self._kept]
        self._totals = (1 / np.bincount(rows)[rows]).cumsum()
        self._weight = float(np.clip((step.earlier_images / len(step.samples)) ** 0.5, *WEIGHTS))

    def renormalise(self) -> None:
        """Let the new domain count in the head's normalisation as much as each earlier one."""
        batches = islice(self.step.epoch(), BATCHES_FOR_STATISTICS)
        features = torch.cat([cast(Patches, batch.images).features for batch in batches])
        self.step.student.part(PatchHead).renormalise(features, 1 / (len(self._memory.names) + 1))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The student's distance from the teacher, on as many stored features as new patches.

        A few thousand features would be learned by heart, so each is mixed with another. No
        pixels are stored, so they borrow the batch's.
        """
        if not len(self._kept):
            return {}
        student, teacher, own = self.step.student, self.step.teacher, cast(Patches, batch.images)
        assert teacher
        rng, count = np.random.default_rng([batch.seed, REPLAYING]), len(own.features)
        drawn = self._kept[self._totals.searchsorted(rng.random(count) * self._totals[-1])]
        features = self._memory.features(torch.from_numpy(drawn))
        shares = torch.from_numpy(rng.random((count, 1), np.float32)) * MOST_MIXED
        mixed = send(features.lerp(features.roll(1, 0), shares), student.device)
        stored = own._replace(features=mixed)
        wanted = teacher.run(stored._replace(gains=None)).logits
        logits = student.network.training_output(stored).logits
        cost = unbiased_distillation(logits, wanted, range(1, len(teacher.rows)))
        return {"memory": self._weight * len(teacher.rows) * cost}


def completed_rows(step: Step, batch: Batch) -> Tensor:
    """Each pixel's row. The teacher names unlabelled ones, by the classes that the step lacks."""
    rows = batch.pixel_rows()
    if not (step.teacher and step.old_rows):
        return rows
    candidates = send([0, *step.old_rows], rows.device)
    logits = step.teacher.run(cast(Patches, batch.images)._replace(gains=None)).logits
    return rows.where(rows != 0, candidates[logits[:, candidates].argmax(dim=1)])
