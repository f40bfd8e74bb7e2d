"""The one training loop. Nothing else calls backward or the optimiser."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import nn

from segrow.data.sample import Sample
from segrow.engine.batches import Batches
from segrow.engine.config import StepConfig, TrainingSettings
from segrow.errors import SegrowError
from segrow.methods.component import Component, Forward, Step
from segrow.models.network import Network
from segrow.models.precision import autocast
from segrow.progress import CORES, read_ahead, track

POLY_POWER = 0.9
MOMENTUM = 0.9
MOST_LOADING_THREADS = 8
ITERATIONS_BETWEEN_CHECKS = 10


def fit(
    step: Step, samples: Sequence[Sample], components: Sequence[Component], config: StepConfig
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
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(rate_factor, settings))
    student, fabric_optimizer = fabric.setup(network, optimizer)
    student.train()
    if settings.freeze_batch_norm:
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    # On a CPU, loading threads would only take cores from the network.
    threads = 0 if device.type == "cpu" else min(CORES, MOST_LOADING_THREADS)
    make_batch = Batches(step, samples, components, settings)
    batches = read_ahead(make_batch, range(settings.iterations), threads)
    title = f"Step {step.number}, {config.method_name}"
    shown: dict[str, float] = {}
    for done, loaded in enumerate(track(batches, settings.iterations, title, shown), 1):
        batch = replace(loaded, images=loaded.images.to(device), rows=loaded.rows.to(device))
        with autocast(settings.precision, device):
            forward = Forward(student(batch.images), partial(_run_teacher, step, batch.images))
            loss = config.method.objective(step, batch, forward.student)
            for component in components:
                loss = sum(component.losses(batch, forward).values(), loss)
        fabric.backward(loss)
        fabric_optimizer.step()
        fabric_optimizer.zero_grad()
        schedule.step()
        # Reading the loss makes a GPU wait, so it is not read every time.
        if done % ITERATIONS_BETWEEN_CHECKS == 0 or done == settings.iterations:
            shown["loss"] = _finite(loss.item(), done)
    network.eval()


def rate_factor(settings: TrainingSettings, iteration: int) -> float:
    """A linear warm-up times the poly schedule."""
    assert settings.iterations
    rise = min(1, (iteration + 1) / max(1, settings.warmup * settings.iterations))
    return float(rise * (1 - iteration / settings.iterations) ** POLY_POWER)


def _optimizer(network: Network, settings: TrainingSettings) -> torch.optim.Optimizer:
    shares = {
        network.backbone: settings.backbone_rate,
        network.classifier: settings.classifier_rate,
    }
    groups: list[dict[str, Any]] = [
        {"params": parameters, "lr": settings.learning_rate * shares.get(part, 1)}
        for part in network.children()
        if (parameters := list(part.parameters()))
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
    nesterov = settings.optimizer == "nesterov"
    return torch.optim.SGD(
        groups, momentum=MOMENTUM, weight_decay=settings.weight_decay, nesterov=nesterov, fused=True
    )


@torch.no_grad()
def _run_teacher(step: Step, images: torch.Tensor) -> Any:
    assert step.teacher
    return step.teacher.network(images)


def _finite(loss: float, iteration: int) -> float:
    if not math.isfinite(loss):
        raise SegrowError(
            f"The loss was {loss} at iteration {iteration}, so this step was not saved. "
            "Lower the rate with --set learning_rate=..."
        )
    return loss
