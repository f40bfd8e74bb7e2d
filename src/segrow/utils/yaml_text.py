"""Reading YAML, within limits that a file cannot talk its way around."""

from pathlib import Path
from typing import Any

import yaml

from segrow.utils.errors import SegrowError
from segrow.utils.files import DEEPEST_NESTING, read_text

MOST_BYTES = 2**18
MOST_VALUES = 100_000
"""Counting each alias as all that it stands for."""


def read_yaml(path: Path, *, text_only: bool = False) -> dict[str, Any]:
    """A file of `key: value` lines. With `text_only`, words like `no` and `007` stay as typed."""
    tree = parse_yaml(read_text(path, MOST_BYTES), str(path), text_only=text_only) or {}
    if not isinstance(tree, dict):
        raise SegrowError(f"{path} must hold 'key: value' lines.")
    return tree


def parse_yaml(text: str, source: str, *, text_only: bool = False) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, yaml.BaseLoader if text_only else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        # PyYAML lets some through for values like 2001-13-45 and !!bool maybe.
        raise SegrowError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _check_size(text: str, source: str) -> None:
    count, sizes, unclosed = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = MOST_VALUES  # Until it ends, an alias to it would be endless.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        count += 1
        if len(unclosed) > DEEPEST_NESTING:
            raise SegrowError(f"{source} is nested deeper than the limit, {DEEPEST_NESTING}.")
        if count > MOST_VALUES:
            raise SegrowError(f"{source} and its aliases exceed the limit, {MOST_VALUES:,} values.")
