"""The one training loop. Nothing else calls backward or the optimiser."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from torch import nn

from segrow.engine.batches import BatchSource
from segrow.engine.checkpoint import Checkpoint, Progress, deferred_signals
from segrow.engine.config import StepConfig, TrainingSettings
from segrow.errors import SegrowError
from segrow.methods.component import Batch, Component, Forward, Step
from segrow.models.network import Network
from segrow.progress import CORES, read_ahead, track

POLY_POWER = 0.9
MOMENTUM = 0.9
MOST_LOADING_THREADS = 8
ITERATIONS_BETWEEN_CHECKS = 10


def fit(
    step: Step,
    source: BatchSource,
    components: Sequence[Component],
    config: StepConfig,
    checkpoint: Checkpoint | None,
) -> None:
    """Train `step.student` in place."""
    settings, network, device = config.training, step.student.network, step.student.device
    assert settings.iterations
    fabric = Fabric(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        plugins=[LightningEnvironment()],
    )
    optimizer = _optimizer(network, settings)
    full_rates = [group["lr"] for group in optimizer.param_groups]
    student, fabric_optimizer = fabric.setup(network, optimizer)
    student.train()
    if settings.freeze_batch_norm:
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    def update(batch: Batch, iteration: int) -> torch.Tensor:
        forward = Forward(partial(student, batch.images), partial(_run_teacher, step, batch.images))
        with step.student.arithmetic():
            for component in components:
                batch = component.edit_batch(batch, forward)
            loss = config.method.objective(step, batch, forward)
            for component in components:
                loss = sum(component.losses(batch, forward).values(), loss)
        fabric.backward(loss)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm, foreach=True)
        for group, rate in zip(optimizer.param_groups, full_rates, strict=True):
            group["lr"] = rate * rate_factor(settings, iteration)
        fabric_optimizer.step()
        fabric_optimizer.zero_grad()
        for component in components:
            component.after_update(batch, forward)
        return loss

    progress, total = Progress(network, optimizer, components), settings.iterations
    source.prepare()
    start = checkpoint.restore(progress) if checkpoint else 0
    # On a CPU, loading threads would only take cores from the network.
    threads = 0 if device.type == "cpu" else min(CORES, MOST_LOADING_THREADS)
    batches = read_ahead(source, range(start, total), threads)
    title, shown = f"Step {step.number}, {config.method_name}", dict[str, float]()
    with deferred_signals(enabled=bool(checkpoint)) as stops:
        for done, batch in enumerate(track(batches, total, title, shown, start), start + 1):
            loss = update(replace(batch.to(device), progress=(done - 1) / total), done - 1)
            # Reading the loss makes a GPU wait, so it is not read every time.
            if done % ITERATIONS_BETWEEN_CHECKS == 0 or done == total:
                shown["loss"] = _finite(loss.item(), done)
            stopping = bool(stops)
            if checkpoint and (stopping or done == total or checkpoint.is_due()):
                checkpoint.save(progress, done)
            if stopping:
                break
    network.eval()


def rate_factor(settings: TrainingSettings, iteration: int) -> float:
    """A linear warm-up, times tenfold drops or else the poly schedule."""
    assert settings.iterations
    rise = min(1, (iteration + 1) / max(1, settings.warmup * settings.iterations))
    done = iteration / settings.iterations
    if settings.drops:
        return rise * 0.1 ** sum(done >= drop for drop in settings.drops)
    return float(rise * (1 - done) ** POLY_POWER)


def _optimizer(network: Network, settings: TrainingSettings) -> torch.optim.Optimizer:
    multiples = dict.fromkeys(network.backbone.parameters(), settings.backbone_rate)
    multiples |= dict.fromkeys(network.class_parameters(), settings.classifier_rate)
    alike: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = settings.decay_vectors or not (parameter.dim() < 2 or name.endswith("embedding"))
        if parameter.requires_grad:
            alike.setdefault((multiples.get(parameter, 1), decays), []).append(parameter)
    groups: list[dict[str, Any]] = [
        {
            "params": parameters,
            "lr": settings.learning_rate * multiple,
            "weight_decay": settings.weight_decay * decays,
        }
        for (multiple, decays), parameters in alike.items()
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, fused=True)
    nesterov = settings.optimizer == "nesterov"
    return torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=nesterov, fused=True)


def _run_teacher(step: Step, images: Any) -> Any:
    assert step.teacher
    return step.teacher.run(images)


def _finite(loss: float, iteration: int) -> float:
    if not math.isfinite(loss):
        raise SegrowError(
            f"The loss was {loss} at iteration {iteration}, so this step was not saved. "
            "Lower the rate with --set learning_rate=..."
        )
    return loss
