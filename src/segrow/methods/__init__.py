"""Methods by name. Each is a preset: one supervised objective and a list of components."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from segrow.methods.base import (
    EXCLUSIVE,
    LEARNED,
    LIGHT,
    PATCH,
    PER_PIXEL,
    PROMPTED,
    SELECTED,
    SEPARATE,
    Component,
    Tuning,
)
from segrow.methods.baselines.balconpas import Backtrace, balanced_mask_classification
from segrow.methods.baselines.cil import labels_or_teacher
from segrow.methods.baselines.comformer import QueryDistillation, unbiased_mask_classification
from segrow.methods.baselines.eclipse import PromptTuning
from segrow.methods.baselines.ewf import WeightFusion
from segrow.methods.baselines.mib import UnbiasedDistillation
from segrow.methods.baselines.plop import SurePseudoLabels
from segrow.methods.baselines.pod import LocalPod
from segrow.methods.baselines.proportional_memory import ProportionalMemory
from segrow.methods.baselines.replay import Replay
from segrow.methods.baselines.ssul import Ssul, SsulMemory, binary_cross_entropy
from segrow.methods.graft import Graft
from segrow.methods.mask_pseudo import MaskPseudoLabels
from segrow.methods.objectives import (
    Objective,
    cross_entropy,
    mask_classification,
    unbiased_cross_entropy,
)
from segrow.methods.pseudo import PseudoLabels
from segrow.methods.saf.collage import Collage, new_or_not
from segrow.methods.saf.foreground_replay import Saf
from segrow.methods.simcis.imprint import Imprint
from segrow.methods.simcis.old_rows import OldRows
from segrow.methods.simcis.selection import ConsistentSelection
from segrow.methods.simcis.virtual_queries import VirtualQueries
from segrow.models import DEFAULT_ARCHITECTURE
from segrow.utils.errors import SegrowError, unknown
from segrow.utils.settings import Tree, merge


@dataclass(frozen=True)
class Method:
    components: tuple[type[Component], ...] = ()
    objective: Objective = cross_entropy
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings that define the method. They win over the user's."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the method starts from, such as the network that it needs."""
    tuning: Tuning = field(default_factory=dict)

    def fits(self, family: str) -> bool:
        return all(family in kind.families for kind in self.components)


JOINT = "joint"
BEST_METHODS = {
    PATCH: "graft",
    PER_PIXEL: "mib",
    SELECTED: "simcis",
    LEARNED: "pseudo",
    SEPARATE: "ssul",
    EXCLUSIVE: "comformer",
    PROMPTED: "eclipse",
}
"""The default method for each family of networks. None stores pixels of training images."""
BEST_FOR_MODELS = {
    (LIGHT, SELECTED): "simcis-plus",
    (LIGHT, LEARNED): "pseudo+old-rows",
    (LIGHT, EXCLUSIVE): "comformer+old-rows",
}

_USUAL_AT_FIRST: tuple[Objective, ...] = (
    *(cross_entropy, unbiased_cross_entropy, new_or_not, labels_or_teacher),
    *(mask_classification, unbiased_mask_classification, balanced_mask_classification),
)
_SSUL = Method(
    (Ssul,), binary_cross_entropy, {"later.freeze_batch_norm": True}, {"network.heads": "separate"}
)
_COMFORMER = {"network.form": "exclusive", "masks": {"threshold": 0, "least_share": 0.5}}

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
    "saf-plus": Method((Saf, Collage, UnbiasedDistillation), new_or_not, {"saf.alpha": 0}),
    "plop": Method(
        (SurePseudoLabels, LocalPod),
        tuning={"deeplab*": {"later": {"learning_rate": 1e-4, "classifier_rate": 300}}},
    ),
    "ssul": _SSUL,
    "ssul-m": replace(_SSUL, components=(Ssul, SsulMemory)),
    "ewf": Method(
        (UnbiasedDistillation, OldRows, WeightFusion), unbiased_cross_entropy, {"old_rows.rate": 0}
    ),
    "cil": Method(objective=labels_or_teacher),
    "graft": Method((Graft,)),
    "graft-strict": Method((Graft,), settings={"graft.strict": True}),
}


def _for_queries(
    *components: type[Component],
    objective: Objective = mask_classification,
    light: Tree | None = None,
    **more: Any,
) -> Method:
    """A method for query networks, whose tuning for the light one is `light`."""
    return Method(components, objective, tuning={f"{LIGHT}/*": light or {}}, **more)


_SIMCIS = (MaskPseudoLabels, ConsistentSelection, VirtualQueries)

QUERY_METHODS = {
    "finetune": _for_queries(light={"later": {"learning_rate": 1e-5, "classifier_rate": 100}}),
    JOINT: _for_queries(light={"network.threshold": 0.1}),
    "pseudo": _for_queries(MaskPseudoLabels),
    "replay": _for_queries(MaskPseudoLabels, Replay),
    "csl": _for_queries(MaskPseudoLabels, ConsistentSelection),
    "vq": _for_queries(MaskPseudoLabels, VirtualQueries),
    "simcis": _for_queries(*_SIMCIS),
    "old-rows": _for_queries(OldRows),
    "simcis-plus": _for_queries(
        OldRows,
        *_SIMCIS,
        Imprint,
        defaults={"first.vq.length": 64},
        light={"network.threshold": 0.15},
    ),
    "mib": _for_queries(
        QueryDistillation,
        objective=unbiased_mask_classification,
        settings={"distil.adaptive": False},
        defaults=_COMFORMER,
        light={"distil.weight": 20},
    ),
    "plop": _for_queries(MaskPseudoLabels, LocalPod, defaults=_COMFORMER),
    "comformer": _for_queries(MaskPseudoLabels, QueryDistillation, defaults=_COMFORMER),
    "eclipse": _for_queries(
        PromptTuning,
        defaults={"network.form": "prompted", "later": {"class_weight": 10, "learning_rate": 5e-4}},
        light={"first": {"class_weight": 5, "classifier_rate": 1}},
    ),
    "balconpas": _for_queries(
        MaskPseudoLabels,
        Backtrace,
        ProportionalMemory,
        objective=balanced_mask_classification,
        settings={"masks.on_stored": False},
        defaults={"network.form": "learned", "masks.threshold": 0},
    ),
}


def add_method(name: str, *components: type[Component], objective: Objective | None = None) -> None:
    """Make `components` a method, for the families that all of them fit."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise SegrowError(f"A method's name is small letters, digits and hyphens, not '{name}'.")
    for kind in components:
        if all_components().get(kind.name, kind) is not kind:
            raise SegrowError(f"There already is a component named '{kind.name}'.")
    if name in PER_PIXEL_METHODS or name in QUERY_METHODS:
        raise SegrowError(f"There already is a method named '{name}'.")
    PER_PIXEL_METHODS[name] = Method(components, objective or cross_entropy)
    QUERY_METHODS[name] = _for_queries(*components, objective=objective or mask_classification)


def has_usual_first_step(method: Method, family: str) -> bool:
    """Whether the method's objective, without a teacher, is the usual one of its `family`."""
    if family == SEPARATE:
        return method.objective is binary_cross_entropy
    return method.objective in _USUAL_AT_FIRST


def methods_for(family: str) -> dict[str, Method]:
    return QUERY_METHODS if family.endswith("-query") else PER_PIXEL_METHODS


def default_model(task: object, methods: Iterable[str]) -> str:
    """The default network, unless a panoptic step's `methods`, such as `a+b`, need queries."""
    parts = {part for name in methods for part in name.split("+")}
    needs_queries = task == "panoptic" and parts & QUERY_METHODS.keys() - PER_PIXEL_METHODS.keys()
    return LIGHT if needs_queries else DEFAULT_ARCHITECTURE


def best_method(model: str, family: str) -> str:
    return BEST_FOR_MODELS.get((model, family)) or BEST_METHODS.get(family, "finetune")


def tuned(tuning: Tuning, model: str, family: str) -> list[Mapping[str, Any]]:
    """The layers of `tuning` that apply to a model."""
    return [layer for key, layer in tuning.items() if fnmatchcase(f"{model}/{family}", key)]


def continued_method(last: str, family: str) -> str | None:
    """The method of a model's `last` step, if it keeps a memory, which the default may not read."""
    parts = [methods_for(family).get(part) for part in last.split("+")]
    kinds = (kind for part in parts if part for kind in part.components)
    return last if all(parts) and any(kind.keeps_memory for kind in kinds) else None


def method_defaults(name: str, family: str) -> Tree:
    """The defaults of method `a` or `a+b`, which may change the network's family."""
    parts = (methods_for(family).get(part, Method()) for part in name.split("+"))
    return merge(*(part.defaults for part in parts))


def all_components() -> dict[str, type[Component]]:
    methods = (*PER_PIXEL_METHODS.values(), *QUERY_METHODS.values())
    return {kind.name: kind for method in methods for kind in method.components}


def find_method(name: str, family: str) -> Method:
    """Look up `a`, or compose `a+b`: all components, under plain cross-entropy if either is."""
    fitting = {known: one for known, one in methods_for(family).items() if one.fits(family)}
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
    if len(components) > 1 and (solver := next((k for k in components if k.solves), None)):
        raise SegrowError(
            f"{solver.name} is solved without batches, so no method composes with it."
        )
    objectives = [part.objective for part in parts]
    objective = cross_entropy if cross_entropy in objectives else objectives[0]
    settings, defaults = (merge(*(getattr(p, k) for p in parts)) for k in ("settings", "defaults"))
    patterns = dict.fromkeys(key for part in parts for key in part.tuning)
    tuning = {key: merge(*(part.tuning.get(key, {}) for part in parts)) for key in patterns}
    return Method(components, objective, settings, defaults, tuning)
