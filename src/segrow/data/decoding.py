"""Opening an image file: a TIFF with tifffile, and every other format with Pillow."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pi_heif import register_heif_opener  # type: ignore[import-untyped]
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tifffile import TiffFile

from segrow.data import tiff
from segrow.data.rendering import Raster
from segrow.utils.errors import SegrowError

File = Path | io.BytesIO

MOST_PIXELS = 80_000_000
LONGEST_SIDE = 16_383
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF")
"""Whatever a file's suffix, it is never handed to Pillow's other readers, which run programs."""
LOSSY_FORMATS = {"JPEG": "a JPEG", "MPO": "a JPEG", "AVIF": "an AVIF", "HEIF": "a HEIC"}
SINGLE_FORMATS = ("MPO", "HEIF")
"""Formats whose further pictures are previews or depth maps, and not pages."""
DEEP_COLOUR = ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))
"""How PNG and PPM store the colours of which Pillow keeps only the high byte."""
SHALLOW_GREY = {"L;2": 85, "L;4": 17}
"""The factor by which Pillow stretches the levels of grey images of fewer than 8 bits."""
TURNED_ORIENTATIONS = (5, 6, 7, 8)
DECODING_ERRORS = (OSError, SyntaxError, ValueError, LookupError, EOFError, RuntimeError, TypeError)

register_heif_opener()


class PillowFile:
    def __init__(self, image: Any, stream: IO[bytes], name: str) -> None:
        self._image, self._stream, self._name = image, stream, name
        check_size(image.size, name)
        self.lossy_format = LOSSY_FORMATS.get(image.format)
        self.page_count = 1 if image.format in SINGLE_FORMATS else getattr(image, "n_frames", 1)
        # Loading the pixels forgets how deep they were.
        self._stored = image.tile[0].args if image.format in ("PNG", "PPM") else None

    @property
    def stored_size(self) -> tuple[int, int]:
        """The (width, height) before any EXIF rotation."""
        return self._image.width, self._image.height

    @property
    def upright_size(self) -> tuple[int, int]:
        """The (height, width) after any EXIF rotation."""
        turned = self._image.getexif().get(ExifTags.Base.Orientation) in TURNED_ORIENTATIONS
        return self.stored_size if turned else self.stored_size[::-1]

    @property
    def is_plain(self) -> bool:
        """Whether it is an upright JPEG or PNG in 8-bit RGB."""
        image, is_deep = self._image, self._stored in DEEP_COLOUR
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return (
            image.format in ("JPEG", "PNG") and image.mode == "RGB" and is_upright and not is_deep
        )

    def rasters(self, start: int = 0) -> Iterator[Raster]:
        """The file's pages as photos, from the one at `start`."""
        for index in range(start, self.page_count):
            if self._stored in DEEP_COLOUR:
                yield Raster(self._deep_colour(), self._name)
            else:
                yield raster_of(self._page(index), self._name)

    def mask(self, index: int) -> NDArray[Any]:
        """A page's palette indices, grey levels (H, W) or colours (H, W, bands), at full depth."""
        if self._stored in DEEP_COLOUR:
            return self._deep_colour()
        page = self._page(index)
        if page.mode == "1":
            return np.asarray(page.convert("L")) > 0
        if self._image.format == "GIF":  # Its writers renumber the palette, so grey levels decide.
            rgb = np.asarray(page.convert("RGB"))
            if (rgb == rgb[..., :1]).all():
                return rgb[..., 0]
        values = np.asarray(page)
        return values // SHALLOW_GREY[self._stored] if self._stored in SHALLOW_GREY else values

    def colours(self, index: int) -> NDArray[Any] | None:
        """A page's 8-bit RGB, unless it is deep grey."""
        page = self._page(index)
        return None if page.mode[0] in "IF" else np.asarray(page.convert("RGB"))

    def _page(self, index: int) -> Image.Image:
        if self.page_count > 1:
            self._image.seek(index)
            return ImageOps.exif_transpose(self._image)
        ImageOps.exif_transpose(self._image, in_place=True)
        page: Image.Image = self._image
        return page

    def _deep_colour(self) -> NDArray[Any]:
        self._stream.seek(0)
        data = np.frombuffer(self._stream.read(), np.uint8)
        if (values := cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)) is None:
            raise ValueError("it is damaged or cut short")
        return values[..., ::-1]


class TiffPages:
    """A TIFF, with the interface of `PillowFile`."""

    is_plain = False

    def __init__(self, file: TiffFile, name: str) -> None:
        self._stacks, self._name = tiff.stacks_in(file), name
        for stack in self._stacks:
            check_size(stack.size, name)
        first = self._stacks[0].first
        self.lossy_format = "compressed as a JPEG" if self._stacks[0].is_jpeg else None
        self.page_count = sum(stack.page_count for stack in self._stacks)
        self.stored_size = first.imagewidth, first.imagelength
        self.upright_size = self._stacks[0].size

    def rasters(self, start: int = 0) -> Iterator[Raster]:
        for stack, page in self._pages(start):
            if page.dtype.kind not in "biuf":
                raise ValueError(f"it holds {page.dtype} values")
            yield Raster(stack.as_light(page), self._name, stack.has_alpha, stack.missing)

    def mask(self, index: int) -> NDArray[Any]:
        _, page = next(self._pages(index))
        return np.ascontiguousarray(page[..., 0] if page.shape[2] == 1 else page)

    def colours(self, index: int) -> NDArray[Any] | None:
        stack, page = next(self._pages(index))
        if page.dtype.itemsize > 1 and page.shape[2] < 3:
            return None
        light = stack.as_light(page)
        light = light >> 8 if light.max() > 255 else light
        return light[..., [0, 1, 2] if light.shape[2] > 2 else [0, 0, 0]].astype(np.uint8)

    def _pages(self, start: int) -> Iterator[tuple[tiff.Stack, NDArray[Any]]]:
        for stack in self._stacks:
            if start < stack.page_count:
                yield from ((stack, page) for i, page in enumerate(stack.pages()) if i >= start)
            start -= stack.page_count


@contextmanager
def opened(file: File) -> Iterator[PillowFile | TiffPages]:
    """Whatever fails within the block becomes an error that names the file."""
    name = str(file if isinstance(file, Path) else getattr(file, "name", "The image"))
    try:
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
            stream.seek(0)
            is_tiff = stream.read(4) in tiff.SIGNATURES
            stream.seek(0)
            if is_tiff:
                with TiffFile(stream) as pages:
                    yield TiffPages(pages, name)
            else:
                with Image.open(stream, formats=FORMATS) as image:
                    yield PillowFile(image, stream, name)
    except Image.DecompressionBombError:
        check_size((MOST_PIXELS, MOST_PIXELS), name)
    except UnidentifiedImageError:
        raise SegrowError(f"{name} is not an image, or is damaged.") from None
    except (*DECODING_ERRORS, ArithmeticError, MemoryError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise SegrowError(f"{name} cannot be read: {cause}.") from None


def raster_of(image: Image.Image, name: str) -> Raster:
    """The values of a PIL image: deep grey as it is, and all else as 8-bit RGB or RGBA."""
    if image.mode[0] not in "IF" and image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGB")
    return Raster(np.atleast_3d(np.array(image)), name, image.mode == "RGBA")


def check_size(size: tuple[int, int], name: object) -> None:
    if size[0] * size[1] > MOST_PIXELS or max(size) > LONGEST_SIDE:
        raise SegrowError(
            f"{name} is too large: the limit is {MOST_PIXELS:,} pixels, {LONGEST_SIDE:,} a side."
        )
    if min(size) < 1:
        raise SegrowError(f"{name} has no pixels.")
