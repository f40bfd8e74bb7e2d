"""Class names typed as `a,b`, where a name may hold commas of its own."""

from collections.abc import Iterable, Iterator, Sequence

from segrow.data.names import name_key


def split_classes(typed: str | Sequence[str], known: Iterable[str]) -> list[str]:
    """The names in one or several texts. The longest run of parts that is `known` is one name."""
    spellings = {_keys(_parts(name)): name for name in known if "," in name}

    def names_in(text: str) -> Iterator[str]:
        parts = _parts(text)
        while parts:
            keys = _keys(parts)
            length = max((len(run) for run in spellings if keys[: len(run)] == run), default=0)
            yield spellings[keys[:length]] if length else parts[0]
            del parts[: length or 1]

    texts = [typed] if isinstance(typed, str) else typed
    return [name for text in texts for name in names_in(text)]


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _keys(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(name_key, parts))
