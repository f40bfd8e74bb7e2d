"""Starting or joining several processes, through Fabric."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed

from segrow.models.devices import find_device, trust_only_kernels
from segrow.training.config import TrainingSettings
from segrow.utils.distributed import LAUNCHED, ProcessGroup, using_group
from segrow.utils.errors import SegrowError

if TYPE_CHECKING:  # Importing it takes over a second, and `graft` and prediction do without.
    from lightning_fabric import Fabric

_joined: "tuple[Fabric, ProcessGroup] | None" = None
"""A process joins once, and stays."""


@contextmanager
def launched_processes(settings: TrainingSettings) -> Iterator[None]:
    """Within the block, `process_group()` is the processes that `devices` or torchrun asks for."""
    global _joined
    if not _joined and ((settings.devices or 1) > 1 or _is_under_torchrun()):
        _joined = _join(settings)
    if _joined and settings.devices not in (None, _joined[0].strategy.num_processes):  # type: ignore[attr-defined]
        raise SegrowError(
            f"This program already runs in another number of processes than {settings.devices}."
        )
    with using_group(_joined[1] if _joined else ProcessGroup()):
        yield


def fabric_for(device: torch.device) -> "Fabric":
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment

    trust_only_kernels()
    if _joined:
        return _joined[0]
    devices = [device.index] if device.type == "cuda" else 1
    return Fabric(accelerator=device.type, devices=devices, plugins=[LightningEnvironment()])


def _is_under_torchrun() -> bool:
    return distributed.is_available() and distributed.is_torchelastic_launched()


def _join(settings: TrainingSettings) -> "tuple[Fabric, ProcessGroup]":
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments.lightning import LightningEnvironment
    from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
    from lightning_fabric.strategies.ddp import DDPStrategy
    from lightning_fabric.utilities.imports import _IS_INTERACTIVE

    kind, launched = find_device(settings.device).type, _is_under_torchrun()
    count = int(os.environ["LOCAL_WORLD_SIZE"]) if launched else settings.devices or 1
    if _IS_INTERACTIVE:
        raise SegrowError("Several devices need a script or the command line, not a notebook.")
    if ":" in settings.device:
        raise SegrowError("With several devices, choose the cards in CUDA_VISIBLE_DEVICES.")
    if kind == "cuda" and count > (cards := torch.cuda.device_count()):
        raise SegrowError(f"{count} devices were asked for, but there are {cards} cards.")
    fabric = Fabric(
        accelerator=kind,
        devices=count,
        num_nodes=int(os.environ["WORLD_SIZE"]) // count if launched else 1,
        # Which parameters a loss reaches depends on the method and on the batch.
        strategy=DDPStrategy(find_unused_parameters=True),
        plugins=[TorchElasticEnvironment() if launched else LightningEnvironment()],
    )
    os.environ[LAUNCHED] = "1"
    fabric.launch()
    # Small values travel between the hosts' memories, so that no card waits for them.
    exchange = partial(_exchange, distributed.new_group(backend="gloo"))
    return fabric, ProcessGroup(fabric.global_rank, fabric.world_size, exchange)


def _exchange(group: Any, value: Any) -> list[Any]:
    values: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(values, value, group)
    return values
