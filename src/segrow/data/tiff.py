"""TIFF files, whose pages and bands can be laid out in any order and hold any kind of number."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BAND_AXES = "CS"
"""tifffile's letters for channels and for a pixel's samples."""
MOST_UNNAMED_BANDS = 16
MOST_BYTES_IN_MEMORY = 2**30
REDUCED_OR_MASK = 0b101
"""The bits of NewSubfileType that mark a thumbnail and a transparency mask."""
PILLOW_MODES: dict[int, str] = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
TURNS = {3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}
MIRRORED = (2, 4, 5, 7)
"""For each EXIF orientation, whether to mirror a page, and then its quarter turns to the left."""


class Stack(NamedTuple):
    """Pages of one size and kind."""

    series: TiffPageSeries
    first: TiffPage
    axes: str

    @property
    def page_count(self) -> int:
        return self._length(set(self.axes).difference("YX", BAND_AXES))

    @property
    def band_count(self) -> int:
        return self._length(BAND_AXES)

    @property
    def size(self) -> tuple[int, int]:
        """The upright (height, width)."""
        height, width = self._length("Y"), self._length("X")
        return (width, height) if TURNS.get(self._orientation, 0) % 2 else (height, width)

    @property
    def has_alpha(self) -> bool:
        alphas = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        return self.band_count in (2, 4) and any(one in alphas for one in self.first.extrasamples)

    @property
    def is_jpeg(self) -> bool:
        return self.first.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)

    @property
    def missing(self) -> float | None:
        return float(self.first.nodata) if "GDAL_NODATA" in self.first.tags else None

    def pages(self) -> Iterator[NDArray[Any]]:
        """Each page's (H, W, bands), upright."""
        large = self.series.nbytes > MOST_BYTES_IN_MEMORY
        values = self.series.asarray(out="memmap" if large else None).reshape(self.series.shape)
        last = [i for names in ("Y", "X", BAND_AXES) for i, a in enumerate(self.axes) if a in names]
        values = np.moveaxis(values, last, range(-len(last), 0))
        for index in np.ndindex(values.shape[: -len(last)]):
            page = np.array(values[index]).reshape(self._length("Y"), self._length("X"), -1)
            page = page[:, ::-1] if self._orientation in MIRRORED else page
            yield np.rot90(page, TURNS.get(self._orientation, 0))

    def as_light(self, page: NDArray[Any]) -> NDArray[Any]:
        """One of `pages` as grey, RGB or bands, in which more is brighter."""
        kind, white = self.first.photometric, 2**self.first.bitspersample - 1
        if kind == PHOTOMETRIC.PALETTE and self.first.colormap is not None:
            return np.asarray(self.first.colormap.T[page[..., 0]])
        if self.first.bitspersample < 8:
            page, white = page.astype(np.uint8) * (255 // white), 255
        if kind == PHOTOMETRIC.MINISWHITE:
            return np.asarray((white if page.dtype.kind == "u" else 0) - page)
        if kind == PHOTOMETRIC.SEPARATED and page.shape[2] >= 4:
            clear = 1 - page / white
            return np.asarray((clear[..., :3] * clear[..., 3:4] * white).round(), page.dtype)
        if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) or self.is_jpeg:
            return page
        if kind not in PILLOW_MODES or page.dtype != np.uint8 or page.shape[2] != 3:
            raise ValueError(f"its colours are {getattr(kind, 'name', kind)}. Save it as RGB")
        image = Image.frombytes(PILLOW_MODES[kind], page.shape[1::-1], page.tobytes())
        return np.array(image.convert("RGB"))

    @property
    def _orientation(self) -> int:
        return int(self.first.tags.valueof("Orientation", 1))

    def _length(self, axes: Any) -> int:
        return math.prod(n for n, a in zip(self.series.shape, self.axes, strict=True) if a in axes)


def stacks_in(file: TiffFile) -> list[Stack]:
    """The stacks of pages in a file, without thumbnails, overviews and transparency masks."""
    stacks = [Stack(series, series.keyframe, _axes(series)) for series in file.series]
    if not stacks or _is_cut_short(file):
        raise ValueError("it is cut short")
    return [stack for stack in stacks if not stack.first.subfiletype & REDUCED_OR_MASK] or stacks


def _is_cut_short(file: TiffFile) -> bool:
    """tifffile only logs a page or a tag that lies past the end, and reads on without it."""
    last, size = file.pages.get(len(file.pages) - 1, aspage=True), file.tiff.offsetsize
    assert isinstance(last, TiffPage)
    if last.samplesperpixel > 1 and "BitsPerSample" not in last.tags:
        return True
    file.filehandle.seek(file.pages.next_page_offset or 0)
    return file.filehandle.read(size) != bytes(size)


def _axes(series: TiffPageSeries) -> str:
    """An array (H, W, 5), saved with no word on its axes, is stored as H very narrow pages."""
    shape = series.shape
    bands_last = series.axes == "QYX" and shape[2] <= MOST_UNNAMED_BANDS < min(shape[:2])
    return "YXS" if bands_last else series.axes
