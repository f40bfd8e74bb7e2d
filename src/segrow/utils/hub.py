"""Models by their name on the Hugging Face hub."""

import re
from pathlib import Path

from segrow.utils.errors import SegrowError, first_line
from segrow.utils.files import PathLike, cache_folder, existing
from segrow.utils.progress import log

FILES = ["*.json", "*.safetensors", "host.onnx", "pytorch_model.bin"]
"""The files that are fetched for a model, none of which is code."""


def found_or_fetched(name: PathLike) -> Path:
    """A path, or else text like `owner/model` whose `owner` is no folder here."""
    is_name = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    if not is_name or Path(name).parent.exists():
        return existing(name)
    from huggingface_hub import snapshot_download

    log.warning("There is no folder %s, so it is taken from the Hugging Face hub.", name)
    # Not the hub's own cache: that is made of links, which a model folder may not hold.
    folder = cache_folder() / "segrow-hub" / name
    try:
        snapshot_download(str(name), local_dir=folder, allow_patterns=FILES)
    except Exception as error:  # Its errors share no narrower base.
        raise SegrowError(
            f"{name} does not exist here, and the hub does not give it: {first_line(error)}"
        ) from None
    return folder
