"""Showing a photo of any depth and any number of bands as 8-bit RGB."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, PositiveInt, field_validator

from segrow.utils.errors import SegrowError, counted
from segrow.utils.progress import log
from segrow.utils.settings import Settings, split_names

Pixels = NDArray[np.uint8]
"""An 8-bit RGB image (H, W, 3)."""
Levels = tuple[float, float]
"""The values that are shown as black and as white."""
Kind = Literal["integers", "floats"]

VALUES_SAMPLED = 2**20
LARGEST_FLOAT = 1e30
"""Geographic tools mark missing pixels with values near the limit of a float."""
TAIL = 0.001
STRAY_DISTANCE = 4
"""A hot pixel lies this many times the spread of the other values beyond them."""
OVERSHOOT = 0.05
"""Resampling leaves floats this far outside 0 to 1."""
LEAST_FILL = 1 / 4
"""Values that span less of a bit depth's range, as a thermal camera's do, are stretched."""


class Raster(NamedTuple):
    """A photo's values as they are stored, upright."""

    values: NDArray[Any]
    """The photo's values as they are stored, (H, W, bands)."""
    name: str
    has_alpha: bool = False
    """Whether the last band is transparency."""
    missing: float | None = None
    """The value of pixels that hold no data."""


class Extent(NamedTuple):
    """Where the values of one or more photos lie."""

    low: float
    high: float
    is_whole: bool

    @classmethod
    def of(cls, values: NDArray[Any], missing: float | None) -> "Extent":
        """Measure `values`, without missing ones and without a few strays far from the rest."""
        known = values[_is_known(values, missing)]
        if not known.size:
            return cls(0, 0, True)
        sampled = known[:: known.size // VALUES_SAMPLED | 1].astype(np.float64)
        low, high = np.quantile(sampled, [TAIL, 1 - TAIL], method="nearest")
        if reach := STRAY_DISTANCE * (high - low):
            known = known[(known >= low - reach) & (known <= high + reach)]
        return cls(float(known.min()), float(known.max()), bool((sampled % 1 == 0).all()))

    def levels(self, kind: Kind) -> Levels:
        """The range that such values are usually stored in, or else just their own."""
        low, high = self.low, self.high
        if kind == "floats" and low >= -OVERSHOOT and LEAST_FILL <= high <= 1 + OVERSHOOT:
            return 0, 1
        if self.is_whole and low >= 0:
            white = 2 ** max(8, int(high).bit_length()) - 1
            if white == 255 or low == high or high - low >= LEAST_FILL * white:
                return 0, white
        return (low, high) if low < high else (min(low, 0), max(high, 1))


class Rendering(Settings):
    """How a model sees photos that are not 8-bit RGB. It is kept with the model."""

    bands: Annotated[tuple[PositiveInt, ...] | None, BeforeValidator(split_names)] = None
    """The bands, counted from 1, that are shown as red, green and blue, or one shown as grey."""
    levels: Annotated[Levels | None, BeforeValidator(split_names)] = None
    """Black and white in deep photos. By default they are measured on the training photos."""
    measured_on: Kind | None = None
    """Set with measured `levels`, which are not forced on photos of another kind or depth."""

    @field_validator("bands", mode="before")
    @classmethod
    def _as_list(cls, bands: Any) -> Any:
        return [bands] if isinstance(bands, int) else bands

    @field_validator("bands")
    @classmethod
    def _one_or_three(cls, bands: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if bands is not None and len(bands) not in (1, 3):
            raise ValueError("name three bands, for red, green and blue, or one for grey")
        return bands

    @field_validator("levels")
    @classmethod
    def _ordered(cls, levels: Levels | None) -> Levels | None:
        if levels and levels[0] >= levels[1]:
            raise ValueError("black comes first, and lies below white")
        return levels

    def measured(self, rasters: Iterable[Raster]) -> Self:
        """A copy with one pair of levels for all deep `rasters`, so that dark photos stay dark."""
        found: dict[Kind, list[Extent]] = {}
        for raster in rasters:
            if (values := self._chosen(raster)).dtype != np.uint8:
                found.setdefault(_kind(values), []).append(Extent.of(values, raster.missing))
        if not found:
            return self
        kind = max(found, key=lambda one: len(found[one]))
        lows, highs, are_whole = zip(*found[kind], strict=True)
        black, white = Extent(min(lows), max(highs), all(are_whole)).levels(kind)
        log.info("In deep photos, %g is black and %g is white.", black, white)
        return self.model_copy(update={"levels": (float(black), float(white)), "measured_on": kind})

    def render(self, raster: Raster) -> Pixels:
        values = self._chosen(raster)
        if values.dtype != np.uint8:
            values = _eight_bits(values, raster.missing, *self._levels_for(values, raster))
        if values.shape[2] == 2:
            return np.pad(values, ((0, 0), (0, 0), (0, 1)))
        return values.repeat(3, axis=2) if values.shape[2] == 1 else np.ascontiguousarray(values)

    def _chosen(self, raster: Raster) -> NDArray[Any]:
        values, count = raster.values, raster.values.shape[2] - raster.has_alpha
        if self.bands and max(self.bands) <= values.shape[2]:
            return values[..., [band - 1 for band in self.bands]]
        if self.bands and count not in (1, 3):  # Grey and RGB photos have no bands to choose from.
            raise SegrowError(
                f"{raster.name} has {counted(count, 'band')}, and band {max(self.bands)} is wanted."
            )
        if count not in (1, 3):
            _name_bands(str(Path(raster.name).parent), count)
        return values[..., : min(count, 3)]

    def _levels_for(self, values: NDArray[Any], raster: Raster) -> Levels:
        if self.levels and not self.measured_on:
            return self.levels
        extent, kind = Extent.of(values, raster.missing), _kind(values)
        own = extent.levels(kind)
        if not self.levels or kind != self.measured_on:
            return own
        if not _is_of_another_depth(extent, own, self.levels):
            return self.levels
        _name_levels(str(Path(raster.name).parent), self.levels)
        return own


def _is_of_another_depth(extent: Extent, own: Levels, kept: Levels) -> bool:
    """Whether under `kept` the photo would be burnt out, or black though it is well exposed."""
    low, high = ((value - kept[0]) / (kept[1] - kept[0]) for value in extent[:2])
    has_usual_range = own == (0, 1) or (extent.is_whole and own[0] == 0)
    fills_it = extent.high >= 0.9 * own[1]
    darkest = (1 / 15 if fills_it else 1 / 128) if has_usual_range else 1 / 256
    return low < -1 or high > 2 or high < darkest


def _eight_bits(values: NDArray[Any], missing: float | None, black: float, white: float) -> Pixels:
    known = _is_known(values, missing)
    above = np.where(known, values, black).astype(np.result_type(values, np.float32)) - black
    if values.dtype.kind == "f":
        scaled = (above * (255 / (white - black))).round()
    else:  # For a bit depth's range, these are the 8 highest bits.
        scaled = above * (256 / (white - black + 1))
    return np.asarray(scaled.clip(0, 255), np.uint8)


def _is_known(values: NDArray[Any], missing: float | None) -> NDArray[np.bool_]:
    known = np.ones(values.shape, bool) if missing is None else values != missing
    if values.dtype.kind == "f":
        known &= np.abs(values) <= min(LARGEST_FLOAT, float(np.finfo(values.dtype).max))
    return np.asarray(known)


def _kind(values: NDArray[Any]) -> Kind:
    return "floats" if values.dtype.kind == "f" else "integers"


@lru_cache
def _name_bands(folder: str, count: int) -> None:
    """Tell the user which bands are shown, once for each folder."""
    used = "1 and 2 are read as red and green"
    log.warning(
        "Photos%s have %d bands. Bands %s. Choose others with --bands R,G,B.",
        f" in {folder}" * (folder != "."),
        count,
        used if count == 2 else "1, 2 and 3 are read as red, green and blue",
    )


@lru_cache
def _name_levels(folder: str, kept: Levels) -> None:
    """Tell the user which levels are kept, once for each folder."""
    log.warning(
        "Some photos%s lie far from the range of the model's training photos, %g to %g. "
        "Each of those is read by its own range.",
        f" in {folder}" * (folder != "."),
        *kept,
    )
