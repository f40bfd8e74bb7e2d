"""Reading photos and masks."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from segrow.errors import SegrowError, listed
from segrow.files import PathLike, visible_entries

Pixels = NDArray[np.uint8]
"""(H, W, 3) RGB."""
Source = PathLike | Image.Image | NDArray[Any]
Colour = tuple[int, int, int]

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MOST_PIXELS = 80_000_000
LONGEST_SIDE = 16_383


def find_images(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The image files in and below `folder`, in name order. Links are followed."""
    if (here := folder.resolve()) in _above:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from find_images(entry, _above | {here})
        elif entry.suffix.lower() in IMAGE_SUFFIXES:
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
    if not isinstance(source, str | os.PathLike):
        raise SegrowError(f"An image is a path, a PIL image or an array, not {type(source)}.")
    with _opened(Path(source)) as image:
        return _to_rgb(image)


def image_size(path: Path) -> tuple[int, int]:
    """The stored (width, height), from the file's header alone."""
    with _opened(path, upright=False) as image:
        return image.size


def read_mask(path: Path, colours: Mapping[Colour, int] | None = None) -> NDArray[Any]:
    """A mask's values: palette indices, grey levels, or colours looked up in `colours`."""
    with _opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise SegrowError(f"{path} is a JPEG, which blurs class values. Export masks as PNG.")
        if image.mode == "F":
            raise SegrowError(f"{path} holds fractions. A mask holds whole class values.")
        if colours is not None:
            return _look_up(np.asarray(image.convert("RGB")), colours, path)
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if values.ndim == 2:
        return values
    if values.shape[2] >= 3 and (values[..., 1:3] != values[..., :1]).any():
        raise SegrowError(f"{path} is in colour, but this format's masks hold class numbers.")
    return values[..., 0]


@contextmanager
def _opened(path: Path, *, upright: bool = True) -> Iterator[Image.Image]:
    too_large = SegrowError(
        f"{path} is too large: the limits are {MOST_PIXELS:,} pixels and {LONGEST_SIDE:,} a side."
    )
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS or max(image.size) > LONGEST_SIDE:
                raise too_large
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise SegrowError(f"{path} is not an image, or is damaged.") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SegrowError(f"{path} cannot be read: {cause}.") from None


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _look_up(rgb: Pixels, colours: Mapping[Colour, int], path: Path) -> NDArray[Any]:
    weights = np.array([65536, 256, 1], np.int32)
    known = sorted(colours)
    codes, pixels = np.array(known) @ weights, rgb @ weights
    positions = np.searchsorted(codes, pixels).clip(max=len(known) - 1)
    if (strays := codes[positions] != pixels).any():
        names = [f"#{code:06x}" for code in np.unique(pixels[strays])]
        raise SegrowError(f"{path} holds colours that no class has: {listed(names)}.")
    return np.array([colours[colour] for colour in known], np.uint8).take(positions)
