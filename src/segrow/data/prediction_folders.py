"""The layout of a folder that `predict` wrote."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from segrow.utils.errors import SegrowError
from segrow.utils.files import read_json
from segrow.utils.workspace.folders import PENDING

INDEX, PANOPTIC, CLASS_LIST, LEGEND = (
    "predictions.json",
    "panoptic.json",
    "classes.txt",
    "legend.png",
)
OBJECTS, COUNTS, GEOTIFF = "objects.csv", "counts.csv", "geotiff"
PICTURE_FOLDERS = ("masks", "overlays", "panoptic", GEOTIFF)


def read_index(folder: Path) -> dict[str, Any]:
    """What `predict` noted, edited or not. It is empty for any other folder."""
    with suppress(SegrowError):
        index = read_json(folder / INDEX)
        if isinstance(index, dict) and {"task", "classes", "base"} <= index.keys():
            return index
    return {}


def check_whole(folder: Path) -> None:
    """Refuse to read a folder in which two runs' masks may be mixed."""
    if (folder / PENDING / INDEX).exists():
        raise SegrowError(f"predict was interrupted while it wrote to {folder}. Run it again.")
