"""The commands that make models."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import segrow
from segrow.cli.options import (
    PREPROCESSING,
    Bands,
    BatchSize,
    Channels,
    Check,
    Classes,
    Config,
    Crop,
    Data,
    Deviation,
    Device,
    Devices,
    Iterations,
    Map,
    Mean,
    Method,
    ModelFolder,
    ModelName,
    Out,
    Overwrite,
    Preview,
    Scale,
    Seed,
    Set,
    Size,
    SourceClasses,
    Split,
    Task,
    Weights,
    White,
    given_settings,
    parse_renames,
)
from segrow.metrics.tables import as_text, scores_table
from segrow.report.plans import plan_text
from segrow.report.results import results_tables
from segrow.report.review import review_text
from segrow.utils.distributed import is_follower
from segrow.utils.errors import SegrowError
from segrow.utils.files import existing
from segrow.utils.hub import found_or_fetched
from segrow.utils.workspace import beside, check_outside
from segrow.utils.workspace.checksums import PICTURE_SUFFIXES, check_file, free_name, write_picture


def demo(
    out: Out = Path("segrow-demo"), device: Device = None, overwrite: Overwrite = False
) -> None:
    """See forgetting and its cure on generated street scenes."""
    print(segrow.demo(out, overwrite=overwrite, device=device or "auto"))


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
    scale: Scale = None,
    seed: Seed = None,
    device: Device = None,
    devices: Devices = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    bands: Bands = None,
) -> None:
    """Train a first model."""
    chosen = {"classes": classes or None, "map": parse_renames(map), "split": split, "out": out}
    reading = {"network.photos.bands": bands} if bands else {}
    settings = given_settings(context, chosen | reading | {"overwrite": overwrite})
    trained = segrow.train(existing(data), **settings)
    scores = trained.steps[-1].scores
    table = f"On the held-out split:\n{as_text(scores_table(scores))}" if scores else ""
    _announce(trained, out, table)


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
    check: Check = None,
    method: Method = None,
    iterations: Iterations = None,
    batch_size: BatchSize = None,
    crop: Crop = None,
    scale: Scale = None,
    seed: Seed = None,
    device: Device = None,
    devices: Devices = None,
    config: Config = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    bands: Bands = None,
    weights: Weights = None,
    source_classes: SourceClasses = None,
    mean: Mean = None,
    deviation: Deviation = None,
    channels: Channels = None,
    size: Size = None,
    white: White = None,
    preview: Preview = None,
) -> None:
    """Add classes to a model, or improve known ones."""
    folder = found_or_fetched(source)
    check_outside(out, [folder])
    sheet = preview and check_file(preview, PICTURE_SUFFIXES, overwrite=overwrite)
    shown = {"map": parse_renames(map), "split": split}
    chosen = {"classes": classes or None, "check": check, "out": out, "overwrite": overwrite}
    settings = given_settings(context, chosen | shown)
    old = _starting_point(folder, context.params, settings.get("device", "auto"))
    if sheet and isinstance(old, segrow.Adopted):
        write_picture(sheet, old.preview(data, split=split))
        print(f"Wrote {sheet}. If it looks right, run this again without --preview.")
        return
    new = old.learn(data, **settings)
    _announce(new, out, review_text(new.review.model_dump()) if new.review else "")
    _leave_report(new, out, check or data, {} if check else shown)


def edit(
    folder: ModelFolder,
    out: Out,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a class.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Drop these classes.")] = None,
    overwrite: Overwrite = False,
    weights: Weights = None,
) -> None:
    """Rename and drop a model's classes."""
    if not (rename or drop):
        raise SegrowError("Give --rename old=new, --drop name, or both.")
    check_outside(out, [folder])
    renames = parse_renames(rename, "--rename", "old=new")
    from segrow.api.model import load

    edited = load(folder, weights=weights).edit(rename=renames, drop=drop)
    edited.save(out, overwrite=overwrite)
    _announce(edited, out)


def bench(
    context: typer.Context,
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A name like camvid-7-1, or a file.")],
    data: Annotated[
        Path, Option("--data", metavar="DATA", help="A data set's folder or annotation file.")
    ],
    methods: Annotated[str, Option(metavar="A,B", help="A method may add @KEY=VALUE settings.")],
    out: Annotated[Path | None, Option("--out", metavar="RUN", help="The run's folder.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print each step's settings and estimated time.")
    ] = False,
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
    chosen |= {"seeds": seeds, "orders": orders, "dry_run": dry_run}
    results = segrow.bench(recipe, **given_settings(context, chosen | {"overwrite": overwrite}))
    if dry_run or not out:
        print(plan_text(results))
        return
    print("\n\n".join(map(as_text, results_tables(results))))
    _announce_report(free_name(out.expanduser() / results.get("runs", [""])[0] / "report.html"))


def _starting_point(
    folder: Path, options: dict[str, Any], device: str
) -> "segrow.Model | segrow.Adopted":
    classes = options["source_classes"]
    preprocessing = {name: options[name] for name in PREPROCESSING if options[name]}
    if folder.is_file() or (folder / "config.json").exists():
        if options["bands"] or options["weights"]:
            raise SegrowError("--bands and --weights are for a segrow model, not an adopted one.")
        return segrow.adopt(folder, classes, **preprocessing)
    if preprocessing or classes or options["preview"]:
        raise SegrowError(
            f"{options['source']} is no ONNX or transformers model, "
            "so it takes no class list, preprocessing or preview."
        )
    from segrow.api.model import load

    return load(folder, device=device, weights=options["weights"], bands=options["bands"])


def _leave_report(model: "segrow.Model", out: Path, data: Path, options: dict[str, Any]) -> None:
    if not is_follower() and (usual := beside(out.expanduser(), "report.html")):
        model.report(page := free_name(usual), data, **options, overwrite=True)
        _announce_report(page)


def _announce_report(page: Path) -> None:
    print(f"The report shows photos, so share it as you would share them: {page}")


def _announce(model: "segrow.Model", out: Path, results: str = "") -> None:
    if results:
        print(results)
    print(f"Saved {out}, which predicts: {', '.join(model.classes)}.")
    if model.holds_pixels:
        print("Its memory holds pixels of training images. Share it as you would share them.")
