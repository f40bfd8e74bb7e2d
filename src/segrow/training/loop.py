"""The one training loop. Nothing else calls backward or the optimiser."""

import math
import signal
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from segrow.methods.base import Batch, Component, Forward, Step
from segrow.models.network import Network
from segrow.training.batches import BatchSource
from segrow.training.checkpoint import Checkpoint, Progress, deferred_signals
from segrow.training.config import StepConfig
from segrow.training.launch import fabric_for
from segrow.training.logger import logger
from segrow.training.optimizer import make_optimizer, rate_factor
from segrow.utils.distributed import is_follower, process_group
from segrow.utils.errors import SegrowError
from segrow.utils.progress import CORES, read_ahead, track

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
    group = process_group()
    fabric, optimizer = fabric_for(device), make_optimizer(network, settings)
    full_rates = [parameters["lr"] for parameters in optimizer.param_groups]
    watched, fabric_optimizer = fabric.setup(_Watched(network), optimizer)
    student = network.training_output
    student = torch.compile(student) if settings.compile else student
    network.train().recomputes = settings.recompute
    if settings.freeze_batch_norm:
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()

    def update(batch: Batch, iteration: int) -> torch.Tensor:
        forward = Forward(step, batch.images, student)
        with step.student.arithmetic():
            for component in components:
                batch = component.edit_batch(batch, forward)
            loss: torch.Tensor = watched(
                partial(total_loss, step, config, components, batch, forward)
            )
        fabric.backward(loss)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm, foreach=True)
        for parameters, rate in zip(optimizer.param_groups, full_rates, strict=True):
            parameters["lr"] = rate * rate_factor(settings, iteration)
        fabric_optimizer.step()
        fabric_optimizer.zero_grad()
        for component in components:
            component.after_update(batch, forward)
        return loss

    progress, total = Progress(network, optimizer, components), settings.iterations
    start = checkpoint.restore(progress) if checkpoint else 0
    # On a CPU, loading threads would only take cores from the network.
    threads = 0 if device.type == "cpu" else min(CORES, MOST_LOADING_THREADS)
    batches = read_ahead(partial(_load, source, device), range(start, total), threads)
    title, shown = f"Step {step.number}, {config.method_name}", dict[str, float]()
    logs = checkpoint.logs if checkpoint else None
    with deferred_signals(enabled=bool(checkpoint)) as stops, logger(logs, start) as note:
        for done, batch in enumerate(track(batches, total, title, shown, start), start + 1):
            loss = update(replace(batch, progress=(done - 1) / total), done - 1)
            stopping = bool(stops) and group.size == 1
            # Reading the loss makes a GPU wait, so it is not read every time.
            if done % ITERATIONS_BETWEEN_CHECKS == 0 or done == total:
                losses, signalled = zip(*group.exchange((loss.item(), bool(stops))), strict=True)
                shown["loss"], stopping = _finite(sum(losses) / len(losses), done), any(signalled)
                note(done, shown["loss"], settings.learning_rate * rate_factor(settings, done - 1))
            if checkpoint and (stopping or done == total or checkpoint.is_due()):
                checkpoint.save(progress, done)
            if stopping:
                stops.append(signal.SIGINT)  # For a process that only heard of it.
                break
    network.eval()
    # Each process has kept batch-norm statistics of its own.
    statistics = group.lead(lambda: [buffer.cpu() for buffer in network.buffers()])
    for buffer, leaders in zip(network.buffers(), statistics, strict=True):
        buffer.copy_(leaders)


class _Watched(nn.Module):
    """DDP learns from a forward pass which gradients to wait for. Components run parts of the
    network by themselves, so the pass that it watches is the whole loss.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, compute_loss: Callable[[], torch.Tensor]) -> torch.Tensor:
        return compute_loss()


def total_loss(
    step: Step, config: StepConfig, components: Sequence[Component], batch: Batch, forward: Forward
) -> torch.Tensor:
    loss = config.method.objective(step, batch, forward)
    for component in components:
        loss = sum(component.losses(batch, forward).values(), loss)
    return loss


def _load(source: BatchSource, device: torch.device, iteration: int) -> Batch:
    try:
        return source(iteration).to(device)
    except SegrowError as error:
        if is_follower():  # No other process has read this file.
            raise OSError(str(error)) from None
        raise


def _finite(loss: float, iteration: int) -> float:
    if not math.isfinite(loss):
        raise SegrowError(
            f"The loss was {loss} at iteration {iteration}, so this step was not saved. "
            "Lower the rate with --set learning_rate=..."
        )
    return loss
