"""Reading text, and writing files whole or not at all."""

import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from platformdirs import user_cache_path

from segrow.utils.errors import SegrowError

if TYPE_CHECKING:  # `segrow --help` imports this module.
    from pydantic import BaseModel, ValidationError

PathLike = str | os.PathLike[str]
Document = TypeVar("Document", bound="BaseModel")

MOST_BYTES = 2**30
DEEPEST_NESTING = 100


def existing(path: PathLike) -> Path:
    """The path, which must exist."""
    found = Path(path).expanduser()
    if not found.exists():
        raise SegrowError(f"{found} does not exist.")
    return found


def cache_folder() -> Path:
    return Path(os.environ.get("SEGROW_CACHE") or user_cache_path("segrow"))


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """Read a Unicode file: UTF-8, or what its byte-order mark says."""
    try:
        if path.stat().st_size > most_bytes:
            raise SegrowError(f"{path} is larger than the limit, {most_bytes:,} bytes.")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise SegrowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SegrowError(f"{path} cannot be read: {error.strerror}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except RecursionError:
        raise SegrowError(
            f"{path} is nested far deeper than the limit, {DEEPEST_NESTING}."
        ) from None
    except ValueError as error:
        raise SegrowError(f"{path} is not valid JSON: {error}.") from None


def read_document(path: Path, kind: type[Document], form: str) -> Document:
    return check_document(read_json(path), kind, path, form)


def check_document(tree: Any, kind: type[Document], path: Path, form: str) -> Document:
    """Validate `tree`, which came from `path`, as a `kind`. `form` names it for the error."""
    try:
        return kind.model_validate(tree)
    except ValueError as error:
        problem = cast("ValidationError", error).errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the top"
        raise SegrowError(
            f"{path} is not {form}, or is damaged at '{where}': {problem['msg']}."
        ) from None


def json_bytes(value: Any) -> bytes:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json_bytes(value))


def write_whole(path: Path, data: bytes) -> None:
    """Write so that a reader, even after a power cut, sees the old file or the new one."""
    partial = path.with_name(f".segrow-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise SegrowError(f"Cannot write to {path.parent}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def path_key(name: PathLike) -> str:
    """A short, safe file name that stands for `name`."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:12]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_writable(path: Path) -> bool:
    return os.access(nearest_existing(path), os.W_OK)


def check_output(out: Path, *, overwrite: bool, ours: bool = False) -> None:
    """Refuse, before any work is done, an output folder that cannot or must not be written.

    `ours` says that the folder holds earlier output of the same command, which may be added to.
    """
    nearest = nearest_existing(out)
    if not nearest.is_dir():
        kind = "a file" if nearest.exists() else "a broken link"
        raise SegrowError(f"Cannot write to {out}: {nearest} is {kind}, not a folder.")
    if not is_writable(out):
        raise SegrowError(f"Cannot write to {out}: {nearest} is read-only.")
    if out.exists() and not (overwrite or ours) and visible_entries(out):
        raise SegrowError(f"{out} is not empty. Choose another folder, or pass --overwrite.")


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without hidden files and what file managers leave."""
    litter = ("__MACOSX", "Thumbs.db", "desktop.ini")
    return sorted(p for p in folder.iterdir() if p.name[0] != "." and p.name not in litter)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
