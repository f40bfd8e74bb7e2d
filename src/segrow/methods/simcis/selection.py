"""SimCIS's consistent selection loss (Eq. 6), and its decoder distillation."""

from typing import ClassVar

from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from segrow.methods.base import LIGHT, SELECTED, Batch, Component, Forward, Step, Tuning
from segrow.models.mask2former.simcis_decoder import SimcisDecoder
from segrow.utils.settings import Settings


class SelectionSettings(Settings):
    weight: float = Field(2, ge=0)
    temperature: PositiveFloat = 1
    decoder_weight: float = Field(0, ge=0)
    """The weight of a loss on the classes that both decoders give the teacher's cells."""
    decoder_temperature: PositiveFloat = 1


class ConsistentSelection(Component):
    """At the cells that the teacher selects, the student must suggest the same classes."""

    name = "csl"
    families = (SELECTED,)
    settings_type = SelectionSettings
    settings: SelectionSettings
    tuning: ClassVar[Tuning] = {f"{LIGHT}/*": {"csl.weight": 8}}

    def begin_step(self, step: Step) -> None:
        self._decoder = step.student.part(SimcisDecoder)

    def losses(self, batch: Batch, forward: Forward) -> dict[str, Tensor]:
        settings, teacher, inputs = self.settings, forward.teacher, forward.student.inputs
        logits = self._decoder.classify(self._decoder.features_at(inputs, teacher.selected))
        selection = class_divergence(logits, teacher.logits[0], settings.temperature)
        losses = {"selection": settings.weight * selection}
        if settings.decoder_weight:
            logits = self._decoder(inputs, teacher.selected).logits[-1]
            decoded = class_divergence(logits, teacher.logits[-1], settings.decoder_temperature)
            losses["decoder"] = settings.decoder_weight * decoded
        return losses


def class_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """KL over the teacher's classes, from logits (B, N, rows): summed over N, averaged over B."""
    ours, theirs = (
        (logits[..., 1 : teacher.shape[-1]] / temperature).log_softmax(dim=-1)
        for logits in (student, teacher)
    )
    return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
