"""Renaming and dropping a trained model's classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from segrow.data.names import BACKGROUND, find_classes, name_key
from segrow.inference.host import Host
from segrow.inference.parting import Parting
from segrow.methods import all_components
from segrow.models.folder import ModelState, StepRecord
from segrow.utils.errors import SegrowError


def edited(state: ModelState, renames: Mapping[str, str], drops: Sequence[str]) -> ModelState:
    """A copy with classes renamed and dropped, both by their present names. The weights stay."""
    segmenter = state.segmenter
    known = [name for name in segmenter.predicted_classes if name != BACKGROUND]
    dropped = find_classes(drops, known, "the model")
    wanted = {
        find_classes([old], known, "the model")[0]: new.strip() for old, new in renames.items()
    }
    if both := [name for name in dropped if name in wanted]:
        raise SegrowError(f"{both[0]} cannot be both renamed and dropped.")
    kept = {name: wanted.get(name, name) for name in known if name not in dropped}
    if len(kept) + segmenter.has_background < 2:
        raise SegrowError("That would leave the model with nothing to tell apart.")
    host, rows = _edited_host(segmenter.host, kept), segmenter.rows
    hidden = {name: f"(dropped row {rows[name]})" for name in dropped if name in rows}
    names = {name: hidden.get(name, kept.get(name, name)) for name in segmenter.classes}
    _check_distinct([BACKGROUND, *kept.values()])

    colours = zip(segmenter.predicted_classes, state.pipeline().card.palette, strict=True)
    memory = dict(state.memory)
    for name, kind in all_components().items():
        if name in memory:
            component = kind(kind.settings_type())
            component.remember(memory[name])
            component.forget([rows[name] for name in hidden], kept)
            memory[name] = component.memory()
    return ModelState(
        state.architecture,
        replace(
            segmenter,
            classes=tuple(names.values()),
            things=frozenset(names[name] for name in segmenter.things),
            dropped=segmenter.dropped.union(hidden.values()),
            host=host,
            partings=tuple(_renamed_parting(one, kept) for one in segmenter.partings),
        ),
        tuple(_renamed(step, names) for step in state.steps),
        {name: tensors for name, tensors in memory.items() if tensors},
        {kept[name]: id for name, id in state.category_ids.items() if name in kept},
        {kept[name]: colour for name, colour in colours if name in kept},
    )


def _edited_host(host: Host | None, kept: Mapping[str, str]) -> Host | None:
    if not host:
        return None
    outputs = tuple(kept.get(name, BACKGROUND) for name in host.outputs)
    if BACKGROUND in outputs and BACKGROUND not in host.outputs:
        raise SegrowError(
            "The adopted model has no background to give a dropped class's pixels to."
        )
    return replace(host, outputs=outputs)


def _renamed_parting(parting: Parting, kept: Mapping[str, str]) -> Parting:
    return replace(
        parting, classes={kept[n]: one for n, one in parting.classes.items() if n in kept}
    )


def _check_distinct(names: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if name_key(name) in seen:
            raise SegrowError(f"Two classes would be named '{name}'. A model cannot merge classes.")
        seen.add(name_key(name))


def _renamed(step: StepRecord, names: Mapping[str, str]) -> StepRecord:
    """A step's record under the new names. Its scores are from before, and keep the old ones."""
    classes = tuple(names[name] for name in step.classes)
    return step.model_copy(update={"classes": classes, "fingerprint": None})
