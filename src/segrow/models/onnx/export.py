"""A model as one ONNX file: photo in, classes out, at any size."""

import copy
import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim

from segrow.data.images import Pixels
from segrow.data.streets import OBJECTS, street_scene
from segrow.data.transforms import LONGEST_ENLARGED
from segrow.inference import tiles
from segrow.models.dino import network as dino
from segrow.models.host import open_session, run
from segrow.models.mask2former.inference import mask_logits, rank_queries, share_pixels
from segrow.models.mask2former.network import Mask2Former
from segrow.models.network import WholeImageNetwork
from segrow.models.onnx.graphs import ModelProto, assemble, onnx, trace
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError
from segrow.utils.progress import log

CHECKED_SIZES = ((320, 200), (1111, 700))
LEAST_AGREEMENT = 99.5


def exported(segmenter: Segmenter) -> tuple[bytes, dict[str, float]]:
    """The file and, for each checked size, the percentage of pixels where PyTorch agrees."""
    segmenter = replace(segmenter, network=copy.deepcopy(segmenter.network).cpu(), precision="fp32")
    log.info("Converting the network.")
    model = _graph(segmenter)
    notes = {"task": segmenter.task, "classes": json.dumps(segmenter.predicted_classes)}
    if isinstance(segmenter.network, Mask2Former) and segmenter.task == "panoptic":
        notes |= {"things": json.dumps(sorted(segmenter.things))}
        notes |= {"overlaps": "order" if segmenter.network.settings.overlaps == "order" else "vote"}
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
    """The percentage of pixels that get the same class."""
    outputs = run(session, image=image)
    if segmenter.task == "semantic":
        return float(100 * np.mean(outputs[0] == segmenter.segment(image)))
    assert isinstance(segmenter.network, Mask2Former)
    (masks, scores, classes), found = map(torch.from_numpy, outputs), segmenter.find_segments(image)
    ids, _ = share_pixels(masks, scores, segmenter.network.settings.overlaps)
    ours = torch.cat([classes, torch.tensor([-1])])[ids].numpy()
    values = [segmenter.predicted_classes.index(segment.name) for segment in found.segments]
    return float(100 * np.mean(ours == found.paint(values, unlabelled=-1, ignore=-1)))


def _graph(segmenter: Segmenter) -> ModelProto:
    network, host, names = segmenter.network, segmenter.host, segmenter.own_classes
    rows, first = segmenter.competing_rows(names), len(host.predicted_classes) - 1 if host else 0
    parts = {"host": onnx.load_from_string(host.graph)} if host else {}
    values: dict[str, Any] = {
        "short_side": network.settings.short_side,
        "enlarge": network.settings.enlarge,
        "longest": LONGEST_ENLARGED,
        "positions": [(first + k) * (0 < k < len(names)) for k in range(len(rows))],
        "host_positions": host and host.positions().tolist(),
    }
    if isinstance(network, dino.Dino):
        return _tiled(network, rows, parts, values)
    assert isinstance(network, WholeImageNetwork)
    function: Any = partial(network.class_scores, rows=rows)
    if panoptic := segmenter.task == "panoptic":
        assert isinstance(network, Mask2Former)
        function = partial(_queries, network)
        known = [name in names for name in segmenter.classes]
        values["positions"] = [
            -1,
            *(names.index(n) if k else -1 for n, k in zip(segmenter.classes, known, strict=True)),
        ]
    side, stride = network.input_side, network.stride
    example = torch.zeros(
        1, 3, *((side, side) if side else (7 * stride, 9 * stride)), dtype=torch.uint8
    )
    free = None if side else [{2: stride * Dim("rows"), 3: stride * Dim("columns")}]
    segmenter.run(example)  # Loads what a frozen backbone needs.
    parts["network"] = trace(network, function, [example], free)
    return assemble("whole", parts, **values, side=side, stride=stride, panoptic=panoptic)


def _queries(network: Mask2Former, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    output = network(batch)
    return mask_logits(output, 0), *rank_queries(
        output, 0, network.threshold, network.settings.overlaps
    )


def _tiled(
    network: dino.Dino, rows: list[int], parts: dict[str, ModelProto], values: dict[str, Any]
) -> ModelProto:
    patch, rim, down, across = network.patch, 2 * dino.REACH, Dim("rows"), Dim("columns")
    seen = torch.zeros(3, 7 * patch, 9 * patch, dtype=torch.uint8)
    core = torch.zeros(3, 7 * patch + rim, 9 * patch + rim, dtype=torch.uint8)

    def logits(features: Tensor, photo: Tensor) -> Tensor:
        return torch.cat([*network.logits(features, photo, rows)])[: len(rows)]

    examples = [network.features(seen), core]
    free = [{0: down, 1: across}, {1: patch * down + rim, 2: patch * across + rim}]
    parts["features"] = trace(
        network, network.features, [seen], [{1: patch * down, 2: patch * across}]
    )
    parts["head"] = trace(network, logits, examples, free)
    return assemble(
        "tiled",
        parts,
        **values,
        patch=patch,
        patches=network.settings.patches,
        slack=dino.SLACK,
        most_enlargement=dino.MOST_ENLARGEMENT,
        reach=dino.REACH,
        most_whole=tiles.MOST_PATCHES_WHOLE,
        longest_core=tiles.LONGEST_CORE,
        margin=tiles.MARGIN,
    )
