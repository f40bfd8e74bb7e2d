"""The commands that only read models and data."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import segrow
from segrow.cli.options import (
    AnyModel,
    AsJson,
    Bands,
    Data,
    Device,
    Map,
    MinArea,
    ModelSource,
    Out,
    Overwrite,
    Scale,
    Split,
    Task,
    Threshold,
    Weights,
    parse_renames,
)
from segrow.metrics.tables import as_text, scores_table
from segrow.report.tables import catalogue_text, inspection_text
from segrow.utils.errors import counted


def predict(
    folder: AnyModel,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE_OR_DIR...", help="Also videos and globs.")
    ],
    out: Out,
    format: Annotated[
        str,
        Option(
            metavar="NAME", help="masks, or for a tool coco, yolo, labelme, label-studio or cvat."
        ),
    ] = "masks",
    threshold: Threshold = None,
    min_area: MinArea = None,
    scale: Scale = None,
    device: Device = None,
    overwrite: Overwrite = False,
    bands: Bands = None,
    weights: Weights = None,
) -> None:
    """Write masks, overlays and counts, or pre-annotations for a labelling tool."""
    model = segrow.load(folder, device=device or "auto", weights=weights, bands=bands)
    options = _options(threshold, min_area, scale)
    count = model.predict_files(images, out, format=format, overwrite=overwrite, **options)
    if format == "masks":
        print(f"Wrote {counted(count, 'mask')} to {out / 'masks'}, with overlays beside them.")
    else:
        print(f"Wrote {counted(count, 'photo')} and their objects to {out}, as {format}.")


def evaluate(
    folder: Annotated[
        Path, Argument(metavar="MODEL_OR_PREDICTIONS", help="Also an exported .onnx file.")
    ],
    data: Data,
    map: Map = None,
    split: Split = None,
    task: Task = None,
    threshold: Threshold = None,
    min_area: MinArea = None,
    scale: Scale = None,
    device: Device = None,
    as_json: AsJson = False,
    bands: Bands = None,
    weights: Weights = None,
) -> None:
    """Score a model or a folder of predicted masks: mIoU, or with --task panoptic PQ."""
    scores = segrow.evaluate(
        folder,
        data,
        map=parse_renames(map),
        split=split,
        task=task,
        device=device or "auto",
        weights=weights,
        bands=bands,
        **_options(threshold, min_area, scale),
    )
    result = scores.as_json()
    print(json.dumps(result, indent=2) if as_json else as_text(scores_table(result)))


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
    shows = "shows" if data else "may show"  # It also pictures a model's memory.
    print(f"Wrote {out}. It {shows} photos, so share it as you would share them.")


def export(
    folder: ModelSource,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    precision: Annotated[
        str, Option(metavar="NAME", help="fp32, or int8 for under a third of the size.")
    ] = "fp32",
    confidence: Annotated[
        bool, Option("--confidence", help="Give each pixel's confidence too.")
    ] = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
) -> None:
    """Write a model as ONNX, for any image size."""
    from segrow.api.model import load

    model = load(folder, device="cpu", weights=weights)
    agreements = model.export(out, precision=precision, confidence=confidence, overwrite=overwrite)
    found = " and ".join(f"{share:.2f}% at {size}" for size, share in agreements.items())
    print(f"Wrote {out}. Its pixels agree with PyTorch's on {found}.")


def list_names(as_json: AsJson = False) -> None:
    """Show the models, methods and recipes."""
    from segrow.api.catalogue import catalogue

    print(json.dumps(catalogue(), indent=2) if as_json else catalogue_text(catalogue()))


def _options(
    threshold: list[str] | None, min_area: int | None, scale: float | None
) -> dict[str, Any]:
    least = parse_renames(threshold, "--threshold", "NAME=P")
    return {"threshold": least, "min_area": min_area, "scale": scale}
