"""SimCIS's consistent selection loss (Eq. 6), and its decoder distillation."""

from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from segrow.methods.base import SELECTED, Batch, Component, Forward, Step
from segrow.models.mask2former.network import Mask2Former
from segrow.utils.settings import Settings


class SelectionSettings(Settings):
    weight: float = Field(2, ge=0)
    temperature: PositiveFloat = 1
    decoder_weight: float = Field(0, ge=0)
    """Above 0, the student also decodes the teacher's cells, and their classes are compared."""
    decoder_temperature: PositiveFloat = 1


class ConsistentSelection(Component):
    """At the cells that the teacher selects, the student must suggest the same classes."""

    name = "csl"
    families = (SELECTED,)
    settings_type = SelectionSettings
    settings: SelectionSettings

    def begin_step(self, step: Step) -> None:
        assert isinstance(step.student.network, Mask2Former)
        self._decoder = step.student.network.selecting_decoder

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
