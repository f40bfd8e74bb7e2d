"""One run of a protocol: take the planned steps, share step 1 and reuse what is finished."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from segrow.benchmarking.folders import write_result_files
from segrow.benchmarking.jobs import Job, last_record, plan_jobs
from segrow.benchmarking.recipes import Scenario
from segrow.data.copies import held_out_part
from segrow.data.dataset import Dataset
from segrow.data.names import BACKGROUND
from segrow.data.readers import open_split
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.sample import Task
from segrow.data.scan import scan_checked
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
from segrow.utils.files import PathLike, digest, read_json
from segrow.utils.progress import log
from segrow.utils.settings import Tree
from segrow.utils.workspace import Workspace

FORMAT_VERSION = 1
HOLDOUT_RUN_LENGTH = 8


def run_once(
    recipe: str,
    scenario: Scenario,
    configs: Mapping[str, tuple[StepConfig, StepConfig]],
    data: PathLike,
    holdout: int | None,
    workspace: Workspace,
) -> Tree:
    run, overwrite = workspace.out, workspace.overwrite
    task, *others = {first.training.task for first, _ in configs.values()}
    if others:
        raise SegrowError("The methods of one run must share a task.")
    training, held_out = open_splits(data, holdout, task)
    classes = scenario.ordered_classes(training.classes, training.name)
    for config in (config for pair in configs.values() for config in pair):
        config.check_classes(training.classes)
    summaries = scan_checked(training)
    data_digest = digest([entry.digest for entry in (*summaries, *scan_checked(held_out))])
    shown = [entry.classes for entry in summaries]
    if absent := [name for name in classes if not any(name in found for found in shown)]:
        log.warning("No training image shows %s.", listed(absent))

    jobs, base_classes = {}, {}
    for name, pair in configs.items():
        plan = scenario.plan(shown, training, pair[0].training.seed)
        jobs[name] = plan_jobs(run / name, plan, pair, summaries, data_digest)
        base_classes[name] = frozenset((BACKGROUND, *plan[0].classes))

    header = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe,
        "scenario": scenario.model_dump(mode="json"),
        "task": task,
        "holdout": holdout,
        "data": data_digest,
        "future_classes": "unlabelled in training, and not scored until they are learned",
        "background": _background_rule(training, task),
    }
    table = _earlier_results(run, header, [j for js in jobs.values() for j in js], overwrite)
    for name, steps in jobs.items():
        rows = list(_run_method(steps, training, held_out, base_classes[name], workspace))
        average = mean(row["all"] for row in rows)
        table[name] = {"model": steps[0].config.model, "avg": average, "steps": rows}
        write_results(run, header | {"methods": table})
    if not process_group().rank:
        with using_group(SINGLE_PROCESS):
            write_page(run / "report.html", run_subjects(run), held_out, read_json(run / RESULTS))
    return header | {"methods": table}


def write_results(run: Path, results: Tree) -> None:
    process_group().lead(lambda: write_result_files(run, results))


def _background_rule(data: Dataset, task: Task) -> str:
    if not data.has_background:
        return "not a class: only labelled pixels are scored"
    return "not scored, and a segment on it is false" if task == "panoptic" else "a base class"


def open_splits(data: PathLike, holdout: int | None, task: Task) -> tuple[Dataset, Dataset]:
    training = open_split(data, None, TRAINING_SPLITS).for_task(task)
    if holdout is None:
        advice = "Score on a slice of the training images with --holdout 5."
        held_out = open_split(data, None, HELD_OUT_SPLITS, advice).for_task(task)
        return training, held_out_part(held_out, training, advice)
    if not 2 <= holdout <= len(training):
        raise SegrowError(f"--holdout must be from 2 to {len(training)}, the number of images.")
    # Runs of neighbours stay together: in video, the next frame would give the answer away.
    length = min(HOLDOUT_RUN_LENGTH, len(training) // holdout)
    held = {index for index in range(len(training)) if index // length % holdout == holdout // 2}
    kept = (index for index in range(len(training)) if index not in held)
    return training.subset(kept), training.subset(sorted(held))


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
    jobs: Sequence[Job],
    training: Dataset,
    held_out: Dataset,
    base_classes: frozenset[str],
    workspace: Workspace,
) -> Iterator[Tree]:
    """Yield each step's row of results."""
    for number, job in enumerate(jobs, 1):
        if not job.is_finished():
            before = jobs[number - 2].folder if number > 1 else None
            place = "/".join(job.folder.resolve().parts[-3:])
            logs = job.folder.parent / "logs" / f"{job.folder.name}.csv"
            checkpoint = Checkpoint(workspace, place, job.fingerprint, logs)
            save_state(_run_job(job, before, training, held_out, checkpoint), job.folder)
            checkpoint.discard()
        record = last_record(job.folder)
        assert record
        assert record.scores
        scores = Scores(record.scores["metric"], record.scores["classes"], base_classes)
        name = job.folder.parent.name
        log.info(
            "%s, step %d of %d: %.1f %s", name, number, len(jobs), scores.all or 0, scores.metric
        )
        yield (
            record.scores
            | scores.as_json()
            | {
                "added": list(record.classes),
                "images": record.images,
                "iterations": record.settings["iterations"],
                "seconds": record.seconds,
                "memory_bytes": record.memory_bytes,
            }
        )


def _run_job(
    job: Job, before: Path | None, training: Dataset, held_out: Dataset, checkpoint: Checkpoint
) -> ModelState:
    device, data = job.config.training.device, training.subset(job.planned.images)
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
    return state.noting(fingerprint=job.fingerprint, scores=score_model(state, held_out).as_json())


def _same_first_step(job: Job) -> Path | None:
    for folder in sorted(job.folder.parents[1].glob("*/step-1")):
        if (record := last_record(folder)) and record.fingerprint == job.fingerprint:
            return folder
    return None
