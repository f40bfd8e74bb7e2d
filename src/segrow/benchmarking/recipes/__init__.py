"""Recipes: a protocol, a class order and the settings to run them with."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from segrow.benchmarking.domains import Domain, RunData
from segrow.benchmarking.scenario import (
    PlannedStep,
    Protocol,
    group_classes,
    limit_shots,
    plan_steps,
    plan_visits,
)
from segrow.data.names import find_classes
from segrow.data.sample import Task
from segrow.methods import default_model
from segrow.utils.errors import SegrowError, unknown
from segrow.utils.files import PathLike, existing
from segrow.utils.settings import Names, Settings, Tree, merge, validate
from segrow.utils.yaml_text import read_yaml

FOLDER = Path(__file__).parent


class Scenario(Settings):
    protocol: Protocol
    classes: Names = ()
    """The classes in the order of learning. By default, the data set's own."""
    steps: tuple[NonNegativeInt, ...] = Field(min_length=1)
    """How many classes each step adds. A step that brings a new domain may add none."""
    order: str | None = None
    """The name of an entry of `orders`, by which the classes are rearranged."""
    orders: dict[str, tuple[int, ...]] = Field(default_factory=dict, exclude=True)
    """Named lists of positions in `classes`, from 0."""
    shuffle_from: int | None = Field(None, ge=0)
    """The seed shuffles the classes from this position on. 0 gives a wholly random order."""
    order_seed: int | None = Field(None, ge=0)
    """The seed of a shuffled class order, instead of the run's seed."""
    exclusive: Names = ()
    """The classes of step 1 that no later image shows, in the saf protocol."""
    shots: PositiveInt | None = Field(None, exclude_if=lambda shots: shots is None)
    """Each later step gets at most this many images of each of its classes, drawn by the seed."""
    domains: dict[str, Domain] = Field(default_factory=dict, exclude_if=lambda given: not given)
    """Kinds of images by name, which are scored apart."""
    visits: Names = Field((), exclude_if=lambda given: not given)
    """The domain that each step trains on."""

    @model_validator(mode="after")
    def _every_step_has_labels(self) -> Self:
        if len(self.visits) != len(self.steps) * bool(self.domains):
            raise ValueError("visits must name one of the domains for each step")
        if strays := [name for name in self.visits if name not in self.domains]:
            raise ValueError(f"visits names {strays[0]}, which is not among the domains")
        if self.domains and self.protocol == "saf":
            raise ValueError("the saf protocol takes no domains")
        relabelling = {self.visits.index(n) for n in self._relabelled() if n in self.visits} - {0}
        for step, size in enumerate(self.steps):
            if not size and step not in relabelling:
                raise ValueError(f"step {step + 1} adds no class, and labels none in a new domain")
        return self

    def _relabelled(self) -> list[str]:
        return [name for name, domain in self.domains.items() if domain.labels == "all"]

    def plan(self, data: RunData, seed: int) -> list[PlannedStep]:
        """Each step's classes and images."""
        classes = self.ordered_classes(data.training.classes, data.training.name)
        shown = [entry.classes for entry in data.summaries]
        order_seed = seed if self.order_seed is None else self.order_seed
        groups = group_classes(classes, self.steps, self.shuffle_from, order_seed)
        exclusive = find_classes(self.exclusive, classes, "the recipe")
        choose = partial(plan_steps, protocol=self.protocol, seed=seed, exclusive=exclusive)
        visits = (data.image_domains, groups, self.visits, self._relabelled(), choose)
        plan = plan_visits(shown, *visits) if self.domains else choose(shown, groups)
        return limit_shots(plan, shown, self.shots, seed) if self.shots else plan

    def in_order(self, number: int) -> "Scenario":
        """The scenario in its named class order of that `number` from 0, or in a random one."""
        if self.orders:
            if number >= len(self.orders):
                raise SegrowError(f"The recipe has only {len(self.orders)} orders.")
            return self.model_copy(update={"order": list(self.orders)[number]})
        pinned = [i + 1 for i, name in enumerate(self.classes) if name in self.exclusive]
        start = max(pinned, default=0) if self.shuffle_from is None else self.shuffle_from
        return self.model_copy(update={"shuffle_from": start, "order_seed": number})

    def ordered_classes(self, known: Sequence[str], where: str) -> list[str]:
        """The classes, as the data spells them, before any shuffle."""
        classes = find_classes(self.classes or known, known, where)
        if sum(self.steps) != len(classes):
            raise SegrowError(
                f"The steps add {sum(self.steps)} classes, but there are {len(classes)}."
            )
        if self.order is not None:
            if self.order not in self.orders:
                raise unknown("order", self.order, self.orders)
            if sorted(self.orders[self.order]) != list(range(len(classes))):
                raise SegrowError(f"The order {self.order} must hold each class's position once.")
            classes = [classes[position] for position in self.orders[self.order]]
        fixed = classes[: self.steps[0]][: self.shuffle_from]
        if self.protocol == "saf" and set(find_classes(self.exclusive, known, where)) - set(fixed):
            raise SegrowError("Exclusive classes must be in step 1, and not be shuffled.")
        return classes


class Recipe(Settings):
    name: str
    scenario: dict[str, Any]
    task: Task = "semantic"
    model: str | dict[Task, str] | None = None
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings under a pattern for "model", "model/task" or "model/task/family", each with
    sections `first` and `later`."""
    methods: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    """More such settings for single methods, such as a baseline's own schedule. They win."""

    def model_for(self, task: Task, methods: Sequence[str]) -> str:
        named = self.model.get(task) if isinstance(self.model, dict) else self.model
        return named or default_model(task, methods)

    def scenario_with(self, changes: object) -> Scenario:
        if not isinstance(changes, Mapping):
            raise SegrowError("'scenario' is a section. Write scenario.protocol=disjoint, for one.")
        return validate(Scenario, merge(self.scenario, changes))

    def settings_for(self, model: str, task: Task, method: str = "", family: str = "") -> Tree:
        """The recipe's settings for method `a` or `a+b`, on a network of that `family`."""
        tables = [self.settings, *(self.methods.get(part, {}) for part in method.split("+"))]
        layers = [
            tree
            for table in tables
            for pattern, tree in table.items()
            if fnmatchcase("/".join((model, task, family)[: 1 + pattern.count("/")]), pattern)
        ]
        return merge(*layers)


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
