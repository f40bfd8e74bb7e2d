"""ECLIPSE (Kim et al., 2024): a step trains its own prompts and heads, and "no object"."""

from segrow.methods.base import PROMPTED, Component, Step
from segrow.models.mask2former.prompted_decoder import PromptedDecoder


class PromptTuning(Component):
    name = "eclipse"
    families = (PROMPTED,)

    def begin_step(self, step: Step) -> None:
        step.refuse_known_classes("eclipse")
        step.student.network.requires_grad_(False)
        decoder = step.student.part(PromptedDecoder)
        for part in (decoder.groups[-1], decoder.no_object):
            part.requires_grad_(True)
