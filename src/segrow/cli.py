"""The command line, a thin layer over the Python API."""

import io
import json
import logging
import runpy
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import segrow
from segrow.errors import SegrowError, counted
from segrow.files import check_output, existing
from segrow.report.results import results_table
from segrow.report.tables import as_text, inspection_text, review_text, scores_table
from segrow.team import is_follower

if TYPE_CHECKING:
    from segrow.api import Model

app = typer.Typer(
    help="Teach a segmentation model new classes, without the old data and without forgetting.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A data set's folder or annotation file.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Classes = Annotated[str | None, Option(metavar="A,B", help="Use only these classes' labels.")]
Map = Annotated[
    list[str] | None, Option(metavar="THEIRS=OURS", help="Rename or merge DATA's classes.")
]
Split = Annotated[str | None, Option(metavar="NAME", help="The split of DATA to use.")]
ModelName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="dino-s (default), dino-b/l, deeplabv3-r18/r50/r101, mask2former-r18/r50/r101/dino-s.",
    ),
]
Task = Annotated[str | None, Option(metavar="NAME", help="semantic or panoptic.")]
Method = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="By default the best for the model. `segrow list` shows all; a+b composes.",
    ),
]
Iterations = Annotated[int | None, Option(help="Updates in a step.")]
BatchSize = Annotated[int | None, Option(help="New images in an update.")]
Crop = Annotated[int | None, Option(help="The side of the training crops, in pixels.")]
Seed = Annotated[int | None, Option(help="Fixes every random choice.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N.")]
Devices = Annotated[
    int | None, Option(help="How many processes share the training, each with a card.")
]
Config = Annotated[Path | None, Option(metavar="FILE.yaml", help="A file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting.")]

SETTING_OPTIONS = (
    "model",
    "task",
    "method",
    "iterations",
    "batch_size",
    "crop",
    "seed",
    "device",
    "devices",
)


@app.command()
def demo(
    out: Out = Path("segrow-demo"), device: Device = None, overwrite: Overwrite = False
) -> None:
    """See forgetting and its cure on generated street scenes."""
    print(segrow.demo(out, overwrite=overwrite, device=device or "auto"))


@app.command()
def train(
    context: typer.Context,
    data: Data,
    out: Out,
    classes: Classes = None,
    map: Map = None,
    split: Split = None,
    model: ModelName = None,
    task: Task = None,
    method: Method = None,
    iterations: Iterations = None,
    batch_size: BatchSize = None,
    crop: Crop = None,
    seed: Seed = None,
    device: Device = None,
    devices: Devices = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a first model."""
    check_output(out, overwrite=overwrite)
    chosen = {"classes": classes, "map": _renames(map), "split": split, "out": out}
    trained = segrow.train(existing(data), **_settings(context, chosen | {"overwrite": overwrite}))
    scores = trained.steps[-1].scores
    _announce(
        trained,
        out,
        f"On the held-out split:\n{as_text(scores_table(scores))}" if scores else "",
    )


@app.command()
def learn(
    context: typer.Context,
    folder: ModelFolder,
    data: Data,
    out: Out,
    classes: Classes = None,
    map: Map = None,
    split: Split = None,
    check: Annotated[
        Path | None, Option(metavar="OLD_DATA", help="Score the old classes before and after.")
    ] = None,
    method: Method = None,
    iterations: Iterations = None,
    batch_size: BatchSize = None,
    crop: Crop = None,
    seed: Seed = None,
    device: Device = None,
    devices: Devices = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Add classes to a model, or improve known ones."""
    _check_second_model(folder, out, overwrite)
    chosen = {"classes": classes, "map": _renames(map), "split": split, "check": check, "out": out}
    settings = _settings(context, chosen | {"overwrite": overwrite})
    old = segrow.load(folder, device=settings.get("device", "auto"))
    new = old.learn(data, **settings)
    _announce(new, out, review_text(new.review.model_dump()) if new.review else "")


@app.command()
def edit(
    folder: ModelFolder,
    out: Out,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a class.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Drop these classes.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Rename and drop a model's classes."""
    if not (rename or drop):
        raise SegrowError("Give --rename old=new, --drop name, or both.")
    _check_second_model(folder, out, overwrite)
    renames = _renames(rename, "--rename", "old=new")
    edited = segrow.load(folder).edit(rename=renames, drop=",".join(drop or ()))
    edited.save(out, overwrite=overwrite)
    _announce(edited, out)


@app.command()
def predict(
    folder: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...")],
    out: Out,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a mask and an overlay for each image."""
    model = segrow.load(folder, device=device or "auto")
    count = model.predict_files(images, out, overwrite=overwrite)
    print(f"Wrote {counted(count, 'mask')} to {out / 'masks'}, with overlays beside them.")


@app.command("eval")
def evaluate(
    folder: Annotated[Path, Argument(metavar="MODEL_OR_PREDICTIONS")],
    data: Data,
    map: Map = None,
    split: Split = None,
    task: Task = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Score a model, or a folder of predicted masks."""
    scores = segrow.evaluate(
        folder, data, map=_renames(map), split=split, task=task, device=device or "auto"
    )
    result = scores.as_json()
    print(json.dumps(result, indent=2) if as_json else as_text(scores_table(result)))


@app.command()
def inspect(
    path: Annotated[Path, Argument(metavar="DATA_OR_MODEL")],
    out: Annotated[
        Path | None, Option(metavar="FILE.jpg", help="Where to put the contact sheet.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show what segrow understands of a data set or a model, and what is wrong."""
    found = segrow.inspect(path, out=out, overwrite=overwrite)
    print(json.dumps(found, indent=2) if as_json else inspection_text(found))


@app.command()
def bench(
    context: typer.Context,
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A name like camvid-7-1, or a file.")],
    data: Annotated[
        Path, Option("--data", metavar="DATA", help="A data set's folder or annotation file.")
    ],
    methods: Annotated[str, Option(metavar="A,B", help="A method may add @KEY=VALUE settings.")],
    out: Out,
    holdout: Annotated[
        int | None, Option(metavar="N", help="Score on one Nth of the training split, for tuning.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Repeat with N seeds, for means.")] = 1,
    orders: Annotated[int | None, Option(metavar="N", help="Repeat with N class orders.")] = None,
    model: ModelName = None,
    task: Task = None,
    iterations: Iterations = None,
    batch_size: BatchSize = None,
    crop: Crop = None,
    seed: Seed = None,
    device: Device = None,
    devices: Devices = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a whole protocol: every step of every method."""
    chosen = {"data": data, "methods": methods, "out": out, "holdout": holdout}
    chosen |= {"seeds": seeds, "orders": orders}
    results = segrow.bench(recipe, **_settings(context, chosen | {"overwrite": overwrite}))
    print(as_text(results_table(results)))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it tidies up.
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
    from segrow.progress import log

    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    for path in plugin or ():
        runpy.run_path(str(existing(path)))


def _settings(context: typer.Context, arguments: dict[str, Any]) -> dict[str, Any]:
    """`arguments` and the settings: --config, under --set, under the options that name one."""
    from segrow.settings import merge, parse_assignments
    from segrow.yaml_text import read_yaml

    given = context.params
    settings = merge(
        read_yaml(existing(given["config"])) if given["config"] else {},
        parse_assignments(given["assignments"] or ()),
        {name: given[name] for name in SETTING_OPTIONS if given.get(name) is not None},
    )
    if taken := sorted({*arguments, "data", "recipe", "self"} & set(settings)):
        raise SegrowError(f"'{taken[0]}' is an argument of the command, not a setting.")
    return settings | arguments


def _check_second_model(folder: Path, out: Path, overwrite: bool) -> None:
    if out.expanduser().resolve().is_relative_to(existing(folder).resolve()):
        raise SegrowError(
            f"{out} is in the input model, which is never changed. Choose another --out."
        )
    check_output(out, overwrite=overwrite)


def _renames(
    pairs: list[str] | None, option: str = "--map", form: str = "theirs=ours"
) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in (pair for text in pairs or () for pair in text.split(",")):
        theirs, _, ours = (part.strip() for part in pair.partition("="))
        if not (theirs and ours):
            raise SegrowError(f"{option} is written {form}, not '{pair}'.")
        if renames.setdefault(theirs, ours) != ours:
            raise SegrowError(f"{option} renames '{theirs}' twice.")
    return renames


def _announce(model: "Model", out: Path, results: str = "") -> None:
    if results:
        print(results)
    print(f"Saved {out}, which predicts: {', '.join(model.classes)}.")
    if model.holds_pixels:
        print("Its memory holds pixels of training images. Share it as you would share them.")
