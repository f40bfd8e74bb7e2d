"""A whole data set's photos under one `Rendering`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from segrow.data.dataset import Dataset, Record
from segrow.data.images import USUAL_RENDERING, read_image, read_raster
from segrow.data.rendering import Pixels, Raster, Rendering

PHOTOS_PROBED, PHOTOS_MEASURED = 3, 64


def measured(rendering: Rendering, data: Dataset) -> Rendering:
    """`rendering`, with the levels of `data` if it has none yet and the photos are deep."""
    if rendering.levels or all(r.values.itemsize == 1 for r in _rasters(data, PHOTOS_PROBED)):
        return rendering
    return rendering.measured(_rasters(data, PHOTOS_MEASURED))


def rendered(data: Dataset, rendering: Rendering) -> Dataset:
    """The view of `data` whose photos are read as `rendering` says."""
    if rendering == USUAL_RENDERING:
        return data
    records = [
        replace(record, read_image=partial(read, rendering=rendering))
        if (read := _file_reader(record))
        else record
        for record in data.records
    ]
    return replace(data, records=records)


def _rasters(data: Dataset, most: int) -> Iterator[Raster]:
    for read in filter(None, map(_file_reader, data.spread(most).records)):
        yield read_raster(read.args[0], read.keywords.get("page"))


def _file_reader(record: Record) -> partial[Pixels] | None:
    """The reader of a record's photo file, or None for samples that are 8-bit already."""
    read = record.read_image
    return read if isinstance(read, partial) and read.func is read_image else None
