"""Masks in image files or in NumPy's, and the pages of a stack."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segrow.data.images import IMAGE_SUFFIXES, Colour, check_size, count_pages, read_mask
from segrow.utils.errors import SegrowError, first_line

ARRAY_SUFFIX = ".npy"
MASK_SUFFIXES = (*IMAGE_SUFFIXES, ARRAY_SUFFIX)
STACK_SUFFIXES = (".tif", ".tiff", ".gif")
LARGEST_VALUE = 65535


def read_mask_file(
    path: Path,
    colours: Mapping[Colour, int] | None = None,
    specks: int | None = None,
    page: int | None = None,
) -> NDArray[Any]:
    """Read a mask from an image or a NumPy file. In signed values, -1 becomes 255, as in a PNG."""
    is_array = path.suffix.lower() == ARRAY_SUFFIX
    values = _read_array(path) if is_array else read_mask(path, colours, specks, page)
    return np.where(values == -1, np.int32(255), values) if values.dtype.kind == "i" else values


def pages_of(path: Path) -> list[int | None]:
    """The `page` of each picture in a stack. A file with one picture needs none."""
    with suppress(SegrowError):  # It is reported when the file is read.
        if path.suffix.lower() in STACK_SUFFIXES and (count := count_pages(path)) > 1:
            return [*range(count)]
    return [None]


def _read_array(path: Path) -> NDArray[Any]:
    try:
        values: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise SegrowError(f"{path} cannot be read: {first_line(error)}") from None
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise SegrowError(f"{path} must hold numbers as (H, W), not {values.dtype} {values.shape}.")
    check_size(values.shape, path)
    if not (values.min() >= -1 and values.max() <= LARGEST_VALUE and (values % 1 == 0).all()):
        raise SegrowError(f"{path} must hold whole class values, up to {LARGEST_VALUE}.")
    return np.array(values, bool if values.dtype == bool else np.int32)
