"""Weights and matrix products in eight bits."""

import tempfile
from pathlib import Path

from segrow.models.onnx.graphs import ModelProto, onnx


def quantised(network: ModelProto) -> ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(network, Path(folder) / "a.onnx", ["MatMul"], per_channel=True)
        return onnx.load(Path(folder) / "a.onnx")
