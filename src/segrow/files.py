"""Reading text, and writing output folders whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from segrow.errors import SegrowError

PathLike = str | os.PathLike[str]


def existing(path: PathLike) -> Path:
    """The path, which must exist."""
    found = Path(path).expanduser()
    if not found.exists():
        raise SegrowError(f"{found} does not exist.")
    return found


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SegrowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SegrowError(f"{path} cannot be read: {error.strerror}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise SegrowError(f"{path} is not valid JSON: {error}.") from None


def write_json(path: Path, value: Any) -> None:
    """Write `value` so that a reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    partial.replace(path)


def check_output(out: Path, *, overwrite: bool, ours: bool = False) -> None:
    """Refuse, before any work is done, an output folder that cannot or must not be written.

    `ours` says that the folder holds earlier output of the same command, which may be added to.
    """
    nearest = _nearest_existing(out)
    if not nearest.is_dir():
        raise SegrowError(f"Cannot write to {out}: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK):
        raise SegrowError(f"Cannot write to {out}: {nearest} is read-only.")
    if out.exists() and not (overwrite or ours) and visible_entries(out):
        raise SegrowError(f"{out} is not empty. Choose another folder, or pass --overwrite.")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without hidden files and what file managers leave."""
    litter = ("__MACOSX", "Thumbs.db", "desktop.ini")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in litter)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a temporary folder that becomes `out` if the block succeeds.

    Where `out` exists, files of the same name are replaced and all others are kept.
    """
    stage = _nearest_existing(out) / f".segrow-{uuid.uuid4().hex}.partial"
    try:
        stage.mkdir()
        yield stage
        _move_into_place(stage, out)
    except OSError as error:
        raise SegrowError(f"Cannot write to {out}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _move_into_place(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for entry in sorted(source.iterdir()):
            _move_into_place(entry, target / entry.name)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.exists())
