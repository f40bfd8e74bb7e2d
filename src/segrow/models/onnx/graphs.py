"""Making ONNX graphs from modules and from text."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from torch import Tensor, nn

from segrow.utils.errors import SegrowError, first_line, needing

with needing("onnx"):
    import onnx
    import onnxscript  # noqa: F401 (torch.onnx would import it later, with a worse message)
    from onnx import ModelProto, compose, helper, parser, version_converter

OLDEST_OPSET = 18
TEMPLATES = Environment(loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined)
PARTS = "part"
"""In a template, `y = part.name (x)` stands for the graph of that name."""

__all__ = ["ModelProto", "assemble", "free_inputs", "onnx", "trace"]


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


def trace(
    owner: nn.Module,
    function: Callable[..., Any],
    examples: Sequence[Tensor],
    free_axes: Sequence[dict[int, Any]] | None = None,
) -> ModelProto:
    """`function`, which uses the weights of `owner`, as a graph."""
    logs, quiet = logging.getLogger("torch.onnx"), contextlib.redirect_stderr(io.StringIO())
    level = logs.level
    try:
        logs.setLevel(logging.ERROR)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), quiet:
            program = torch.onnx.export(
                _Call(owner, function).eval(),
                ([*examples],),
                dynamic_shapes=([*free_axes],) if free_axes else None,
                opset_version=OLDEST_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise SegrowError(
            f"PyTorch cannot turn the model into ONNX: {first_line(cause)}"
        ) from error
    finally:
        logs.setLevel(level)
    assert program
    traced: ModelProto = program.model_proto
    _forget_origins(traced.graph)
    return traced


def assemble(template: str, parts: dict[str, ModelProto], **values: Any) -> ModelProto:
    """The graph that a template describes in ONNX's text form, with `parts` written into it."""
    opset = max(OLDEST_OPSET, *map(_opset, parts.values()))
    text = TEMPLATES.get_template(f"{template}.onnxtxt").render(values)
    whole = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}')
    for name, part in parts.items():
        current = part if _opset(part) == opset else version_converter.convert_version(part, opset)
        graph = compose.add_prefix_graph(current.graph, f"{name}/")
        whole.graph.initializer.extend(graph.initializer)
        whole.functions.extend(part.functions)
        known = {one.domain for one in whole.opset_import}
        whole.opset_import.extend(one for one in part.opset_import if one.domain not in known)
        _write_in(whole.graph, name, graph)
    return whole


def _write_in(outer: onnx.GraphProto, name: str, part: onnx.GraphProto) -> None:
    nodes = []
    for node in outer.node:
        if (node.domain, node.op_type) == (PARTS, name):
            nodes += _links(node.input, [one.name for one in free_inputs(part)])
            nodes += [*part.node, *_links([one.name for one in part.output], node.output)]
            continue
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _write_in(attribute.g, name, part)
        nodes.append(node)
    outer.CopyFrom(
        helper.make_graph(nodes, outer.name, outer.input, outer.output, outer.initializer)
    )


def free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files also list their weights as inputs."""
    weights = {one.name for one in graph.initializer}
    return [one for one in graph.input if one.name not in weights]


def _links(sources: Sequence[str], targets: Sequence[str]) -> list[onnx.NodeProto]:
    return [helper.make_node("Identity", [a], [b]) for a, b in zip(sources, targets, strict=False)]


def _opset(model: ModelProto) -> int:
    return max(int(one.version) for one in model.opset_import if one.domain in ("", "ai.onnx"))


def _forget_origins(graph: onnx.GraphProto) -> None:
    """The exporter notes a stack trace on each node, with the user's paths."""
    holders: list[Any] = [graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for holder in (*holders, *graph.initializer):
        del holder.metadata_props[:]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _forget_origins(attribute.g)
