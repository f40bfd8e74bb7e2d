"""Class names, which identify classes across steps and data sets."""

import re
import unicodedata
from collections.abc import Iterable, Sized

from segrow.utils.errors import SegrowError, unknown

BACKGROUND = "background"
"""The name for "none of the classes labelled here". It is never a class of its own."""
BACKGROUND_WORDS = frozenset({BACKGROUND, "bg", "bkg", "backgrounds"})
VOID_WORDS = frozenset(
    {"void", "ignore", "ignored", "ignorelabel", "ignoreindex", "dontcare"}
    | {"unlabeled", "unlabelled", "notlabeled", "notlabelled", "unannotated"}
)
DECORATION = re.compile(r"[\s_\-<>()\[\]']")
MOST_CLASSES = 4096


def check_class_count(classes: Sized, source: object) -> None:
    if len(classes) > MOST_CLASSES:
        raise SegrowError(f"{source} has more classes than the limit, {MOST_CLASSES}.")


def name_key(name: str) -> str:
    """Names with equal keys are the same class."""
    if len(name.strip().splitlines()) != 1:
        raise SegrowError(f"A class name is one line of text, not {name!r}.")
    return unicodedata.normalize("NFC", name.strip()).casefold()


def is_background(name: str) -> bool:
    """Whether a tool would mean BACKGROUND by it, as by `_background_` or `BG`."""
    return DECORATION.sub("", name).casefold() in BACKGROUND_WORDS


def is_void(name: str) -> bool:
    """Whether it names pixels to ignore, as `void` and `__ignore__` do."""
    return DECORATION.sub("", name).casefold() in VOID_WORDS


def respell(names: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Spell each name as `known` does, or else as it was first spelt.

    Other words for BACKGROUND become it, unless a known class has that very name.
    """
    spelling = {name_key(name): name for name in (*known, BACKGROUND)}
    return [
        spelling.setdefault(name_key(name), BACKGROUND if is_background(name) else name.strip())
        for name in names
    ]


def find_classes(names: Iterable[str], known: Iterable[str], where: str) -> list[str]:
    """The known classes that `names` refer to, each once."""
    choices = list(known)
    found = list(dict.fromkeys(respell(names, choices)))
    for name in found:
        if name not in choices:
            raise unknown("class", name, choices, where)
    return found
