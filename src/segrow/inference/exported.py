"""Opening an ONNX file that segrow exported.

The file's own graph resizes and tiles, for use without segrow. Here only the network within it
runs, so that thresholds, objects and scales work as they do with PyTorch.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from segrow.inference.card import ModelCard
from segrow.inference.host import Host, open_session, run
from segrow.inference.pipeline import Pipeline
from segrow.utils.errors import SegrowError, needing
from segrow.utils.workspace.checksums import is_unchanged

CARD_KEY, HOST_KEY = "segrow", "host_outputs"
"""Keys in the file's metadata."""
NETWORK, HOST = "network", "host"
"""The parts of the graph. The names of a part's nodes and values start with its own and a slash."""
CARD, NAMES = TypeAdapter(ModelCard), TypeAdapter(tuple[str, ...])


def open_exported(file: Path, device: str = "auto") -> tuple[Pipeline, str]:
    """The file's pipeline, and its digest."""
    with needing("onnx"):
        import onnx
        from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(data := file.read_bytes())
    except DecodeError:
        raise SegrowError(f"{file} is not an ONNX model, or is damaged.") from None
    notes = {entry.key: entry.value for entry in model.metadata_props}
    if CARD_KEY not in notes:
        raise SegrowError(
            f"{file} was not exported by this release of segrow. Export its model again. "
            "Another tool's file can be learned from: see `segrow learn --help`."
        )
    if "segrow_sha256" in notes and not is_unchanged(file.resolve()):
        raise SegrowError(f"{file} is damaged or was changed: it differs from its checksum.")
    try:
        card, outputs = CARD.validate_json(notes[CARD_KEY]), notes.get(HOST_KEY)
        host = Host(_part(model, notes, HOST), NAMES.validate_json(outputs)) if outputs else None
    except ValidationError:
        raise SegrowError(f"{file} is from a newer segrow, or is damaged.") from None
    network = partial(run, open_session(_part(model, notes, NETWORK), device, is_alone=not host))
    return Pipeline(card, network, network, host), hashlib.sha256(data).hexdigest()


def _part(model: Any, notes: dict[str, str], name: str) -> bytes:
    """One part as a model of its own. The note of its name holds its inputs and outputs."""
    from onnx import GraphProto, helper

    prefix, own = f"{name}/", GraphProto.FromString(bytes.fromhex(notes[name]))
    part = helper.make_model(
        own,
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        functions=model.functions,
    )
    part.graph.node.extend(node for node in _nodes(model.graph) if node.name.startswith(prefix))
    part.graph.initializer.extend(w for w in model.graph.initializer if w.name.startswith(prefix))
    return bytes(part.SerializeToString())


def _nodes(graph: Any) -> Iterator[Any]:
    """The nodes of a graph and of the loop over its tiles."""
    for node in graph.node:
        is_ours = node.op_type == "Loop" and not node.name
        yield from node.attribute[0].g.node if is_ours else [node]
