"""Making ONNX graphs from PyTorch modules."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from segrow.utils.errors import SegrowError, first_line, needing

with needing("onnx"):
    import onnx
    import onnxscript  # noqa: F401 (torch.onnx would import it later, with a worse message)
    from onnx import ModelProto

OLDEST_OPSET = 18

__all__ = ["OLDEST_OPSET", "ModelProto", "free_inputs", "onnx", "opset_of", "trace"]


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
    opset: int = OLDEST_OPSET,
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
                opset_version=opset,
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


def free_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs of a graph, without the weights that older files list among them."""
    weights = {one.name for one in graph.initializer}
    return [one for one in graph.input if one.name not in weights]


def opset_of(model: ModelProto) -> int:
    return max(int(one.version) for one in model.opset_import if one.domain in ("", "ai.onnx"))


def _forget_origins(graph: onnx.GraphProto) -> None:
    """Remove the stack traces that the exporter notes on nodes, which hold the user's paths."""
    holders: list[Any] = [graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for holder in (*holders, *graph.initializer):
        del holder.metadata_props[:]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _forget_origins(attribute.g)
