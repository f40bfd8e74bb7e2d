"""Drawing Label Studio's regions. Their coordinates are percentages of the image's size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from segrow.data import rle
from segrow.data.readers.embedded import embedded_image, painted_pixels
from segrow.data.readers.shapes import Shape

WHOLE_IMAGE = [(0, 0), (100, 100)]


class Vertex(BaseModel):
    model_config = ConfigDict(extra="allow")

    x: float
    y: float
    id: str | int | None = None
    previous: str | int | None = Field(None, alias="prevPointId")
    is_curved: bool | None = Field(None, alias="isBezier")


class Region(BaseModel):
    """The values of all results with one id."""

    model_config = ConfigDict(extra="allow")

    original_height: int | None = None
    original_width: int | None = None
    points: list[Any] | None = None
    rle: list[int] | None = None
    image_data: str | None = Field(None, alias="imageDataURL")
    vertices: list[Vertex] | None = None
    closed: bool = True
    x: float | None = None
    y: float = 0
    width: float | None = None
    height: float | None = None
    x_radius: float | None = Field(None, alias="radiusX")
    y_radius: float = Field(0, alias="radiusY")
    rotation: float = 0

    @property
    def tag(self) -> str | None:
        """The key of its labels, such as `polygonlabels`."""
        extra = self.model_extra or {}
        keys = [key for key, value in extra.items() if key.endswith("labels") and value]
        return max(keys, key=len, default=None)

    @property
    def name(self) -> str | None:
        names = (self.model_extra or {}).get(self.tag or "")
        return None if names is None else str(names[0] if isinstance(names, list) else names)

    @property
    def is_drawn(self) -> bool:
        """False for a polygon without area, and for answers about the whole image or a text."""
        if self.points is not None and self.tag in ("polygonlabels", "labels", None):
            return len(self.points) >= 3
        return (
            self.has_outline or any(_places(self.model_dump())) or self.tag not in (None, "labels")
        )

    @property
    def rough_kind(self) -> str | None:
        if self.name is None:
            return "region without a label"
        return None if self.has_outline else self.tag

    @property
    def has_outline(self) -> bool:
        is_polygon = self.tag in ("polygonlabels", "labels", None) and len(self.points or ()) >= 3
        return bool(
            self.rle or self.image_data or self.x_radius or is_polygon or self.is_box or self.ring
        )

    @property
    def is_box(self) -> bool:
        return bool(self.width and self.height and self.tag in ("rectanglelabels", "labels", None))

    @property
    def ring(self) -> list[tuple[float, float]]:
        """A vector's corners in order, if it is one closed path of straight lines."""
        vertices = self.vertices or []
        if not self.closed or len(vertices) < 3 or any(vertex.is_curved for vertex in vertices):
            return []
        if any(vertex.previous is not None for vertex in vertices):
            following = {vertex.previous: vertex for vertex in vertices}
            path = [following.pop(None, vertices[0])]
            while (vertex := following.pop(path[-1].id, None)) and vertex is not path[0]:
                path.append(vertex)
            vertices = path if len(path) == len(vertices) else []
        return [(vertex.x, vertex.y) for vertex in vertices]

    def shape(self, path: Path) -> Shape:
        """The region as a shape. `path` is its file, for messages."""
        is_point = self.tag in ("keypointlabels", "labels") and not self.has_outline
        return Shape(
            self.name,
            partial(_draw, self, path),
            rough_kind=self.rough_kind,
            is_box=self.is_box,
            points=partial(_point, self) if is_point and self.x is not None else None,
        )


def _point(region: Region, size: rle.Size) -> tuple[float, float]:
    return (region.x or 0) * size[1] / 100, region.y * size[0] / 100


def _draw(region: Region, path: Path, size: rle.Size) -> rle.Region:
    scale = np.array(size[::-1]) / 100
    if not region.has_outline:
        places = list(_places(region.model_dump())) or WHOLE_IMAGE
        return rle.box_around(rle.points_of(places) * scale, size)
    if region.rle:
        return rle.from_brush(region.rle, size)
    if region.image_data:
        return _from_bitmask(region.image_data, path, size)
    if points := region.points or region.ring:
        return rle.from_polygons([rle.points_of(points) * scale], size)
    # Both turn about (x, y): a box's first corner, or an ellipse's centre.
    if region.x_radius:
        offsets = rle.ellipse_points(region.x_radius, region.y_radius)
    else:
        offsets = rle.box_corners(region.width or 0, region.height or 0)
    origin = np.array([region.x or 0, region.y]) * scale
    return rle.from_polygons([rle.turned(offsets * scale, region.rotation) + origin], size)


def _from_bitmask(text: str, path: Path, size: rle.Size) -> rle.Region:
    """A PNG of the whole image."""
    inside = painted_pixels(embedded_image(text, path))
    if inside.shape != size:
        raise ValueError(f"a bitmask does not fit {size[1]}x{size[0]} pixels")
    return rle.Region.of(inside)


def _places(value: Any) -> Iterator[tuple[float, float]]:
    """Every point in a region's values, whatever its type."""
    if isinstance(value, dict):
        x, y, width, height = (value.get(key, "") for key in ("x", "y", "width", "height"))
        if _are_numbers([x, y]):
            yield x, y
            if _are_numbers([width, height]):
                yield x + width, y + height
        value = list(value.values())
    elif isinstance(value, list) and len(value) == 2 and _are_numbers(value):
        yield value[0], value[1]
    for item in value if isinstance(value, list) else ():
        yield from _places(item)


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)
