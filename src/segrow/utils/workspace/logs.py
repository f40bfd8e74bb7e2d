"""Logs, which grow while a command runs and so cannot carry a checksum.

A hidden copy grows with each one. A log that differs from its copy is no longer segrow's.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from segrow.utils.workspace.checksums import free_name


def free_log(file: Path) -> Path:
    """`file`, or another name if something that is not segrow's is in its way."""
    return free_name(free_name(file.parent, _may_be_filled) / file.name, _is_free)


@contextmanager
def rewritten_log(file: Path) -> Iterator[Callable[[str], None]]:
    """Empty a log that `free_log` gave, and give a function that adds to it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    for path in (file, _copy_of(file)):
        path.unlink(missing_ok=True)  # Writing over it would change its hard links too.
    with _copy_of(file).open("xb", buffering=0) as copy, file.open("xb", buffering=0) as log:

        def add(text: str) -> None:
            copy.write(text.encode())
            log.write(text.encode())

        yield add


def _copy_of(file: Path) -> Path:
    return file.with_name(f".segrow-{file.name}.copy")


def _may_be_filled(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not folder.is_symlink())


def _is_free(file: Path) -> bool:
    if not _may_be_filled(file.with_suffix("")):  # TensorBoard's folder.
        return False
    if not os.path.lexists(file):
        return True
    copy = _copy_of(file)
    is_plain = file.is_file() and not file.is_symlink()
    return is_plain and copy.is_file() and file.read_bytes() == copy.read_bytes()
