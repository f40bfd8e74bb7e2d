"""A command's claim on its output folder, and the place for its checkpoints."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, check_output, is_writable, path_key

CHECKPOINT_SUFFIX = ".checkpoint"


@dataclass(frozen=True)
class Workspace:
    out: Path
    folder: Path
    overwrite: bool
    """Whether checkpoints of other data or settings may be discarded."""

    def checkpoint_file(self, name: str) -> Path:
        return self.folder / f"{path_key(name)}{CHECKPOINT_SUFFIX}"


def beside(out: Path, ending: str) -> Path | None:
    """A place for what goes with `out` but not into it, if there can be one."""
    target = out.resolve() if out.name in ("", "..") else out
    return target.with_name(f"{target.name}-{ending}") if is_writable(target.parent) else None


def check_outside(out: PathLike | None, models: Iterable[Path]) -> None:
    """Refuse an output folder that is, or lies in, one of the input `models`."""
    if out is None:
        return
    target = Path(out).expanduser().resolve()
    places = [place for place in (target, *target.parents) if place.exists()]
    if any(model.samefile(place) for model in models if model.exists() for place in places):
        raise SegrowError(
            f"{out} is in the input model, which is never changed. Choose another --out."
        )


@contextmanager
def claimed(
    out: Path, *, overwrite: bool, ours: bool = False, check: Callable[[], None] = lambda: None
) -> Iterator[Workspace]:
    """Keep other processes off `out`. If the block fails, its checkpoints stay for the next try.

    They lie in a hidden folder beside `out`, so that `out` appears only when it is whole.
    `check` refuses files that are in the way, so that --overwrite is suggested only if it helps.
    """

    def check_all() -> None:
        check()
        check_output(out, overwrite=overwrite, ours=ours)

    with ExitStack() as held:
        yield process_group().lead(lambda: held.enter_context(_locked(out, overwrite, check_all)))


@contextmanager
def _locked(out: Path, overwrite: bool, check: Callable[[], None]) -> Iterator[Workspace]:
    check()
    target = out.resolve()
    home = target.parent if is_writable(target.parent) else target
    created = [path for path in (home, *home.parents) if not path.exists()]
    folder = home / f".segrow-{path_key(target.name)}.work"
    home.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise SegrowError(f"Another segrow process is writing to {out}.") from None
    finished = False
    try:
        with lock:
            check()  # That one may just have finished.
            yield Workspace(out, folder, overwrite)
        finished = True
    finally:
        if finished or not any(folder.glob(f"*{CHECKPOINT_SUFFIX}")):
            shutil.rmtree(folder, ignore_errors=True)
            for path in created:
                with suppress(OSError):
                    path.rmdir()
