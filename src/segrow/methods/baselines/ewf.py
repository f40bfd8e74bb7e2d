"""Endpoints weight fusion (Xiao et al., 2023): after a step, move back towards the teacher."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from segrow.methods.base import PER_PIXEL, Component, Step


class WeightFusion(Component):
    name = "ewf"
    families = (PER_PIXEL,)

    @contextmanager
    def training(self, step: Step) -> Iterator[None]:
        yield
        assert step.teacher
        trained, new = step.student.network.state_dict(), len(step.classes)
        kept = math.sqrt(new / (new + len(step.teacher.rows)))
        for name, before in step.teacher.network.state_dict().items():
            if before.is_floating_point():  # New rows have nothing to be blended with.
                trained[name][: len(before)].lerp_(before, 1 - kept)
