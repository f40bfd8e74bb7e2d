"""`bench --dry-run`: each step's data and resolved settings, and an estimate of its time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from segrow.benchmarking.domains import RunData
from segrow.benchmarking.jobs import Job
from segrow.benchmarking.run import RunPlan
from segrow.methods.base import Batch, Forward, Step
from segrow.models.devices import find_device
from segrow.models.folder import ModelState
from segrow.training.scoring import score_model
from segrow.training.step import run_step
from segrow.utils.settings import Tree

TIMED_ITERATIONS, TIMED_IMAGES, CPU_BATCH = 3, 2, 2


def describe_run(plan: RunPlan) -> Tree:
    """Each method's steps. A step 1 that an earlier method has trained takes no time."""
    methods, trained = {}, dict[str, ModelState]()
    for name, jobs in plan.jobs.items():
        seconds = _estimates(jobs, plan.data, trained)
        config = jobs[0].config
        methods[name] = {
            "model": config.model,
            "parts": [kind.name for kind in config.method.components],
            "network": config.network.model_dump(mode="json"),
            "steps": [_described(job, own) for job, own in zip(jobs, seconds, strict=True)],
        }
    return methods


def _described(job: Job, seconds: float) -> Tree:
    return {
        "classes": list(job.planned.classes),
        "trained_on": list(job.planned.domains),
        "images": len(job.planned.images),
        "iterations": job.config.training.iterations,
        "estimated_seconds": seconds,
        "settings": job.config.as_json(),
    }


def _estimates(jobs: Sequence[Job], data: RunData, trained: dict[str, ModelState]) -> list[float]:
    """Seconds for each job: its iterations, and one pass over its images and the scored ones.

    `trained` holds the first steps that were timed so far, by fingerprint.
    """
    first, *later = jobs
    paces = [0.0]
    is_shared = first.fingerprint in trained
    if not is_shared:
        trained[first.fingerprint], paces[0] = _rehearse(first, None, data)
    if later:
        paces += [_rehearse(later[0], trained[first.fingerprint], data)[1]] * len(later)
    scored = data.held_out.spread(TIMED_IMAGES)
    started = time.perf_counter()
    score_model(trained[first.fingerprint], scored)
    an_image = (time.perf_counter() - started) / len(scored)
    seconds = [
        pace * (job.config.training.iterations or 0)
        + an_image * (len(job.planned.images) + len(data.held_out))
        for job, pace in zip(jobs, paces, strict=True)
    ]
    return [0 if is_shared else seconds[0], *seconds[1:]]


def _rehearse(job: Job, previous: ModelState | None, data: RunData) -> tuple[ModelState, float]:
    """Take a few iterations from random weights. Gives the model, and an iteration's seconds."""
    config, moments = job.config, list[float]()
    training, on_card = config.training, find_device(config.training.device).type == "cuda"

    def timed(step: Step, batch: Batch, forward: Forward) -> Tensor:
        if on_card:
            torch.cuda.synchronize()
        moments.append(time.perf_counter())
        return config.method.objective(step, batch, forward)

    # A CPU's time grows with the batch, so a small one will do. Devices share a batch.
    share = max(1, training.batch_size // (training.devices or 1))
    size = share if on_card or config.network.trains_on == "patches" else min(share, CPU_BATCH)
    brief = replace(
        config.with_training(iterations=TIMED_ITERATIONS, batch_size=size),
        method=replace(config.method, objective=timed),
        network=config.network.model_copy(update={"pretrained": False, "weights": None}),
    )
    images = data.training.subset(job.planned.images).spread(TIMED_IMAGES)
    state = run_step(previous, images, job.planned.classes, brief, remember=not previous)
    return state, min((b - a for a, b in pairwise(moments)), default=0) * share / size
