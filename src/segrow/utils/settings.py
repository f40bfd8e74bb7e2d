"""Typed settings: layering, `key=value` text and readable validation errors."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from segrow.utils.errors import SegrowError, unknown
from segrow.utils.yaml_text import parse_yaml

Tree = dict[str, Any]
"""Settings before validation: nested dictionaries."""


def split_names(value: Any) -> Any:
    """Let a list of names be typed as `a,b`."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]


class Settings(BaseModel):
    """Base of every settings class: immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def named_classes(self) -> list[str]:
        """The class names among the values, which are checked against the data."""
        return []


SettingsT = TypeVar("SettingsT", bound=Settings)


def merge(*layers: Mapping[str, Any]) -> Tree:
    """Lay settings over each other, later layers winning. Keys may be dotted: `saf.alpha`."""
    merged: Tree = {}
    for layer in layers:
        for dotted, given in layer.items():
            key, _, rest = str(dotted).partition(".")
            value = {rest: given} if rest else given
            if isinstance(value, Mapping):
                below = merged.get(key)
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def parse_assignments(assignments: Iterable[str]) -> Tree:
    """Read `key=value` texts, whose values are YAML."""
    layers = []
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SegrowError(f"A setting is written key=value, not '{assignment}'.")
        layers.append({key.strip(): parse_yaml(value, f"The value of {key}")})
    return merge(*layers)


def validate(kind: type[SettingsT], tree: Any, elsewhere: Iterable[str] = ()) -> SettingsT:
    """Build `kind` from `tree`. `elsewhere` lists more keys to suggest for a misspelt one."""
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            raise unknown("setting", key, [*dotted_keys(kind), *elsewhere]) from None
        cause = problem["msg"].removeprefix("Value error, ")
        subject = f"Setting {key} cannot be {problem['input']!r}" if key else "Bad settings"
        if problem["type"] == "missing":
            subject = f"Setting {key} is missing"
        raise SegrowError(f"{subject}: {cause[0].lower()}{cause[1:]}.") from None


def dotted_keys(kind: type[BaseModel]) -> list[str]:
    """Every key of a settings class, those of its sections included."""
    keys = []
    for name, field in kind.model_fields.items():
        section = field.annotation
        if isinstance(section, type) and issubclass(section, BaseModel):
            keys += [f"{name}.{key}" for key in dotted_keys(section)]
        else:
            keys.append(name)
    return keys
