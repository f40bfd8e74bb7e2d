"""A step's losses as CSV, and for TensorBoard where that is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from segrow.utils.workspace.logs import free_log, rewritten_log

HEADER = "iteration,loss,learning_rate\n"
Note = Callable[[int, float, float], None]


@contextmanager
def logger(file: Path | None, start: int) -> Iterator[Note]:
    """Gives a function of the iteration, loss and rate. Notes from after `start` are dropped."""
    if file is None:
        yield lambda *_: None
        return
    file = free_log(file)
    earlier = file.read_text("ascii", "replace").splitlines(keepends=True) if file.exists() else []
    kept = [
        line
        for line in earlier
        if (k := line.partition(",")[0]).isdigit() and int(k) <= start and line[-1] == "\n"
    ]
    with ExitStack() as stack:
        add, board = stack.enter_context(rewritten_log(file)), None
        add("".join([HEADER, *kept]))
        if find_spec("tensorboard"):
            from torch.utils.tensorboard.writer import SummaryWriter

            board = stack.enter_context(
                SummaryWriter(str(file.with_suffix("")), purge_step=start + 1)
            )

        def note(iteration: int, loss: float, rate: float) -> None:
            add(f"{iteration},{loss:.6g},{rate:.6g}\n")
            if board:
                board.add_scalar("loss", loss, iteration)
                board.add_scalar("learning_rate", rate, iteration)

        yield note
