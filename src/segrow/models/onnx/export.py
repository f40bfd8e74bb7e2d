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
from segrow.inference.card import ModelCard
from segrow.inference.exported import CARD, CARD_KEY, HOST, HOST_KEY, NETWORK
from segrow.inference.host import Host, open_session, run
from segrow.inference.sizing import Size, segmented_size
from segrow.models.folder import ModelState
from segrow.models.onnx.fusing import fuse_attention
from segrow.models.onnx.graphs import OLDEST_OPSET, ModelProto, onnx, trace
from segrow.models.onnx.quantising import quantised
from segrow.models.onnx.resizing import resize_image
from segrow.models.onnx.symbolic import Graph
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError, unknown
from segrow.utils.progress import log

CHECKED_SIZES = ((320, 200), (1111, 700))
LEAST_AGREEMENT = 99
"""Two masks that nearly tie can differ on a third of a percent of the pixels, by rounding alone."""
PRECISIONS = ("fp32", "int8")
FUSED_OPSET = 23
"""It has attention and GELU as single operators, but fewer runtimes take it."""
CERTAIN = 20
"""The logit of a pixel inside an exported segment. Those outside have its negative."""


def exported(
    state: ModelState, precision: str = "fp32", *, confidence: bool = False
) -> tuple[bytes, dict[str, float]]:
    """The file and, for each checked size, the percentage of pixels where PyTorch agrees."""
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    card, host, network = state.pipeline().card, state.segmenter.host, state.segmenter.network
    if confidence and card.finds_segments:
        raise SegrowError("This model's file gives each segment a score, and no other confidence.")
    card = replace(card, positions=()) if card.finds_segments else card
    segmenter = replace(state.segmenter, network=copy.deepcopy(network).cpu(), precision="fp32")
    notes = {"task": card.task, "classes": json.dumps(card.classes)}
    notes |= {CARD_KEY: CARD.dump_json(card).decode()}
    notes |= {HOST_KEY: json.dumps(host.outputs)} if host else {}
    card = _fixed(card)
    log.info("Converting the network.")
    parts = {HOST: onnx.load_from_string(host.graph)} if host else {}
    is_for_speed = precision == "int8" and card.sizing.patches and not host
    traced = _traced(segmenter, card, FUSED_OPSET if is_for_speed else OLDEST_OPSET)
    if is_for_speed:
        fuse_attention(traced)

    def whole(network: ModelProto) -> bytes:
        graph = Graph(**{NETWORK: network}, **parts)
        if card.finds_segments:
            model = _find_segments(graph, card)
            notes.update(things=json.dumps(card.things), overlaps="order")
        else:
            model = _segment(graph, card, host, confidence)
        onnx.helper.set_model_props(model, {p.key: p.value for p in model.metadata_props} | notes)
        return bytes(model.SerializeToString())

    # Rounding changes pixels that are near a tie, so only the fp32 form can show a wrong graph.
    log.info("Checking it against PyTorch.")
    agreements = _agreements(data := whole(traced), segmenter)
    if min(agreements.values()) < LEAST_AGREEMENT:
        raise SegrowError(
            f"Nothing was written: the ONNX form agrees with PyTorch on only "
            f"{min(agreements.values()):.2f}% of a test image."
        )
    if precision == "int8":
        agreements = _agreements(data := whole(quantised(traced)), segmenter)
    return data, agreements


def _fixed(card: ModelCard) -> ModelCard:
    """The card by which the file's own graph goes: one rule for sizes, and no parting."""
    last = card.views[-1] if card.views else None
    sizing = replace(card.sizing, scale=last.scale if last and last.is_scaled else None)
    task = card.task if card.finds_segments else "semantic"
    return replace(card, sizing=sizing, task=task, views=(), partings=())


def _agreements(data: bytes, segmenter: Segmenter) -> dict[str, float]:
    session, rng = open_session(data), np.random.default_rng(0)
    scenes = {f"{w}x{h}": street_scene(rng, OBJECTS, (w, h)).image for w, h in CHECKED_SIZES}
    return {size: agreement(session, segmenter, image) for size, image in scenes.items()}


def agreement(session: Any, segmenter: Segmenter, image: Pixels) -> float:
    """The percentage of pixels to which a session and a segmenter give the same class."""
    pipeline = segmenter.pipeline()
    card = _fixed(pipeline.card)
    pipeline = replace(pipeline, card=card).asked({"scale": card.sizing.scale})
    outputs, expected = run(session, image), pipeline.predict(image).mask
    if card.finds_segments:
        mask = np.full(expected.shape, -1)
        for logits, position in zip(outputs[0], outputs[2], strict=True):
            mask[logits > 0] = position
        outputs = [mask.clip(min=0) if segmenter.has_background else mask]
    return float(100 * np.mean(outputs[0] == expected))


def _traced(segmenter: Segmenter, card: ModelCard, opset: int) -> ModelProto:
    """The one of the pipeline's two functions that the model's task needs."""
    cell, square = segmenter.network.sizing.cell, segmenter.network.sizing.square
    window = torch.zeros(square or 7 * cell, square or 9 * cell, 3, dtype=torch.uint8)
    free = [{} if square else {0: cell * Dim("rows"), 1: cell * Dim("columns")}]
    function: Any = partial(segmenter.class_scores, names=segmenter.own_classes)
    others, axes = [torch.arange(5), torch.arange(6)], [{0: Dim("down")}, {0: Dim("across")}]
    if card.finds_segments:
        function, others = segmenter.segments, [torch.zeros(50, 60, dtype=torch.bool)]
        axes = [{0: Dim("down"), 1: Dim("across")}]
    with torch.no_grad():
        function(window, *others)  # Loads what a frozen backbone needs.
    return trace(segmenter.network, function, [window, *others], [*free, *axes], opset)


def _prepared(graph: Graph, card: ModelCard) -> tuple[Any, Size, Size]:
    """`Pipeline.prepared` with the photo as (3, h, w), and then the size that it had."""
    size = graph.image.side(0), graph.image.side(1)
    working = card.sizing.working(size)
    lack = [(0 - side) % card.sizing.cell for side in working]
    resized = resize_image(graph.image, working)
    if not card.sizing.fill:
        return resized.padded((0, 0), lack, "edge"), working, size
    fill = np.reshape(card.sizing.fill, (3, 1, 1))
    padded = (resized.astype(np.int32) - fill).padded((0, 0), lack) + fill
    return padded.astype(np.uint8), working, size


def _segment(graph: Graph, card: ModelCard, host: Host | None, confidence: bool) -> ModelProto:
    """`Pipeline.run` as a graph."""
    sizing, (photo, working, size) = card.sizing, _prepared(graph, card)
    grid = sizing.grid(working)

    def add_tile(index: Any, before: Any) -> Any:
        tile = grid.tile(index)
        window = photo[[span.seen(sizing.cell) for span in tile]].op("Transpose", perm=[1, 2, 0])
        cores = [span.core_of_seen() for span in tile]
        cells = [graph.arange(core.start, core.stop).astype(np.int64) for core in cores]
        (scores, *_), place = graph.call(NETWORK, window, *cells), sizing.place(tile, working, size)
        scores = scores.resized([part.stop - part.start for part in place])
        best = scores.op("ArgMax", dtype=np.int64).astype(np.float32)
        if confidence:
            is_logits = card.scores == "logits"
            shares = (
                scores.op("Softmax", axis=0) if is_logits else scores / scores.op("ReduceSum", [0])
            )
            best = best.op("Concat", shares.op("ReduceMax", [0]), axis=0)
        rest = [side - part.stop for side, part in zip(size, place, strict=True)]
        return before + best.padded([part.start for part in place], rest)

    blank = graph.value(0, np.float32).op("Expand", graph.integers(1 + confidence, *size))
    maps = graph.fold(grid.down * grid.across, blank, add_tile)
    mask = graph.value(card.positions).op("Gather", maps.op("Gather", 0).astype(np.int64))
    if host:
        theirs = graph.value(host.positions(), int).op("Gather", *graph.call(HOST, graph.image))
        mask = np.where(mask > 0, mask, theirs)
    outputs = {"mask": mask} | ({"confidence": maps.op("Gather", 1)} if confidence else {})
    return graph.model(**{name: (one, ["height", "width"]) for name, one in outputs.items()})


def _find_segments(graph: Graph, card: ModelCard) -> ModelProto:
    """The pipeline's way to segments as a graph, which gives each one a mask of its own."""
    photo, working, size = _prepared(graph, card)
    height, width = reduced = segmented_size(size)
    down, across = card.sizing.place(card.sizing.grid(working).tile(0), working, reduced)
    inside = graph.value(1).op("Expand", graph.integers(1, *reduced))
    padding = (
        inside.padded((0, 0), (down.stop - height, across.stop - width)).op("Squeeze", [0]) == 0
    )
    ids, positions, scores = graph.call(NETWORK, photo.op("Transpose", perm=[1, 2, 0]), padding)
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
