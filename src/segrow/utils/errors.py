"""The one error type that segrow raises for a user's mistake."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MOST_LISTED = 20


class SegrowError(Exception):
    """Bad input or a bad request. The message names the cause and is fit to show as it is."""


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> SegrowError:
    """The error for a name that does not exist, with the nearest one that does."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {listed(choices)}."
    return SegrowError(f"Unknown {kind} '{name}'{f' in {where}' if where else ''}. {hint}")


def listed(items: Sequence[str], separator: str = ", ") -> str:
    """Join items for a message, cutting a long list short."""
    rest = len(items) - MOST_LISTED
    return separator.join([*items[:MOST_LISTED], *([f"and {rest} more"] if rest > 0 else [])])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def first_line(error: Exception) -> str:
    """The first line of another library's error."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import within the block into advice to install the `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SegrowError(
            f"This needs {error.name}. In segrow's folder, run: pip install '.[{extra}]'"
        ) from None
