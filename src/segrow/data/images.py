"""Reading photos and masks."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from segrow.errors import SegrowError, listed
from segrow.files import PathLike, visible_entries

Pixels = NDArray[np.uint8]
"""(H, W, 3) RGB."""
Source = PathLike | Image.Image | NDArray[Any] | io.BytesIO
Colour = tuple[int, int, int]

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MOST_PIXELS = 80_000_000
LONGEST_SIDE = 16_383
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
"""Whatever a file's suffix, it is never handed to Pillow's other readers, which run programs."""
TURNED_ORIENTATIONS = (5, 6, 7, 8)
COLOUR_WEIGHTS = np.array([65536, 256, 1], np.int32)
STORED_MODE = "stored mode"
MOST_SPECKS = 0.01
"""As a share of a mask."""


def find_images(
    folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, _above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """The image files in and below `folder`, in name order. Links are followed."""
    if (here := folder.resolve()) in _above:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from find_images(entry, suffixes, _above | {here})
        elif entry.suffix.lower() in suffixes:
            yield entry


def read_image(source: Source) -> Pixels:
    """A photo as upright 8-bit RGB, from a file, a PIL image or an array."""
    if isinstance(source, np.ndarray):
        shape_fits = source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (3, 4))
        if source.dtype != np.uint8 or not shape_fits or not source.size:
            raise SegrowError(
                f"An image array must be uint8 (H, W, 3), not {source.dtype} {source.shape}."
            )
        return _to_rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    if not isinstance(source, str | os.PathLike | io.BytesIO):
        raise SegrowError(f"An image is a path, a PIL image or an array, not {type(source)}.")
    with _opened(source if isinstance(source, io.BytesIO) else Path(source)) as image:
        return _to_rgb(image)


def image_size(path: Path) -> tuple[int, int]:
    """The stored (width, height), from the file's header alone."""
    with _opened(path, upright=False) as image:
        return image.size


def upright_size(file: Path | io.BytesIO) -> tuple[int, int]:
    """The (height, width) that `read_image` gives."""
    with _opened(file, upright=False) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in TURNED_ORIENTATIONS
        return (image.width, image.height) if turned else (image.height, image.width)


def check_size(size: tuple[int, int], name: object) -> None:
    if size[0] * size[1] > MOST_PIXELS or max(size) > LONGEST_SIDE:
        raise SegrowError(
            f"{name} is too large: the limit is {MOST_PIXELS:,} pixels, {LONGEST_SIDE:,} a side."
        )
    if min(size) < 1:
        raise SegrowError(f"{name} has no pixels.")


def read_mask(
    path: Path, colours: Mapping[Colour, int] | None = None, specks: int | None = None
) -> NDArray[Any]:
    """A mask's values: colours looked up in `colours`, or else palette indices or grey levels.

    A few pixels of unknown colours get the value `specks`, if there is one.
    """
    with _opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise SegrowError(f"{path} is a JPEG, which blurs class values. Export masks as PNG.")
        if image.mode == "F":
            raise SegrowError(f"{path} holds fractions. A mask holds whole class values.")
        values = _stored_values(image, path)
        if colours and not image.mode.startswith("I"):
            rgb = np.asarray(image.convert("RGB"))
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
    with _opened(path) as image:
        values = np.asarray(image)
    return values if values.ndim == 2 else read_image(path) @ COLOUR_WEIGHTS


@contextmanager
def _opened(file: Path | io.BytesIO, *, upright: bool = True) -> Iterator[Image.Image]:
    name = file if isinstance(file, Path) else getattr(file, "name", "The image")
    try:
        with Image.open(file, formats=FORMATS) as image:
            check_size(image.size, name)
            # Loading the pixels forgets how deep they were.
            if image.format == "PNG":
                image.info[STORED_MODE] = image.tile[0].args
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError:
        check_size((MOST_PIXELS, MOST_PIXELS), name)
    except UnidentifiedImageError:
        raise SegrowError(f"{name} is not an image, or is damaged.") from None
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SegrowError(f"{name} cannot be read: {cause}.") from None


def _stored_values(image: Image.Image, path: Path) -> NDArray[Any]:
    """Pillow stretches shallow grey over 0 to 255, and keeps only the high byte of deep colour."""
    stored = image.info.get(STORED_MODE)
    if stored in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    if image.mode == "1":
        return np.asarray(image.convert("L")) > 0
    values = np.asarray(image)
    return values // (85 if stored == "L;2" else 17) if stored in ("L;2", "L;4") else values


def _is_grey(pixels: Pixels) -> bool:
    return bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _look_up(rgb: Pixels, colours: Mapping[Colour, int]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each pixel's value, and whether its colour is unknown."""
    known = sorted(colours)
    codes, pixels = np.array(known) @ COLOUR_WEIGHTS, rgb @ COLOUR_WEIGHTS
    positions = np.searchsorted(codes, pixels).clip(max=len(known) - 1)
    values = np.array([colours[colour] for colour in known])
    return values.astype(np.min_scalar_type(values.max())).take(positions), codes[
        positions
    ] != pixels
