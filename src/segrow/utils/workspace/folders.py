"""Output folders, which change all at once and only in files that segrow wrote.

A folder's index, a JSON file, holds the SHA-256 of each such file. New files are written to a
stage, whose one rename to PENDING commits them. They then move into place, the index last. After
a kill on the way, readers look in PENDING first, and the next writer completes the move.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from segrow.utils.errors import SegrowError
from segrow.utils.files import (
    file_digest,
    json_bytes,
    nearest_existing,
    path_key,
    read_json,
    write_whole,
)
from segrow.utils.workspace.checksums import is_unchanged, not_replaced, with_checksum

PENDING = ".segrow-pending"
HIDDEN_INDEX = ".segrow-files.json"


def current(file: Path) -> Path:
    """Where the newest version of a file at the top of an output folder is."""
    pending = file.parent / PENDING / file.name
    return pending if pending.exists() and not pending.parent.is_symlink() else file


@dataclass(frozen=True)
class OutputFolder:
    """A folder of output, whose files are named by their paths below it with forward slashes."""

    path: Path
    index_name: str = HIDDEN_INDEX
    unlisted: Mapping[str, bytes] = field(default_factory=dict)
    """What segrow wrote to the folder before folders had an index."""

    def index(self) -> dict[str, Any]:
        """The index, which is empty unless it is as segrow wrote it."""
        return _read_index(current(self.path / self.index_name))

    def written(self) -> dict[str, str]:
        """The SHA-256 of each file, as segrow wrote it."""
        return dict(self.index().get("sha256", {}))

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless each of `names`, and the index, may be created, replaced or deleted."""
        before = _read_index(self.path / self.index_name).get("sha256", {})
        after = self.written()
        unlisted = {name: hashlib.sha256(data).hexdigest() for name, data in self.unlisted.items()}
        moving = {name for name, _ in before.items() ^ after.items()}
        moving |= set(_files_in(self.path / PENDING))
        wanted = {*names, *moving} - {self.index_name}
        blocked = {*filter(None, (self._in_the_way(n, before, after, unlisted) for n in wanted))}
        indexes = (self.path / self.index_name, self.path / PENDING / self.index_name)
        blocked |= {file for file in indexes if os.path.lexists(file) and not _read_index(file)}
        if _is_no_folder(self.path / PENDING):
            blocked.add(self.path / PENDING)
        if blocked:
            raise not_replaced(sorted(blocked))

    def check_folders(self, names: Iterable[str]) -> None:
        """Refuse if a link or a file stands where one of these folders is to be written into."""
        if blocked := sorted(filter(_is_no_folder, (self.path / name for name in names))):
            raise not_replaced(blocked)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A temporary folder to write the new files to, for `commit`."""
        stage = nearest_existing(self.path) / f".segrow-{path_key(self.path.resolve())}.partial"
        try:
            shutil.rmtree(stage, ignore_errors=True)  # What a killed process left.
            stage.mkdir()
            yield stage
        except OSError as error:
            raise SegrowError(f"Cannot write to {self.path}: {error.strerror or error}.") from None
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def commit(self, stage: Path, index: Mapping[str, Any], kept: Iterable[str] = ()) -> None:
        """Put the staged files in place of those that segrow wrote before, but for `kept`."""
        earlier = self.written()
        new = {name: file_digest(stage / name) for name in _files_in(stage)}
        files = {name: earlier[name] for name in kept} | new
        self.check([*new, *(earlier.keys() - files.keys())])
        file, text = stage / self.index_name, json_bytes({**index, "sha256": files})
        write_whole(file, with_checksum(text, file))
        if self.path.exists():
            self._move_pending()
            stage.replace(self.path / PENDING)
            self._move_pending()
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            stage.replace(self.path)

    def write(self, files: Mapping[str, bytes], index: Mapping[str, Any] | None = None) -> None:
        """Make `files` all that segrow has at the top of the folder."""
        with self.staged() as stage:
            for name, data in files.items():
                write_whole(stage / name, data)
            self.commit(stage, index or {})

    def _in_the_way(self, name: str, *known: Mapping[str, str]) -> Path | None:
        relative = PurePosixPath(name)
        for folder in reversed(relative.parents[:-1]):
            if _is_no_folder(self.path / folder):
                return self.path / folder
        file, digests = self.path / name, [one[name] for one in known if name in one]
        if not os.path.lexists(file):
            return None
        is_plain = file.is_file() and not file.is_symlink()
        return None if digests and is_plain and file_digest(file) in digests else file

    def _move_pending(self) -> None:
        pending = self.path / PENDING
        if (pending / self.index_name).exists():
            before = _read_index(self.path / self.index_name).get("sha256", {})
            for name in before.keys() - self.written().keys():
                (self.path / name).unlink(missing_ok=True)
                with suppress(OSError):  # The first folder that is not empty ends it.
                    for folder in PurePosixPath(name).parents[:-1]:
                        (self.path / folder).rmdir()
            for name in sorted(_files_in(pending), key=self.index_name.__eq__):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (pending / name).replace(self.path / name)
        shutil.rmtree(pending, ignore_errors=True)


def _read_index(file: Path) -> dict[str, Any]:
    if file.is_symlink() or not file.is_file():
        return {}
    try:
        index = read_json(file)
    except SegrowError:
        return {}
    if not (isinstance(index, dict) and isinstance(index.get("sha256"), dict)):
        return {}
    # The first models' manifests have no checksum of their own, so only their form can tell.
    is_old_model = "format_version" in index and "checksum" not in index
    is_ours = file.read_bytes() == json_bytes(index) if is_old_model else is_unchanged(file)
    leads_out = any(Path(name).anchor or ".." in Path(name).parts for name in index["sha256"])
    return index if is_ours and not leads_out else {}


def _is_no_folder(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _files_in(folder: Path) -> list[str]:
    files = [] if folder.is_symlink() else sorted(filter(Path.is_file, folder.rglob("*")))
    return [file.relative_to(folder).as_posix() for file in files]
