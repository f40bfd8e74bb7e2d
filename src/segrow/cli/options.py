"""The commands' options, and the settings that they give."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from segrow.utils.errors import SegrowError
from segrow.utils.files import existing

Data = Annotated[Path, Argument(metavar="DATA", help="A data set's folder or annotation file.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what segrow wrote to --out, if unchanged.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Classes = Annotated[list[str] | None, Option(metavar="A,B", help="Use only these classes' labels.")]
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
ModelSource = Annotated[
    str, Argument(metavar="MODEL", help="A model, or its name on the Hugging Face hub.")
]
AnyModel = Annotated[
    str, Argument(metavar="MODEL", help="A model, an exported .onnx file, or a name on the hub.")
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
Check = Annotated[
    Path | None, Option(metavar="OLD_DATA", help="Score the old classes before and after.")
]
Bands = Annotated[
    str | None, Option(metavar="R,G,B", help="Which bands of a photo to use, counted from 1.")
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="The new place of the model's frozen backbone.")
]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="NAME=P", help="Give a class the pixels where it is at least this probable."),
]
MinArea = Annotated[int | None, Option(metavar="N", help="Drop specks of fewer pixels.")]
Scale = Annotated[
    float | None,
    Option(metavar="S", help="Resize photos by this for the network. Chosen if absent."),
]

# For a model that was made elsewhere.
SourceClasses = Annotated[Path | None, Option(metavar="FILE", help="An ONNX model's class list.")]
Mean = Annotated[str | None, Option(metavar="A,B,C", help="Subtracted from its input.")]
Deviation = Annotated[str | None, Option(metavar="A,B,C", help="Divides its input.")]
Channels = Annotated[str | None, Option(metavar="ORDER", help="Its input's: rgb or bgr.")]
Size = Annotated[str | None, Option(metavar="WxH", help="Its input's, if that is free.")]
White = Annotated[float | None, Option(help="The value of white before --mean: 1 or 255.")]
Preview = Annotated[
    Path | None, Option(metavar="FILE.jpg", help="Only picture what such a model predicts.")
]

PREPROCESSING = ("mean", "deviation", "channels", "size", "white")
SETTING_OPTIONS = (
    "model",
    "task",
    "method",
    "iterations",
    "batch_size",
    "crop",
    "scale",
    "seed",
    "device",
    "devices",
)


def given_settings(context: typer.Context, arguments: dict[str, Any]) -> dict[str, Any]:
    """`arguments` and the settings: --config, under --set, under the options that name one."""
    from segrow.utils.settings import merge, parse_assignments
    from segrow.utils.yaml_text import read_yaml

    given = context.params
    settings = merge(
        read_yaml(existing(given["config"])) if given["config"] else {},
        parse_assignments(given["assignments"] or ()),
        {name: given[name] for name in SETTING_OPTIONS if given.get(name) is not None},
    )
    if taken := sorted({*arguments, "data", "recipe", "self"} & set(settings)):
        raise SegrowError(f"'{taken[0]}' is an argument of the command, not a setting.")
    return settings | arguments


def parse_renames(
    pairs: list[str] | None, option: str = "--map", form: str = "theirs=ours"
) -> dict[str, str]:
    """Commas part several pairs. In a text that holds just one, they belong to its names."""
    renames: dict[str, str] = {}
    texts = (text.split(",") if text.count("=") > 1 else [text] for text in pairs or ())
    for pair in chain.from_iterable(texts):
        theirs, _, ours = (part.strip() for part in pair.partition("="))
        if not (theirs and ours):
            raise SegrowError(
                f"{option} is written {form}, not '{pair}'. "
                f"A name with a comma needs a {option} of its own."
            )
        if renames.setdefault(theirs, ours) != ours:
            raise SegrowError(f"{option} renames '{theirs}' twice.")
    return renames
