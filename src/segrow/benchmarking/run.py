"""One run of a protocol: take the planned steps, share step 1 and reuse what is finished."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from segrow.benchmarking.domains import RunData
from segrow.benchmarking.folders import write_result_files
from segrow.benchmarking.jobs import Job, last_record, plan_jobs
from segrow.benchmarking.recipes import Scenario
from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.sample import Task
from segrow.metrics.scores import Scores, mean
from segrow.models.folder import ModelState, load_state, save_state
from segrow.report.subjects import RESULTS, run_subjects
from segrow.report.writing import write_page
from segrow.training.checkpoint import Checkpoint
from segrow.training.config import StepConfig
from segrow.training.scoring import score_model
from segrow.training.step import run_step
from segrow.utils.distributed import SINGLE_PROCESS, process_group, using_group
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import PathLike, read_json
from segrow.utils.progress import log
from segrow.utils.settings import Tree
from segrow.utils.workspace import Workspace

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunPlan:
    """The data of a run, and each method's steps."""

    scenario: Scenario
    task: Task
    holdout: int | None
    data: RunData
    jobs: Mapping[str, Sequence[Job]]
    base_classes: Mapping[str, frozenset[str]]
    """Each method's classes of step 1, which its seed may have drawn."""


def plan_run(
    scenario: Scenario,
    configs: Mapping[str, tuple[StepConfig, StepConfig]],
    source: PathLike,
    holdout: int | None,
    run: Path,
) -> RunPlan:
    """Check the data and plan every step, without writing to the folder `run`."""
    task, *others = {first.training.task for first, _ in configs.values()}
    if others:
        raise SegrowError("The methods of one run must share a task.")
    data = RunData.open(source, scenario.domains, holdout, task)
    classes = scenario.ordered_classes(data.training.classes, data.training.name)
    for config in (config for pair in configs.values() for config in pair):
        config.check_classes(data.training.classes)
    shown = frozenset[str]().union(*(entry.classes for entry in data.summaries))
    if absent := [name for name in classes if name not in shown]:
        log.warning("No training image shows %s.", listed(absent))

    jobs, base_classes = {}, {}
    for name, pair in configs.items():
        plan = scenario.plan(data, pair[0].training.seed)
        jobs[name] = plan_jobs(run / name, plan, pair, data)
        base_classes[name] = frozenset((BACKGROUND, *plan[0].classes))
    return RunPlan(scenario, task, holdout, data, jobs, base_classes)


def run_once(recipe: str, plan: RunPlan, workspace: Workspace) -> Tree:
    run, overwrite, data, jobs = workspace.out, workspace.overwrite, plan.data, plan.jobs
    header = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe,
        "scenario": plan.scenario.model_dump(mode="json"),
        "task": plan.task,
        "holdout": plan.holdout,
        "data": data.digest,
        "future_classes": "unlabelled in training, and not scored until they are learned",
        "background": _background_rule(data.training, plan.task),
    }
    table = _earlier_results(run, header, [j for js in jobs.values() for j in js], overwrite)
    for name, steps in jobs.items():
        rows = list(_run_method(steps, data, plan.base_classes[name], workspace))
        average = mean(row["all"] for row in rows)
        table[name] = {"model": steps[0].config.model, "avg": average, "steps": rows}
        write_results(run, header | {"methods": table})
    if not process_group().rank:
        with using_group(SINGLE_PROCESS):
            results = read_json(run / RESULTS)
            write_page(run / "report.html", run_subjects(run), data.held_out, results)
    return header | {"methods": table}


def write_results(run: Path, results: Tree) -> None:
    process_group().lead(lambda: write_result_files(run, results))


def _background_rule(data: Dataset, task: Task) -> str:
    if not data.has_background:
        return "not a class: only labelled pixels are scored"
    return "not scored, and a segment on it is false" if task == "panoptic" else "a base class"


def _earlier_results(run: Path, header: Tree, jobs: Sequence[Job], overwrite: bool) -> Tree:
    """The results that stay valid. Refuses to replace any that were made differently."""
    earlier = read_json(run / RESULTS) if (run / RESULTS).exists() else header
    comparable = isinstance(earlier, dict) and all(earlier.get(k) == v for k, v in header.items())
    comparable = comparable and "runs" not in earlier
    stale = [job.folder for job in jobs if last_record(job.folder) and not job.is_finished()]
    if not overwrite and (stale or not comparable):
        raise SegrowError(
            f"{stale[0] if stale else run} was made with other data or settings. "
            "Choose another folder, or pass --overwrite."
        )
    return dict(earlier.get("methods", {})) if comparable else {}


def _run_method(
    jobs: Sequence[Job], data: RunData, base_classes: frozenset[str], workspace: Workspace
) -> Iterator[Tree]:
    """Yield each step's row of results."""
    for number, job in enumerate(jobs, 1):
        if not job.is_finished():
            before = jobs[number - 2].folder if number > 1 else None
            place = "/".join(job.folder.resolve().parts[-3:])
            logs = job.folder.parent / "logs" / f"{job.folder.name}.csv"
            checkpoint = Checkpoint(workspace, place, job.fingerprint, logs)
            save_state(_run_job(job, before, data, checkpoint), job.folder)
            checkpoint.discard()
        record = last_record(job.folder)
        assert record
        assert record.scores
        scores, name = _grouped(record.scores, base_classes), job.folder.parent.name
        figures = (name, number, len(jobs), scores["all"] or 0, scores["metric"])
        log.info("%s, step %d of %d: %.1f %s", *figures)
        known = {name for one in jobs[: number - 1] for name in one.planned.classes}
        row = scores | {
            "added": [name for name in record.classes if name not in known],
            "images": record.images,
            "iterations": record.settings["iterations"],
            "seconds": record.seconds,
            "memory_bytes": record.memory_bytes,
        }
        yield row | ({"trained_on": list(job.planned.domains)} if job.visited else {})


def _grouped(scores: Tree, base_classes: frozenset[str]) -> Tree:
    """Stored scores, with `base` and `new` by the protocol's step 1, even for `joint`."""
    grouped = scores | Scores(scores["metric"], scores["classes"], base_classes).as_json()
    domains = {name: _grouped(own, base_classes) for name, own in scores.get("domains", {}).items()}
    return grouped | ({"domains": domains} if domains else {})


def _run_job(job: Job, before: Path | None, run: RunData, checkpoint: Checkpoint) -> ModelState:
    device, data = job.config.training.device, run.training.subset(job.planned.images)
    if before is None and (shared := _same_first_step(job)):
        donor = load_state(shared, device)
        donor.segmenter.network.settings = job.config.network
        state = run_step(None, data, job.planned.classes, job.config, trained=donor.segmenter)
        state = state.numbered(None, data.category_ids, data.colours).noting(
            seconds=donor.steps[0].seconds
        )
        if job.predicts_like(shared):
            return state.noting(fingerprint=job.fingerprint, scores=donor.steps[0].scores)
    else:
        previous = load_state(before, device) if before else None
        state = run_step(previous, data, job.planned.classes, job.config, checkpoint=checkpoint)
        state = state.numbered(previous, data.category_ids, data.colours)
    return state.noting(fingerprint=job.fingerprint, scores=_scores(state, run, job.visited))


def _scores(state: ModelState, data: RunData, visited: Sequence[str]) -> Tree:
    """With domains, each is scored, and a class's score is its mean over the `visited` ones."""
    if not visited:
        return score_model(state, data.held_out).as_json()
    domains = {name: score_model(state, part) for name, part in data.held_out_domains.items()}
    seen = [domains[name] for name in visited]
    names = dict.fromkeys(name for scores in seen for name in scores.classes)
    classes = {name: mean(scores.classes.get(name) for scores in seen) for name in names}
    overall = Scores(seen[0].metric, classes, seen[0].base_classes).as_json()
    return overall | {"domains": {name: scores.as_json() for name, scores in domains.items()}}


def _same_first_step(job: Job) -> Path | None:
    for folder in sorted(job.folder.parents[1].glob("*/step-1")):
        if (record := last_record(folder)) and record.fingerprint == job.fingerprint:
            return folder
    return None
