"""Sharing a few cores among threads, so that a click never waits for a fit."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from torch.overrides import TorchFunctionMode

LONGEST_PAUSE = 2
"""Seconds. A paused thread may hold a lock that the urgent one needs, so it still creeps on."""


class Urgency(IntEnum):
    """The most urgent first."""

    CLICK = 0
    REQUEST = 1
    CURRENT_PHOTO = 2
    NEXT_PHOTOS = 3
    ESTIMATE = 4


class StoppedError(BaseException):
    """Ends a thread's work. Like KeyboardInterrupt, it passes handlers of ordinary errors."""


class Turns:
    """Before each PyTorch operation, a thread waits while a more urgent one is at work."""

    def __init__(self) -> None:
        self._changed, self._working = threading.Condition(), Counter[Urgency]()
        self._first, self._stopped = len(Urgency), False

    @contextmanager
    def taken(self, urgency: Urgency, linger: float = 0) -> Iterator[None]:
        """Less urgent threads wait during the block, and for `linger` seconds after it."""
        self._count(urgency, 1)
        try:
            with _BeforeEachOperation(lambda: self._wait(urgency)):
                yield
        finally:
            if linger:
                threading.Timer(linger, self._count, [urgency, -1]).start()
            else:
                self._count(urgency, -1)

    def stop(self) -> None:
        """Make every thread raise StoppedError at its next operation."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _count(self, urgency: Urgency, change: int) -> None:
        with self._changed:
            self._working[urgency] += change
            self._first = min(+self._working, default=len(Urgency))
            self._changed.notify_all()

    def _wait(self, urgency: Urgency) -> None:
        if self._first < urgency:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._stopped or self._first >= urgency, LONGEST_PAUSE
                )
        if self._stopped:
            raise StoppedError


class _BeforeEachOperation(TorchFunctionMode):
    """PyTorch keeps such modes for each thread."""

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._call()
        return func(*args, **(kwargs or {}))
