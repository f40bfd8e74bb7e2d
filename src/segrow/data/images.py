"""Finding and reading photos and masks."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from segrow.data.decoding import File, check_size as check_size, opened, raster_of
from segrow.data.rendering import Pixels as Pixels, Raster, Rendering
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import PathLike, visible_entries

Source = PathLike | Image.Image | NDArray[Any] | io.BytesIO
Colour = tuple[int, int, int]

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
TEXT_SUFFIXES = (".csv", ".json", ".md", ".txt", ".xml", ".yaml", ".yml")
"""Labels and notes, which nobody takes for photos."""
USUAL_RENDERING = Rendering()
COLOUR_WEIGHTS = np.array([65536, 256, 1], np.int32)
MOST_SPECKS = 0.01
"""The largest share of a mask that may have unknown colours."""


def find_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The visible files in and below `folder`, in name order. Links are followed."""
    if (here := folder.resolve()) in _above:
        return
    for entry in visible_entries(folder):
        yield from find_files(entry, _above | {here}) if entry.is_dir() else [entry]


def find_images(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """The image files among `find_files`."""
    return (file for file in find_files(folder) if file.suffix.lower() in suffixes)


def skipped_notes(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """A note that counts and names what `find_images` passes over, if there is any but text."""
    expected = (*suffixes, *TEXT_SUFFIXES)
    skipped = [file for file in find_files(folder) if file.suffix.lower() not in expected]
    names = listed([file.relative_to(folder).as_posix() for file in skipped])
    note = f"Skipped {counted(len(skipped), 'file')} in {folder}, of no format that segrow reads"
    return [f"{note}: {names}."] if skipped else []


def read_image(
    source: Source, rendering: Rendering = USUAL_RENDERING, page: int | None = None
) -> Pixels:
    """A photo as upright 8-bit RGB, from a file, a PIL image or an array.

    Of a file with several pages, one must be named, counted from 0.
    """
    return rendering.render(read_raster(source, page))


def read_raster(source: Source, page: int | None = None) -> Raster:
    """The values that `read_image` renders."""
    if isinstance(source, np.ndarray):
        bands_first = source.ndim == 3 and source.shape[2] > max(4, min(source.shape[:2]))
        fits = source.ndim in (2, 3) and source.size and not bands_first
        if source.dtype.kind not in "iuf" or not fits:
            raise SegrowError(
                f"An image array holds numbers as (H, W, 3), not {source.dtype} {source.shape}."
            )
        values = np.atleast_3d(source).copy()
        return Raster(values, "The image", values.dtype == np.uint8 and values.shape[2] == 4)
    if isinstance(source, Image.Image):
        return raster_of(ImageOps.exif_transpose(source), "The image")
    if not isinstance(source, str | os.PathLike | io.BytesIO):
        raise SegrowError(f"An image is a path, a PIL image or an array, not {type(source)}.")
    with opened(source if isinstance(source, io.BytesIO) else Path(source)) as file:
        return next(file.rasters(_one_page(file.page_count, page, source)))


def count_pages(file: File) -> int:
    """How many frames a TIFF stack or an animation has. A plain photo has 1."""
    with opened(file) as image:
        return image.page_count


def read_pages(file: File, rendering: Rendering = USUAL_RENDERING) -> Iterator[Pixels]:
    """Each frame of a TIFF stack or an animation, as `read_image` gives it."""
    with opened(file) as image:
        yield from map(rendering.render, image.rasters())


def is_plain_photo(path: Path, rendering: Rendering) -> bool:
    """Whether every tool shows a file as `read_image` does: an upright JPEG or PNG in 8-bit RGB."""
    if path.suffix not in (".jpg", ".jpeg", ".png") or rendering.bands:
        return False
    with opened(path) as image:
        return image.is_plain


def image_size(path: Path) -> tuple[int, int]:
    """The stored (width, height), from the file's header alone."""
    with opened(path) as image:
        return image.stored_size


def upright_size(file: File) -> tuple[int, int]:
    """The (height, width) that `read_image` gives."""
    with opened(file) as image:
        return image.upright_size


def read_mask(
    path: Path,
    colours: Mapping[Colour, int] | None = None,
    specks: int | None = None,
    page: int | None = None,
) -> NDArray[Any]:
    """A mask's values: colours looked up in `colours`, or else palette indices or grey levels.

    A few pixels of unknown colours get the value `specks`, if there is one.
    """
    with opened(path) as file:
        if file.lossy_format:
            raise SegrowError(
                f"{path} is {file.lossy_format}, which blurs class values. Export masks as PNG."
            )
        index = _one_page(file.page_count, page, path)
        values = _whole(file.mask(index), path)
        if colours and (rgb := file.colours(index)) is not None:
            found, strays = _look_up(rgb, colours)
            if not strays.any():
                return found
            if specks is not None and strays.mean() < MOST_SPECKS:
                return np.where(strays, specks, found)
            if not _is_grey(rgb):
                names = [f"#{code:06x}" for code in np.unique(rgb[strays] @ COLOUR_WEIGHTS)]
                raise SegrowError(f"{path} holds colours that no class has: {listed(names)}.")
    if values.ndim == 2:
        return values
    if values.shape[2] >= 3 and not _is_grey(values):
        raise SegrowError(f"{path} is in colour, but the data set has no table of colours.")
    return values[..., 0]


def read_object_mask(path: Path) -> NDArray[Any]:
    """A mask in which each object has its own index, grey level or colour."""
    with opened(path) as file:
        values = file.mask(_one_page(file.page_count, None, path))
    return values if values.ndim == 2 else read_image(path) @ COLOUR_WEIGHTS


def _one_page(count: int, page: int | None, source: object) -> int:
    name = source if isinstance(source, str | os.PathLike) else "The image"
    if page is None and count > 1:
        raise SegrowError(
            f"{name} has {count} pages, where one picture is needed. Save each as its own file."
        )
    if page and page >= count:
        raise SegrowError(f"{name} has {counted(count, 'page')}, and page {page + 1} is needed.")
    return page or 0


def _whole(values: NDArray[Any], path: Path) -> NDArray[Any]:
    """Scientific tools often store class values as floats."""
    if values.dtype.kind != "f":
        return values
    if not (np.isfinite(values) & (values == values.round())).all():
        raise SegrowError(f"{path} holds fractions. A mask holds whole class values.")
    return values.astype(np.int32)


def _is_grey(pixels: Pixels) -> bool:
    return bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _look_up(rgb: Pixels, colours: Mapping[Colour, int]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each pixel's value, and whether its colour is unknown."""
    known = sorted(colours)
    codes, pixels = np.array(known) @ COLOUR_WEIGHTS, rgb @ COLOUR_WEIGHTS
    positions = np.searchsorted(codes, pixels).clip(max=len(known) - 1)
    values = np.array([colours[colour] for colour in known])
    return values.astype(np.min_scalar_type(values.max())).take(positions), codes[
        positions
    ] != pixels
