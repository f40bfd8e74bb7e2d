"""The processes that train together. Each runs the same program, and one of them writes."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from segrow.utils.errors import SegrowError

T = TypeVar("T")
R = TypeVar("R")
LAUNCHED = "SEGROW_LAUNCHED"
"""A variable in the environment of the processes that `devices` starts."""


@dataclass(frozen=True)
class ProcessGroup:
    """Processes that work together. All must call its methods, but `share`, in the same order."""

    rank: int = 0
    size: int = 1
    exchange: Callable[[Any], list[Any]] = lambda value: [value]
    """Gives every member's value, by rank."""

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This member's part of `items`. None is repeated to make the parts equal."""
        return items[self.rank :: self.size]

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Every member's result. If one meets a user's mistake, all raise it."""
        try:
            outcome: T | SegrowError = work()
        except SegrowError as error:
            outcome = error
        outcomes = self.exchange(outcome)
        if failure := next((one for one in outcomes if isinstance(one, SegrowError)), None):
            raise failure
        return outcomes

    def lead(self, work: Callable[[], T]) -> T:
        """The first member does `work`, and the others wait for its result."""
        results: list[Any] = self.gather(lambda: None if self.rank else work())
        result: T = results[0]
        return result

    def map(self, work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
        """The results for all `items`, where each member's `work` gives those for its share."""
        parts = self.gather(lambda: list(work(self.share(items))))
        return [parts[index % self.size][index // self.size] for index in range(len(items))]


SINGLE_PROCESS = ProcessGroup()
_current = ContextVar("process_group", default=SINGLE_PROCESS)


def process_group() -> ProcessGroup:
    return _current.get()


@contextmanager
def using_group(members: ProcessGroup) -> Iterator[None]:
    token = _current.set(members)
    try:
        yield
    finally:
        _current.reset(token)


def is_follower() -> bool:
    """Whether a launcher started this process as one of several, and not as the first."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return os.environ["RANK"] != "0"
    # Schedulers set these variables too, for jobs that have nothing to do with each other.
    return LAUNCHED in os.environ and os.environ.get("LOCAL_RANK", "0") != "0"
