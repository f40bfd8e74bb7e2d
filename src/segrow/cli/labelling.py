"""The commands that make masks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import segrow
from segrow.cli.options import Data, Device, Out, Overwrite
from segrow.utils.errors import counted

Sam = Annotated[
    str | None,
    Option(metavar="NAME", help="SAM 2 for transformers: a folder, or a name on the hub."),
]


def outline(
    data: Data, out: Out, sam: Sam = None, device: Device = None, overwrite: Overwrite = False
) -> None:
    """Make masks from a data set's boxes and points."""
    from segrow.labelling.outline import SHEET

    found = segrow.outline(data, out, overwrite=overwrite, sam=sam, device=device or "auto")
    print(f"Outlined {counted(len(found), 'object')} into {out}.")
    print(f"Check the least sure of them: {out / SHEET}")


def label(
    photos: Annotated[
        Path, Argument(metavar="PHOTOS", help="A folder of photos. It is only read.")
    ],
    out: Annotated[Path, Option(metavar="DATA", help="The data set to write, or to go on with.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The model to add classes to.")
    ] = None,
    port: Annotated[int | None, Option(metavar="N", help="By default 8765, or a free one.")] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    sam: Sam = None,
    device: Device = None,
) -> None:
    """Label photos by clicking, on a local page, and save the model that learns from them."""
    device = device or "auto"
    segrow.label(photos, out, model, port=port, browser=not no_browser, sam=sam, device=device)
