"""OpenCV's resizing as ONNX. A ViT notices single grey levels, so ONNX's own Resize will not do."""

from typing import Any

import numpy as np

from segrow.inference.sizing import Size
from segrow.models.onnx.symbolic import Value

PARTS = 2048
"""OpenCV interpolates in whole numbers, with weights in these parts of one."""


def resize_image(image: Value, size: Size) -> Any:
    """`transforms.resize_image`, from (H, W, 3) to (3, h, w)."""
    graph, planes = image.graph, image.op("Transpose", perm=[2, 0, 1])
    down, across = ((image.side(axis), graph.value(size[axis], float)) for axis in (0, 1))

    def linearly() -> Any:
        left, right = _taps(planes.astype(np.int32), *across)
        upper, lower = _taps(((left + right) // 2**4).op("Transpose", perm=[0, 2, 1]), *down)
        tall = (upper // 2**16 + lower // 2**16 + 2) // 4
        return tall.op("Transpose", perm=[0, 2, 1]).astype(np.float32)

    def by_area() -> Any:
        return _shares(*down) @ planes.astype(np.float32) @ _shares(*across).op("Transpose")

    grows = np.maximum(down[1] - down[0], across[1] - across[0]) > 0
    return round(graph.either(grows, linearly, by_area)).astype(np.uint8)


def _shares(old: Any, new: Any) -> Any:
    """(new, old): how much of each new pixel every old one fills, along one axis."""
    span, pixels = old / new, old.graph.arange(0, old)
    starts = old.graph.arange(0, new).op("Unsqueeze", [1]) * span
    shared = np.minimum(starts + span, pixels + 1) - np.maximum(starts, pixels)
    return (np.maximum(shared, 0) / span).astype(np.float32)


def _taps(source: Any, old: Any, new: Any) -> list[Any]:
    """Along the last axis, the two old pixels around each new one, times their weights."""
    places = (old.graph.arange(0.5, new) * (old / new) - 0.5).astype(np.float32).astype(float)
    low = np.floor(places)
    later = round((places - low) * PARTS)
    return [
        source.op("Gather", np.minimum(np.maximum(at, 0), old - 1).astype(np.int64), axis=2)
        * weight.astype(np.int32)
        for at, weight in ((low, PARTS - later), (low + 1, later))
    ]
