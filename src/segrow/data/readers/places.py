"""Where a format's files are: splits, annotation files, and the images that those name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from segrow.data.images import find_images
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import visible_entries

TRAINING_SPLITS = ("train", "training", "all")
HELD_OUT_SPLITS = ("val", "valid", "validation", "test")
SPLIT_NAMES = frozenset({*TRAINING_SPLITS, *HELD_OUT_SPLITS} - {"all"})
SPLIT_WORD = re.compile(
    "(?P<split>train(?:ing)?|val(?:id(?:ation|ate)?)?|test(?:ing)?|eval(?:uation)?|holdout)"
    "(?:set|data|dataset|split|images|imgs|annotations|labels)?"
)
UPLOAD_PREFIX = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-|(?!20[0-3]\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)"
)
"""What Label Studio puts before an upload's name. A date is no such prefix."""
GLIMPSE_BYTES = 2**16
GLIMPSED_IN_A_FOLDER = 32


def json_files(root: Path, keys: str, depth: int = 2) -> Iterator[Path]:
    """`root`, or the JSON files in and below it, that show one of `keys` with no mere number."""
    if root.is_file():
        if root.suffix.lower() == ".json" and re.search(rf'"({keys})"\s*:(?!\s*\d)', glimpse(root)):
            yield root
        return
    entries = visible_entries(root)
    files = [entry for entry in entries if entry.suffix.lower() == ".json" and entry.is_file()]
    found = (match for file in files for match in json_files(file, keys))
    # A folder with a file for each image is all of one kind, and need not be read through.
    if any(any(json_files(file, keys)) for file in files[:GLIMPSED_IN_A_FOLDER]):
        yield from found
    for entry in entries if depth else ():
        if entry.is_dir():
            yield from json_files(entry, keys, depth - 1)


def glimpse(path: Path) -> str:
    """The ASCII in a file's beginning."""
    with path.open("rb") as file:
        return file.read(GLIMPSE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def shows_yaml_key(path: Path, keys: str) -> bool:
    return bool(
        re.search(rf"""(^|[{{,\r])\s*["']?({keys})["']?\s*:""", glimpse(path), re.MULTILINE)
    )


def split_named(word: str) -> str | None:
    """The split that a lower-case word such as `valid` or `testset` names."""
    if word in SPLIT_NAMES:
        return word
    if not (match := SPLIT_WORD.fullmatch(word)):
        return None
    return next((name for name in ("train", "test") if match["split"].startswith(name)), "val")


def split_of(path: Path, root: Path) -> str:
    """The split that a word in the path below `root` names, or "all"."""
    words = re.findall("[a-z]+", path.relative_to(root).as_posix().lower())
    # The usual names win, so that eval_data/train/ is for training.
    words.sort(key=lambda word: word not in SPLIT_NAMES)
    return next(filter(None, map(split_named, words)), "all")


def by_split(
    paths: Iterable[Path], root: Path, *, by_folder: bool = False
) -> dict[str, list[Path]]:
    splits = defaultdict(list)
    for path in paths:
        splits[split_of(path.parent if by_folder else path, root)].append(path)
    return dict(splits)


def home_of(root: Path) -> Path:
    """The folder that holds the images of a data set given as a folder or an annotation file."""
    if root.is_dir():
        return root
    folder = root.absolute().parent
    return folder.parent if folder.name.lower() in ("annotations", "labels", "ann") else folder


def path_parts(text: str) -> list[str]:
    """The parts of a path as any system writes it."""
    return [part for part in re.split(r"[\\/]", text.strip()) if part not in ("", ".")]


def unlisted_note(source: object, photos: Iterable[Path], what: str) -> list[str]:
    """A note on photos that are left out because they have no `what`, if there are any."""
    names = sorted(path.name for path in photos)
    note = f"{source}: left out {counted(len(names), 'photo')} with no {what}: {listed(names)}."
    return [note] if names else []


class ImageIndex:
    """Finds images by paths that were right on another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_upload: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in find_images(root):
            self._by_name[_key(path.name)].append(path)
            self._by_upload[_upload_key(path.name)].append(path)
            self._by_stem[_key(path.stem)].append(path)

    def find(self, reference: str, source: Path, hints: Sequence[str] = ()) -> Path:
        """The image whose path ends most like `reference`, then lies nearest to `source`."""
        parts = path_parts(reference) or [""]
        name = _key(parts[-1])
        found = self._by_name.get(name) or self._by_stem.get(name)
        if not found:
            # Label Studio renames an upload, and the user's own copy keeps its name.
            prefix = UPLOAD_PREFIX.match(name)
            found = self._by_upload.get(_upload_key(name[prefix.end() :] if prefix else name))
        if not found:
            raise SegrowError(f"{source} names {reference}, which is not in {self.root}.")
        if len(found) == 1:
            return found[0]

        def fit(path: Path) -> tuple[int, bool, int, bool, int]:
            ending = _shared(reversed(path.parent.parts), reversed(parts[:-1]))
            hinted = any(split_of(path.parent, self.root) == hint for hint in hints)
            near = _shared(path.absolute().parts, source.absolute().parts)
            return ending, hinted, near, path.name == parts[-1], -len(path.parts)

        best, second, *_ = sorted(found, key=fit, reverse=True)
        if fit(best) == fit(second):
            raise SegrowError(f"{source} names {reference}, which may be {best} or {second}.")
        return best

    def unlisted_notes(self, photos: Iterable[Path], what: str, is_alone: bool = True) -> list[str]:
        """A note on the other images in the folders of `photos`, which have no `what`.

        Unless the split `is_alone`, a folder that names no split may hold those of another.
        """
        used = set(photos)
        folders = {path.parent for path in used}
        folders = {f for f in folders if is_alone or split_of(f, self.root) != "all"}
        every = (path for paths in self._by_name.values() for path in paths)
        others = [path for path in every if path.parent in folders and path not in used]
        return unlisted_note(self.root, others, what)

    def id_of(self, path: Path) -> str:
        return unicodedata.normalize("NFC", path.relative_to(self.root).with_suffix("").as_posix())


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _upload_key(name: str) -> str:
    """What is left of a name in Django's storage: spaces become `_`, and most signs go."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFD", name).casefold().replace(" ", "_"))


def _shared(first: Iterable[str], second: Iterable[str]) -> int:
    """How many parts agree before the first that differs."""
    agree = [_key(a) == _key(b) for a, b in zip(first, second, strict=False)]
    return [*agree, False].index(False)
