"""Recipes: a protocol, a class order and the settings to run them with."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from segrow.data.names import name_key
from segrow.errors import SegrowError, unknown
from segrow.files import PathLike, existing
from segrow.models import DEFAULT_ARCHITECTURE
from segrow.scenario import Protocol
from segrow.settings import Names, Settings, Tree, merge, read_yaml, validate

FOLDER = Path(__file__).parent


class Scenario(Settings):
    protocol: Protocol
    classes: Names
    """In the order of learning."""
    steps: tuple[PositiveInt, ...] = Field(min_length=1)
    """How many classes each step adds."""
    shuffle_from: int | None = Field(None, ge=0)
    """The seed shuffles the classes from this position on. 0 gives a wholly random order."""
    exclusive: Names = ()
    """For the saf protocol: classes of step 1 that no later image shows."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        keys = [name_key(name) for name in self.classes]
        if len(set(keys)) != len(keys):
            raise ValueError("a class is listed twice")
        if sum(self.steps) != len(keys):
            raise ValueError(f"the steps add {sum(self.steps)} classes, but {len(keys)} are listed")
        fixed = keys[: self.steps[0]][: self.shuffle_from]
        if self.protocol == "saf" and any(name_key(name) not in fixed for name in self.exclusive):
            raise ValueError("exclusive classes must be in step 1, and not be shuffled")
        return self


class Recipe(Settings):
    name: str
    scenario: dict[str, Any]
    model: str = DEFAULT_ARCHITECTURE
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By pattern of model names. In each, `first` and `later` hold settings for those steps."""

    def scenario_with(self, changes: object) -> Scenario:
        if not isinstance(changes, Mapping):
            raise SegrowError("'scenario' is a section. Write scenario.protocol=disjoint, for one.")
        return validate(Scenario, merge(self.scenario, changes))

    def settings_for(self, model: str) -> Tree:
        return merge(*(tree for key, tree in self.settings.items() if fnmatchcase(model, key)))


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def find_recipe(name: PathLike) -> Recipe:
    """A recipe by name, or from a YAML file."""
    return validate(Recipe, _read(name))


def _read(name: PathLike) -> Mapping[str, Any]:
    if Path(name).suffix in (".yaml", ".yml"):
        path = existing(name)
    elif name in recipe_names():
        path = FOLDER / f"{name}.yaml"
    else:
        raise unknown("recipe", str(name), recipe_names())
    tree = read_yaml(path)
    parent = tree.pop("extends", None)
    if parent is not None and parent not in recipe_names():
        raise unknown("recipe", str(parent), recipe_names(), str(path))
    return merge(_read(parent) if parent else {}, tree, {"name": path.stem})
