"""Progress and notes, which go to stderr so that stdout holds results alone."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from segrow.utils.distributed import is_follower

SECONDS_BETWEEN_LINES = 15
CORES = os.cpu_count() or 1

_hushed = ContextVar("hushed", default=False)

log = logging.getLogger("segrow")
log.addFilter(lambda _: not (is_follower() or _hushed.get()))
console = Console(
    stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=is_follower()
)

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def hushed(silent: bool = True) -> Iterator[None]:
    """Within the block, this thread shows no progress and no notes."""
    token = _hushed.set(silent)
    try:
        yield
    finally:
        _hushed.reset(token)


def track(
    items: Iterable[T],
    total: int,
    title: str,
    figures: Mapping[str, float] | None = None,
    start: int = 0,
) -> Iterator[T]:
    """Yield `items` under a progress bar or, into a log file, with a line now and then.

    `figures` are shown beside the count, as they are after each item. `start` were done before.
    """
    if _hushed.get():
        yield from items
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    live = console.is_terminal or console.is_jupyter
    last_line = time.monotonic()
    bar = Progress(
        *columns, console=console, transient=True, disable=not live, redirect_stdout=False
    )
    with bar if live else nullcontext():  # Some releases of rich end a disabled bar with a newline.
        task = bar.add_task(title, total=total, completed=start, status="")
        for done, item in enumerate(items, start + 1):
            yield item
            status = " ".join(f"{name} {value:.3f}" for name, value in (figures or {}).items())
            bar.update(task, completed=done, status=status)
            if not live and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                console.print(f"{title} {done}/{total} {status}")
                last_line = time.monotonic()


def read_ahead(work: Callable[[T], R], items: Sequence[T], threads: int = CORES) -> Iterator[R]:
    """Map in order on threads, holding only a few results at a time. No threads: a plain map."""
    if not threads:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        submitted = (pool.submit(work, item) for item in items)
        pending = list(islice(submitted, 2 * threads))
        while pending:
            pending += islice(submitted, 1)
            yield pending.pop(0).result()
