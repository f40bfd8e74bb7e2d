"""The command line, a thin layer over the Python API."""

import atexit
import gc
import io
import logging
import runpy
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from segrow.cli import labelling, teaching, using
from segrow.utils.distributed import is_follower
from segrow.utils.errors import SegrowError
from segrow.utils.files import existing

app = typer.Typer(
    help="Teach a segmentation model new classes, without the old data and without forgetting.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": teaching.demo,
    "train": teaching.train,
    "learn": teaching.learn,
    "label": labelling.label,
    "outline": labelling.outline,
    "edit": teaching.edit,
    "predict": using.predict,
    "eval": using.evaluate,
    "inspect": using.inspect,
    "bench": teaching.bench,
    "report": using.report,
    "export": using.export,
    "list": using.list_names,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it tidies up.
    atexit.register(gc.freeze)  # The last collections would spend a second on torch's objects.
    if is_follower():  # The first process prints the results.
        sys.stdout = io.StringIO()
    try:
        app(prog_name="segrow")
    except (SegrowError, OSError) as error:
        if is_follower() and isinstance(error, SegrowError):
            return  # The first process has met it too, and reports it.
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


@app.callback()
def _prepare(
    plugin: Annotated[
        list[Path] | None,
        Option(metavar="FILE.py", help="Run this file first, to add methods or readers."),
    ] = None,
) -> None:
    from segrow.utils.progress import log

    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    for path in plugin or ():
        runpy.run_path(str(existing(path)))
