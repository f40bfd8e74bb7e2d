"""Planning the steps that a method takes through a recipe."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from segrow.benchmarking.domains import RunData
from segrow.benchmarking.recipes import Recipe
from segrow.benchmarking.scenario import PlannedStep
from segrow.methods import JOINT, has_usual_first_step
from segrow.models.dino.network import DinoSettings
from segrow.models.folder import MANIFEST, StepRecord, read_manifest
from segrow.training.config import StepConfig, for_stage
from segrow.training.patch_pool import most_pooled
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import digest
from segrow.utils.settings import Tree, merge, parse_assignments


@dataclass(frozen=True)
class Job:
    """One step of one method."""

    folder: Path
    planned: PlannedStep
    config: StepConfig
    fingerprint: str
    """A digest of all that decides the weights. Methods that can share step 1 agree on it."""
    visited: tuple[str, ...] = ()
    """The domains of this step and of those before it."""

    def is_finished(self) -> bool:
        record = last_record(self.folder)
        return (
            record is not None
            and record.fingerprint == self.fingerprint
            and record.settings == self.config.as_json()
            and self.predicts_like(self.folder)
        )

    def predicts_like(self, folder: Path) -> bool:
        """Whether the model in `folder` turns its outputs into predictions as this job's does."""
        return self.config.network.for_prediction.items() <= read_manifest(folder).network.items()


def last_record(folder: Path) -> StepRecord | None:
    return read_manifest(folder).steps[-1] if (folder / MANIFEST).exists() else None


def resolve_configs(
    recipe: Recipe, given: Tree, name: str, compared: Sequence[str] = ()
) -> tuple[StepConfig, StepConfig]:
    """The settings of the first and of the later steps, for a name like `saf@saf.alpha=0.1`.

    The methods that it is `compared` with get the same default model.
    """
    if "/" in name or "\\" in name:
        raise SegrowError(f"'{name}' will name a folder, so it cannot hold a slash.")
    method, *assignments = name.split("@")
    own = parse_assignments(assignments)
    chosen = merge(given, own)
    task = chosen.get("task", recipe.task)
    methods = [one.partition("@")[0] for one in (name, *compared)]
    model = str(chosen.get("model") or recipe.model_for(task, methods))
    preset = partial(recipe.settings_for, model, task, method)
    fixed = {"model": model, "method": method, "task": task}
    first, later = (
        StepConfig.resolve(
            merge(for_stage(given, first=f), for_stage(own, first=f), fixed), first=f, preset=preset
        )
        for f in (True, False)
    )
    if first.network != later.network:
        raise SegrowError("The network cannot differ between steps. Set network.* for all of them.")
    return first, later


def plan_jobs(
    folder: Path,
    plan: Sequence[PlannedStep],
    configs: tuple[StepConfig, StepConfig],
    data: RunData,
) -> list[Job]:
    (first, later), summaries = configs, data.summaries
    for number, planned in enumerate(plan, 1):
        if not planned.images:
            classes = listed(planned.classes)
            raise SegrowError(
                f"The protocol leaves no training image for step {number}: {classes}."
            )
    sizes = [[summaries[image].size for image in planned.images] for planned in plan]
    sized = [(later if index else first).sized_for(own) for index, own in enumerate(sizes)]
    if first.method_name == JOINT:
        totals = {"iterations": sum(config.training.iterations or 0 for config in sized)}
        if isinstance(dino := first.network, DinoSettings):
            totals["distinct_patches"] = sum(
                most_pooled(own, dino, config.training.distinct_patches)
                for own, config in zip(sizes, sized, strict=True)
            )
        plan = [_all_at_once(plan, data)]
        sized = [sized[0].with_training(**totals)]

    jobs: list[Job] = []
    network = first.network.model_dump(exclude=set(first.network.for_prediction))
    history: list[Any] = [data.digest, first.model, network]
    for number, (planned, config) in enumerate(zip(plan, sized, strict=True), 1):
        if len(planned.domains) == 1:
            config = config.with_training(domain=planned.domains[0])
        settings = config.as_json()
        history += [planned.classes, planned.images]
        history += [{key: value for key, value in settings.items() if key not in config.sections}]
        method = [config.method_name, settings]
        if not has_usual_first_step(config.method, first.network.family):
            history += [*method, _source_of(config.method.objective)]
        fingerprint = digest([history, method] if jobs else history)
        visited = tuple(dict.fromkeys(name for one in plan[:number] for name in one.domains))
        jobs.append(Job(folder / f"step-{number}", planned, config, fingerprint, visited))
        history += method
    return jobs


def _all_at_once(plan: Sequence[PlannedStep], data: RunData) -> PlannedStep:
    """The one step of `joint`: all classes, on all images of the visited domains that show one."""
    classes = tuple(dict.fromkeys(name for planned in plan for name in planned.classes))
    domains = tuple(dict.fromkeys(name for planned in plan for name in planned.domains))
    images = (
        index
        for index, entry in enumerate(data.summaries)
        if not entry.classes.isdisjoint(classes)
        and (not domains or data.image_domains[index] in domains)
    )
    return PlannedStep(classes, tuple(images), domains)


def _source_of(objective: Any) -> str:
    """A plug-in's objective as text, so that a run notices when it is edited."""
    with suppress(OSError, TypeError):
        return inspect.getsource(getattr(objective, "func", objective))
    return ""
