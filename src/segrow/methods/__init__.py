"""Methods by name. Each is a preset: one supervised objective and a list of components."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from segrow.errors import SegrowError, unknown
from segrow.methods.component import DENSE, LEARNED, PATCH, PER_PIXEL, SELECTED, Component
from segrow.methods.graft import Graft
from segrow.methods.mask_pseudo import MaskPseudoLabels
from segrow.methods.mib import UnbiasedDistillation
from segrow.methods.objectives import (
    Objective,
    cross_entropy,
    mask_classification,
    soft_labels,
    unbiased_cross_entropy,
)
from segrow.methods.old_rows import OldRows
from segrow.methods.pseudo import PseudoLabels
from segrow.methods.replay import Replay
from segrow.methods.saf import Saf
from segrow.methods.selection import ConsistentSelection
from segrow.methods.virtual_queries import VirtualQueries
from segrow.settings import merge


@dataclass(frozen=True)
class Method:
    components: tuple[type[Component], ...] = ()
    objective: Objective = cross_entropy
    settings: Mapping[str, Any] = field(default_factory=dict)


JOINT = "joint"
BEST_METHODS = {PATCH: "graft", PER_PIXEL: "mib", SELECTED: "simcis", LEARNED: "pseudo"}
"""The default for each family of networks."""

PER_PIXEL_METHODS = {
    "finetune": Method(),
    JOINT: Method(),
    "pseudo": Method((PseudoLabels,)),
    "mib": Method((UnbiasedDistillation,), unbiased_cross_entropy),
    "replay": Method((PseudoLabels, Replay)),
    "replay-16": Method((PseudoLabels, Replay), settings={"replay.samples": 16}),
    "replay-128": Method((PseudoLabels, Replay), settings={"replay.samples": 128}),
    "saf": Method((PseudoLabels, Saf)),
    "saf-unaligned": Method((PseudoLabels, Saf), settings={"saf.align": False}),
    "graft": Method((Graft,), soft_labels),
    "graft-strict": Method((Graft,), soft_labels, {"graft.strict": True}),
}

QUERY_METHODS = {
    name: Method((OldRows, *components), mask_classification)
    for name, components in {
        "finetune": (),
        JOINT: (),
        "pseudo": (MaskPseudoLabels,),
        "replay": (MaskPseudoLabels, Replay),
        "csl": (MaskPseudoLabels, ConsistentSelection),
        "vq": (MaskPseudoLabels, VirtualQueries),
        "simcis": (MaskPseudoLabels, ConsistentSelection, VirtualQueries),
    }.items()
}


def methods_for(family: str) -> dict[str, Method]:
    return PER_PIXEL_METHODS if family in DENSE else QUERY_METHODS


def all_components() -> dict[str, type[Component]]:
    methods = (*PER_PIXEL_METHODS.values(), *QUERY_METHODS.values())
    return {kind.name: kind for method in methods for kind in method.components}


def find_method(name: str, family: str) -> Method:
    """Look up `a`, or compose `a+b`: all components, under plain cross-entropy if either is."""
    fitting = {
        known: method
        for known, method in methods_for(family).items()
        if all(family in kind.families for kind in method.components)
    }
    parts = []
    for part in name.split("+"):
        if part in fitting:
            parts.append(fitting[part])
        elif part in PER_PIXEL_METHODS or part in QUERY_METHODS:
            choices = ", ".join(fitting)
            raise SegrowError(
                f"The method {part} does not fit a {family} model. These do: {choices}."
            )
        else:
            raise unknown("method", part, fitting)
    components = tuple(dict.fromkeys(kind for part in parts for kind in part.components))
    objectives = [part.objective for part in parts]
    objective = cross_entropy if cross_entropy in objectives else objectives[0]
    return Method(components, objective, merge(*(part.settings for part in parts)))
