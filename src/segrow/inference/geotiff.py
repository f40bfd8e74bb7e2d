"""Giving a mask the place on the map that its photo has."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from segrow.data.tiff import SIGNATURES

PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
"""Pixel scale, tie points, transformation, the three tags of GeoTIFF's keys, and RPCs."""


def place_tags(file: Path) -> list[tuple[Any, ...]]:
    """The tags that place a GeoTIFF, as tifffile writes them. Any other file has none."""
    with file.open("rb") as stream:
        if stream.read(4) not in SIGNATURES:
            return []
    with tifffile.TiffFile(file) as tiff:
        tags = tiff.pages.first.tags
        # The mask is upright, so the tags of a turned photo would misplace it.
        found = [tags[c] for c in PLACE_TAGS if c in tags and tags.valueof("Orientation", 1) == 1]
        return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in found]


def write_geotiff(file: Path, mask: Image.Image, photo: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(
        file, np.asarray(mask), compression="zlib", metadata=None, extratags=place_tags(photo)
    )
