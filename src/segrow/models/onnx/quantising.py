"""A network's large weights, and its matrix products with them, in eight bits."""

import copy
import logging
import tempfile
from pathlib import Path

import numpy as np

from segrow.models.onnx.graphs import ModelProto, onnx

FEWEST_WEIGHTS = 2**14
"""A smaller tensor saves little, and such layers run on every pixel, where rounding is slow."""


def quantised(network: ModelProto) -> ModelProto:
    """Each output channel gets its own scale, and activations are scaled as the network runs."""
    large = {one.name for one in network.graph.initializer if np.prod(one.dims) >= FEWEST_WEIGHTS}
    nodes = network.graph.node
    products = [one.name for one in nodes if one.op_type == "MatMul" and one.input[1] in large]
    kernels = {one.input[1] for one in nodes if one.op_type == "Conv"} & large
    smaller = copy.deepcopy(network)
    if products:
        smaller = _with_integer_products(smaller, products)
    for weight in [one for one in smaller.graph.initializer if one.name in kernels]:
        _store_in_bytes(smaller.graph, weight)
    return smaller


def _with_integer_products(network: ModelProto, products: list[str]) -> ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    # Without the reduced range, the sums overflow on processors that lack VNNI.
    options = {"per_channel": True, "reduce_range": True, "nodes_to_quantize": products}
    # It gives advice through the root logger, which would install a handler for all later notes.
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(network, file := Path(folder) / "network.onnx", ["MatMul"], **options)
            return onnx.load(file)
    finally:
        logging.root.removeHandler(silent)


def _store_in_bytes(graph: onnx.GraphProto, weight: onnx.TensorProto) -> None:
    """Integer convolutions are slower than float ones, so a kernel is expanded again on loading."""
    name, values = weight.name, onnx.numpy_helper.to_array(weight)
    step = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True).clip(1e-12) / 127
    weight.CopyFrom(
        onnx.numpy_helper.from_array(np.rint(values / step).astype(np.int8), f"{name}:8")
    )
    graph.initializer.append(onnx.numpy_helper.from_array(step, f"{name}:step"))
    make = onnx.helper.make_node
    graph.node.insert(0, make("Mul", [f"{name}:32", f"{name}:step"], [name]))
    graph.node.insert(0, make("Cast", [f"{name}:8"], [f"{name}:32"], to=onnx.TensorProto.FLOAT))
