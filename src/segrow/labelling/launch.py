"""`label`: starting the labelling page."""

import os
import sys
import webbrowser
from contextlib import suppress
from typing import Any

from segrow.api.model import Model
from segrow.labelling.sam import Promptable
from segrow.labelling.session import open_session
from segrow.utils.files import PathLike
from segrow.utils.progress import log


def label(
    photos: PathLike,
    out: PathLike,
    model: PathLike | Model | None = None,
    *,
    port: int | None = None,
    browser: bool = True,
    sam: PathLike | Promptable | None = None,
    **settings: Any,
) -> None:
    """Print the labelling page's address, and serve it until Ctrl-C.

    The finished `photos` become the data set `out`. `settings` are those of `model.learn`, or
    without a model those of `train`.
    """
    from segrow.labelling.server import listening, serving  # It needs the optional extra.

    with (
        listening(port) as listener,
        open_session(photos, out, model, sam=sam, **settings) as session,
        serving(session, listener) as (address, thread),
    ):
        print(address, flush=True)
        log.info("Open that address in a browser. Every change is saved at once; Ctrl-C stops.")
        # Without a screen, a text browser would take over the terminal.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            webbrowser.open(address)
        with suppress(KeyboardInterrupt):
            while thread.is_alive():
                thread.join(1)
