"""Methods by name. Each is a preset: one supervised objective and a list of components."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from segrow.errors import SegrowError, unknown
from segrow.methods.component import Component
from segrow.methods.mib import UnbiasedDistillation
from segrow.methods.objectives import Objective, cross_entropy, unbiased_cross_entropy
from segrow.methods.pseudo import PseudoLabels
from segrow.methods.replay import Replay
from segrow.methods.saf import Saf
from segrow.settings import merge


@dataclass(frozen=True)
class Method:
    components: tuple[type[Component], ...] = ()
    objective: Objective = cross_entropy
    settings: Mapping[str, Any] = field(default_factory=dict)


JOINT = "joint"

METHODS = {
    "finetune": Method(),
    JOINT: Method(),
    "pseudo": Method((PseudoLabels,)),
    "mib": Method((UnbiasedDistillation,), unbiased_cross_entropy),
    "replay": Method((PseudoLabels, Replay)),
    "replay-16": Method((PseudoLabels, Replay), settings={"replay.samples": 16}),
    "replay-128": Method((PseudoLabels, Replay), settings={"replay.samples": 128}),
    "saf": Method((PseudoLabels, Saf)),
    "saf-unaligned": Method((PseudoLabels, Saf), settings={"saf.align": False}),
}


def all_components() -> dict[str, type[Component]]:
    return {kind.name: kind for method in METHODS.values() for kind in method.components}


def find_method(name: str, family: str) -> Method:
    """Look up `a`, or compose `a+b`: all components, under plain cross-entropy if either is."""
    parts = []
    for part in name.split("+"):
        if part not in METHODS:
            raise unknown("method", part, METHODS)
        parts.append(METHODS[part])
    components = tuple(dict.fromkeys(kind for part in parts for kind in part.components))
    if any(family not in kind.families for kind in components):
        raise SegrowError(f"The method {name} does not fit a {family} model.")
    objectives = [part.objective for part in parts]
    objective = cross_entropy if cross_entropy in objectives else objectives[0]
    return Method(components, objective, merge(*(part.settings for part in parts)))
