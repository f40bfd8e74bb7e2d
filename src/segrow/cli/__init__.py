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
from segrow.cli.options import (
    AsJson,
    BatchSize,
    Classes,
    Config,
    Crop,
    Data,
    Device,
    Devices,
    Iterations,
    Map,
    Method,
    ModelFolder,
    ModelName,
    ModelSource,
    Out,
    Overwrite,
    Seed,
    Set,
    Split,
    Task,
    given_settings,
    parse_renames,
)
from segrow.errors import SegrowError, counted
from segrow.files import check_file, check_output, existing
from segrow.metrics.tables import as_text, scores_table
from segrow.report.results import results_table
from segrow.report.tables import catalogue_text, inspection_text, review_text
from segrow.team import is_follower

if TYPE_CHECKING:
    from segrow.adoption import Adopted
    from segrow.api import Model

PREPROCESSING = ("mean", "deviation", "channels", "size", "white")

app = typer.Typer(
    help="Teach a segmentation model new classes, without the old data and without forgetting.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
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
    chosen = {"classes": classes, "map": parse_renames(map), "split": split, "out": out}
    trained = segrow.train(
        existing(data), **given_settings(context, chosen | {"overwrite": overwrite})
    )
    scores = trained.steps[-1].scores
    _announce(
        trained,
        out,
        f"On the held-out split:\n{as_text(scores_table(scores))}" if scores else "",
    )


@app.command()
def learn(
    context: typer.Context,
    source: Annotated[
        str,
        Argument(
            metavar="MODEL", help="A segrow or transformers folder or hub name, or an ONNX file."
        ),
    ],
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
    source_classes: Annotated[
        Path | None, Option(metavar="FILE", help="An ONNX model's class list.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="A,B,C", help="Subtracted from its input.")] = None,
    deviation: Annotated[str | None, Option(metavar="A,B,C", help="Divides its input.")] = None,
    channels: Annotated[
        str | None, Option(metavar="ORDER", help="Its input's: rgb or bgr.")
    ] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Its input's, if that is free.")] = None,
    white: Annotated[
        float | None, Option(help="The value of white before --mean: 1 or 255.")
    ] = None,
    preview: Annotated[
        Path | None, Option(metavar="FILE.jpg", help="Only picture what such a model predicts.")
    ] = None,
) -> None:
    """Add classes to a model, or improve known ones."""
    from segrow.hub import found_or_fetched

    folder = found_or_fetched(source)
    _check_second_model(folder, out, overwrite)
    sheet = preview and check_file(preview, (".jpg", ".jpeg", ".png"), overwrite=overwrite)
    chosen = {
        "classes": classes,
        "map": parse_renames(map),
        "split": split,
        "check": check,
        "out": out,
    }
    settings = given_settings(context, chosen | {"overwrite": overwrite})
    preprocessing = {name: value for name in PREPROCESSING if (value := context.params[name])}
    old: Model | Adopted
    if folder.is_file() or (folder / "config.json").exists():
        old = segrow.adopt(folder, source_classes, **preprocessing)
        if sheet:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            old.preview(data, split=split).save(sheet)
            print(f"Wrote {sheet}. If it looks right, run this again without --preview.")
            return
    elif preprocessing or source_classes or preview:
        raise SegrowError(
            f"{source} is no ONNX or transformers model, "
            "so it takes no class list, preprocessing or preview."
        )
    else:
        old = segrow.load(folder, device=settings.get("device", "auto"))
    new = old.learn(data, **settings)
    _announce(new, out, review_text(new.review.model_dump()) if new.review else "")
    shown = {"data": check} if check else {"data": data, "map": settings["map"], "split": split}
    _leave_report(new, out, **shown)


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
    renames = parse_renames(rename, "--rename", "old=new")
    edited = segrow.load(folder).edit(rename=renames, drop=",".join(drop or ()))
    edited.save(out, overwrite=overwrite)
    _announce(edited, out)


@app.command()
def predict(
    folder: ModelSource,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE_OR_DIR...", help="Also videos and globs.")
    ],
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
        folder, data, map=parse_renames(map), split=split, task=task, device=device or "auto"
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
    results = segrow.bench(recipe, **given_settings(context, chosen | {"overwrite": overwrite}))
    print(as_text(results_table(results)))
    print(f"The report: {out / results.get('runs', [''])[0] / 'report.html'}")


@app.command()
def report(
    paths: Annotated[list[Path], Argument(metavar="RUN_OR_MODEL...")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="Show predictions on it.")
    ] = None,
    map: Map = None,
    split: Split = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one page on what was learned and what it cost."""
    segrow.write_report(paths, out, data, map=parse_renames(map), split=split, overwrite=overwrite)
    print(f"Wrote {out}.")


@app.command()
def export(
    folder: ModelSource,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a model as ONNX, for any image size."""
    agreements = segrow.load(folder, device="cpu").export(out, overwrite=overwrite)
    found = " and ".join(f"{share:.2f}% at {size}" for size, share in agreements.items())
    print(f"Wrote {out}. Its pixels agree with PyTorch's on {found}.")


@app.command("list")
def list_names(as_json: AsJson = False) -> None:
    """Show the models, methods and recipes."""
    from segrow.catalogue import catalogue

    print(json.dumps(catalogue(), indent=2) if as_json else catalogue_text(catalogue()))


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


def _check_second_model(folder: Path, out: Path, overwrite: bool) -> None:
    if out.expanduser().resolve().is_relative_to(existing(folder).resolve()):
        raise SegrowError(
            f"{out} is in the input model, which is never changed. Choose another --out."
        )
    check_output(out, overwrite=overwrite)


def _leave_report(model: "Model", out: Path, **shown: Any) -> None:
    from segrow.report.page import MARKER
    from segrow.workspace import beside

    page = beside(out.expanduser(), "report.html")
    if page and not is_follower() and (not page.exists() or MARKER.encode() in page.read_bytes()):
        model.report(page, **shown, overwrite=True)
        print(f"Before and after: {page}")


def _announce(model: "Model", out: Path, results: str = "") -> None:
    if results:
        print(results)
    print(f"Saved {out}, which predicts: {', '.join(model.classes)}.")
    if model.holds_pixels:
        print("Its memory holds pixels of training images. Share it as you would share them.")
