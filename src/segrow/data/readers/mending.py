"""What to write in a class list so that it fits the values in the masks."""

from collections.abc import Mapping, Sequence

from segrow.data.names import BACKGROUND, is_background, is_void
from segrow.data.readers.class_lists import YAML_SUFFIXES, ClassList
from segrow.data.sample import by_value

MOST_STRAYS = 12
"""The most unknown mask values that are not put down to blurring."""


def mending_advice(classes: ClassList, values: Sequence[int]) -> str:
    """What to add to the class list, for a mask with these values of which some have no name."""
    names, file = classes.names, classes.path
    strays = [value for value in values if value not in by_value(names)]
    if len(strays) > MOST_STRAYS:
        return "Was it resized with smoothing, or once a JPEG? Make it again from the original."
    has_rest = any(is_background(name) or is_void(name) for name in names.values())
    if not has_rest and 0 in names and strays == [len(names)]:
        shifted = {0: BACKGROUND} | {value + 1: name for value, name in names.items()}
        if not classes.numbered and not _is_tree(classes):
            return f"If 0 is none of the classes, add '{BACKGROUND}' as the first line of {file}."
        return f"If 0 is none of the classes, {_written(classes, shifted)}."
    if strays == [0] and not has_rest:
        return f"If 0 is none of the classes, {adding(classes, {0: BACKGROUND})}."
    ordered = [names[value] for value in sorted(names)]
    ordered = [BACKGROUND] * (not has_rest and len(values) == len(names) + 1) + ordered
    if len(ordered) == len(values) and ordered[0] == names.get(values[0]):
        spread = {v: name for v, name in zip(values, ordered, strict=True) if names.get(v) != name}
        if names.keys().isdisjoint(spread):
            return f"If the values go in the order of the names, {adding(classes, spread)}."
    if len(ordered) == len(values):
        spread = dict(zip(values, ordered, strict=True))
        return f"If the values go in the order of the names, {_written(classes, spread)}."
    unnamed = dict.fromkeys(strays, "NAME")
    return f"With each one's class or 'ignore' for NAME, {adding(classes, unnamed)}."


def adding(classes: ClassList, names: Mapping[int, str]) -> str:
    """How to give these values these names, as part of a sentence."""
    if _is_tree(classes):
        return _written(classes, {**classes.names, **names})
    return f"add to {classes.path} {quoted_lines(names)}"


def quoted_lines(names: Mapping[int, str]) -> str:
    lines = ", ".join(f"'{value} = {name}'" for value, name in names.items())
    return f"the line{'s' * (len(names) > 1)} {lines}"


def _written(classes: ClassList, names: Mapping[int, str]) -> str:
    if not _is_tree(classes):
        return f"replace what {classes.path} holds by {quoted_lines(names)}"
    pairs = ", ".join(f'"{value}": "{name}"' for value, name in sorted(names.items()))
    return f"""write in {classes.path} '"names": {{{pairs}}}'"""


def _is_tree(classes: ClassList) -> bool:
    return classes.path.suffix.lower() in (*YAML_SUFFIXES, ".json")
