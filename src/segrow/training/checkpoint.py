"""Stopping a step at any iteration, and going on from there with the same result."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from segrow.methods.base import Component
from segrow.models.tensors import flatten, storable, tensor_digest, unflatten
from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError
from segrow.utils.files import write_whole
from segrow.utils.progress import log
from segrow.utils.workspace import Workspace

FEWEST_SECONDS_BETWEEN = 5
MOST_SHARE_OF_TIME = 0.02


@dataclass(frozen=True)
class Progress:
    """All that changes during a step. Batches and rates follow from the iteration alone."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    components: Sequence[Component]

    def tensors(self) -> dict[str, Tensor]:
        parts: dict[str, Mapping[str, Tensor]] = {"network": self.network.state_dict()}
        for name, parameter in self.network.named_parameters():
            parts[f"optimizer:{name}"] = self.optimizer.state.get(parameter, {})
        parts |= {f"component:{one.name}": one.state() for one in self.components}
        return flatten(parts)

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        parts = unflatten(tensors)
        self.network.load_state_dict(parts["network"])
        for name, parameter in self.network.named_parameters():
            for key, saved in parts.get(f"optimizer:{name}", {}).items():
                # Fused optimisers take their state to be laid out as the parameter is.
                like = saved.to(parameter.device) if key == "step" else parameter
                self.optimizer.state[parameter][key] = torch.empty_like(like).copy_(saved)
        for component in self.components:
            component.load_state(parts.get(f"component:{component.name}", {}))


class Checkpoint:
    def __init__(
        self, workspace: Workspace, name: str, fingerprint: str, logs: Path | None = None
    ) -> None:
        """`fingerprint` is a digest of the step's data and settings, which must not change.

        `logs` is the CSV file for its losses.
        """
        self._file, self._fingerprint = workspace.checkpoint_file(name), fingerprint
        self._due, self.logs = 0.0, None if process_group().rank else logs
        process_group().lead(partial(self._check, workspace))

    def restore(self, progress: Progress) -> int:
        """Returns how many iterations are done."""
        self._due = time.monotonic() + FEWEST_SECONDS_BETWEEN
        if not (tensors := process_group().lead(self._read)):
            return 0
        done = int(tensors.pop("done"))
        progress.load(tensors)
        log.info("Resuming after iteration %d.", done)
        return done

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: Progress, done: int) -> None:
        if process_group().rank:
            return
        started = time.monotonic()
        tensors = storable(progress.tensors())
        # The last good checkpoint must outlive a run that diverges.
        if all(tensor.isfinite().all() for tensor in tensors.values()):
            tensors["done"] = torch.tensor(done)
            notes = {"fingerprint": self._fingerprint, "digest": tensor_digest(tensors)}
            write_whole(self._file, safetensors.torch.save(tensors, notes))
        now = time.monotonic()
        self._due = now + max(FEWEST_SECONDS_BETWEEN, (now - started) / MOST_SHARE_OF_TIME)

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)

    def _check(self, workspace: Workspace) -> None:
        if self._notes().get("fingerprint", self._fingerprint) != self._fingerprint:
            if not workspace.overwrite:
                raise SegrowError(
                    f"An interrupted run for {workspace.out} had other data or settings. "
                    "Repeat its command to resume it, or pass --overwrite to start again."
                )
            self.discard()

    def _read(self) -> dict[str, Tensor]:
        if not self._file.exists():
            return {}
        notes = self._notes()
        tensors = safetensors.torch.load(self._file.read_bytes()) if notes else {}
        if notes.get("digest") != tensor_digest(tensors):
            log.warning("The checkpoint is damaged, so this step starts again.")
            return {}
        return tensors

    def _notes(self) -> dict[str, str]:
        try:
            with safe_open(self._file, "pt") as file:
                return dict(file.metadata() or {})
        except (OSError, SafetensorError):
            return {}


@contextmanager
def deferred_signals(*, enabled: bool) -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in a list, and act on them after the block, or if they come twice."""
    received: list[int] = []
    may_handle = enabled and threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if may_handle else ()
    before = {
        kind: handler
        for kind in kinds
        if (handler := signal.getsignal(kind)) not in (None, signal.SIG_IGN)
    }

    def put_back() -> None:
        for kind, handler in before.items():
            signal.signal(kind, handler)

    def note(number: int, _: object) -> None:
        received.append(number)
        put_back()

    for kind in before:
        signal.signal(kind, note)
    try:
        yield received
    finally:
        put_back()
    if received:
        log.warning("Stopped at a checkpoint. Run the same command again to go on.")
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # A handler that returns must not let half a step pass as whole.
