"""A model as one ONNX file: photo in, classes out, at any size."""

import copy
import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export import Dim

from segrow.data.images import Pixels
from segrow.data.streets import OBJECTS, street_scene
from segrow.inference.host import Host, open_session, run
from segrow.inference.pipeline import ModelCard
from segrow.inference.sizing import Size, segmented_size
from segrow.models.onnx.graphs import ModelProto, onnx, trace
from segrow.models.onnx.resizing import resize_image
from segrow.models.onnx.symbolic import Graph
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError
from segrow.utils.progress import log

CHECKED_SIZES = ((320, 200), (1111, 700))
LEAST_AGREEMENT = 99.5
CERTAIN = 20
"""The logit of a pixel inside an exported segment. Those outside have its negative."""


def exported(segmenter: Segmenter) -> tuple[bytes, dict[str, float]]:
    """The file and, for each checked size, the percentage of pixels where PyTorch agrees."""
    segmenter = replace(segmenter, network=copy.deepcopy(segmenter.network).cpu(), precision="fp32")
    log.info("Converting the network.")
    card, host = segmenter.pipeline().card, segmenter.host
    hosted = {"host": onnx.load_from_string(host.graph)} if host else {}
    graph = Graph(network=_traced(segmenter), **hosted)
    notes = {"task": card.task, "classes": json.dumps(card.classes)}
    if card.task == "panoptic":
        model = _find_segments(graph, card)
        notes |= {"things": json.dumps(card.things), "overlaps": "order"}
    else:
        model = _segment(graph, card, host)
    onnx.helper.set_model_props(model, notes)
    data = model.SerializeToString()

    log.info("Checking it against PyTorch.")
    session, rng = open_session(data), np.random.default_rng(0)
    agreements = {
        f"{width}x{height}": agreement(
            session, segmenter, street_scene(rng, OBJECTS, (width, height)).image
        )
        for width, height in CHECKED_SIZES
    }
    if min(agreements.values()) < LEAST_AGREEMENT:
        raise SegrowError(
            f"Nothing was written: the ONNX form agrees with PyTorch on only "
            f"{min(agreements.values()):.2f}% of a test image."
        )
    return data, agreements


def agreement(session: Any, segmenter: Segmenter, image: Pixels) -> float:
    """The percentage of pixels to which a session and a segmenter give the same class."""
    outputs, expected = run(session, image=image), segmenter.pipeline().predict(image).mask
    if segmenter.task == "panoptic":
        mask = np.full(expected.shape, -1)
        for logits, position in zip(outputs[0], outputs[2], strict=True):
            mask[logits > 0] = position
        outputs = [mask.clip(min=0) if segmenter.has_background else mask]
    return float(100 * np.mean(outputs[0] == expected))


def _traced(segmenter: Segmenter) -> ModelProto:
    """The one of the pipeline's two functions that the model's task needs."""
    cell, square = segmenter.network.sizing.cell, segmenter.network.sizing.square
    window = torch.zeros(square or 7 * cell, square or 9 * cell, 3, dtype=torch.uint8)
    free = [{} if square else {0: cell * Dim("rows"), 1: cell * Dim("columns")}]
    function: Any = partial(segmenter.class_scores, names=segmenter.own_classes)
    others, axes = [torch.arange(5), torch.arange(6)], [{0: Dim("down")}, {0: Dim("across")}]
    if segmenter.task == "panoptic":
        function, others = segmenter.segments, [torch.zeros(50, 60, dtype=torch.bool)]
        axes = [{0: Dim("down"), 1: Dim("across")}]
    with torch.no_grad():
        function(window, *others)  # Loads what a frozen backbone needs.
    return trace(segmenter.network, function, [window, *others], [*free, *axes])


def _prepared(graph: Graph, card: ModelCard) -> tuple[Any, Size, Size]:
    """`Pipeline.prepared` with the photo as (3, h, w), and then the size that it had."""
    size = graph.image.side(0), graph.image.side(1)
    working = card.sizing.working(size)
    lack = [(0 - side) % card.sizing.cell for side in working]
    return resize_image(graph.image, working).padded((0, 0), lack, "edge"), working, size


def _segment(graph: Graph, card: ModelCard, host: Host | None) -> ModelProto:
    """`Pipeline.segment` as a graph."""
    sizing, (photo, working, size) = card.sizing, _prepared(graph, card)
    grid = sizing.grid(working)

    def add_tile(index: Any, before: Any) -> Any:
        tile = grid.tile(index)
        window = photo[[span.seen(sizing.cell) for span in tile]].op("Transpose", perm=[1, 2, 0])
        cores = [span.core_of_seen() for span in tile]
        cells = [graph.arange(core.start, core.stop).astype(np.int64) for core in cores]
        (scores,), place = graph.call("network", window, *cells), sizing.place(tile, working, size)
        scores = scores.resized([part.stop - part.start for part in place])
        best = scores.op("ArgMax", dtype=np.int64)
        rest = [side - part.stop for side, part in zip(size, place, strict=True)]
        return before + best.padded([part.start for part in place], rest)

    blank = graph.value(0).op("Expand", graph.integers(1, *size))
    best = graph.fold(grid.down * grid.across, blank, add_tile).op("Squeeze", [0])
    mask = graph.value(card.positions).op("Gather", best)
    if host:
        theirs = graph.value(host.positions(), int).op("Gather", *graph.call("host", graph.image))
        mask = np.where(mask > 0, mask, theirs)
    return graph.model(mask=(mask, ["height", "width"]))


def _find_segments(graph: Graph, card: ModelCard) -> ModelProto:
    """`Pipeline.find_segments` as a graph, which gives each segment a mask of its own."""
    photo, working, size = _prepared(graph, card)
    height, width = reduced = segmented_size(size)
    down, across = card.sizing.place(card.sizing.grid(working).tile(0), working, reduced)
    inside = graph.value(1).op("Expand", graph.integers(1, *reduced))
    padding = (
        inside.padded((0, 0), (down.stop - height, across.stop - width)).op("Squeeze", [0]) == 0
    )
    ids, positions, scores = graph.call("network", photo.op("Transpose", perm=[1, 2, 0]), padding)
    ids = ids[:height, :width].astype(np.int32).op("Unsqueeze", [0])
    ids, kept = ids.resized(size, "nearest", nearest_mode="round_prefer_ceil"), positions > -1
    numbers = graph.arange(0, positions.side(0)).op("Compress", kept).astype(np.int32)
    is_own = ids == numbers.op("Unsqueeze", [1, 2])
    masks = np.where(is_own, graph.value(CERTAIN, np.float32), -CERTAIN)
    return graph.model(
        masks=(masks, ["segments", "height", "width"]),
        scores=(scores.op("Compress", kept), ["segments"]),
        classes=(positions.op("Compress", kept), ["segments"]),
    )
