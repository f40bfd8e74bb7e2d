"""Pairing photos with their label files by stem, where the spelling may differ."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from urllib.parse import unquote

from segrow.data.images import IMAGE_SUFFIXES
from segrow.data.readers.places import UPLOAD_PREFIX

PHOTO_WORDS = frozenset({"image", "img", "photo", "rgb", "sat", "raw", "input"})
MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "lab", "gt", "groundtruth", "seg", "segmentation"}
    | {"ann", "annotation", "target", "l", "m", "p"}
)
"""CamVid's masks end in `_L`, and other sets' in `_m` and `_P`."""


def pair_stems(photos: Iterable[str], labels: Iterable[str]) -> dict[str, str]:
    """Each photo's label stem, in the photos' order.

    Equal stems pair first, then those that differ in spelling, then those that differ by a word
    such as `mask`. A stem that could pair in two ways is left alone.
    """
    order, free, pairs = list(photos), set(labels), dict[str, str]()
    stages: list[tuple[Callable[[str], Hashable], Callable[[str], Hashable]]] = [
        (str, str),
        (_words, _words),
        (_words, lambda stem: _words(_without_upload_prefix(stem))),
        (_words, lambda stem: _words(stem, MASK_WORDS)),
        (lambda stem: _words(stem, PHOTO_WORDS), lambda s: _words(s, MASK_WORDS | PHOTO_WORDS)),
    ]
    for photo_key, label_key in stages:
        found = _unique(free, label_key)
        for key, photo in _unique((p for p in order if p not in pairs), photo_key).items():
            if key in found:
                pairs[photo] = found[key]
                free.remove(found[key])
    return {photo: pairs[photo] for photo in order if photo in pairs}


def is_mask_stem(stem: str) -> bool:
    """Whether a word such as `mask` marks it, for masks that lie among their photos."""
    return _words(stem) != _words(stem, frozenset(word for word in MASK_WORDS if len(word) > 1))


def _unique(stems: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, str]:
    groups = defaultdict(list)
    for stem in stems:
        groups[key(stem)].append(stem)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}


def _without_upload_prefix(stem: str) -> str:
    folder, slash, name = stem.rpartition("/")
    prefix = UPLOAD_PREFIX.match(name)
    return folder + slash + name[prefix.end() if prefix else 0 :]


def _words(stem: str, dropped: frozenset[str] = frozenset()) -> tuple[str, ...]:
    """A stem's words, without case, signs, leading zeros or a photo's suffix."""
    folder, _, name = unicodedata.normalize("NFC", unquote(stem)).casefold().rpartition("/")
    start, _, suffix = name.rpartition(".")
    words = re.findall(r"[^\W\d_]+|\d+", start if f".{suffix}" in IMAGE_SUFFIXES else name)
    while len(words) > 1 and words[-1] in dropped:
        words.pop()
    if len(words) > 1 and words[0] in dropped and len(words[0]) > 1:
        del words[0]
    return (folder, *(word.lstrip("0") for word in words))
