"""A ViT's attention as onnxruntime's own operator, which needs no transposes and fits the cache."""

from collections.abc import Mapping

from segrow.models.onnx.graphs import ModelProto, onnx

RUNTIME_DOMAIN = "com.microsoft"
UNPACKING = (("Squeeze",), ("Slice", "Split"), ("Transpose",), ("Reshape",))
"""The operators that lead back from a query, key or value to the projection of all three."""


def fuse_attention(network: ModelProto) -> None:
    """Layers that do more to their queries and keys, such as rotating them, stay as they are."""
    from onnxscript.optimizer import remove_unused_nodes

    graph, make = network.graph, onnx.helper.make_node
    makers = {name: node for node in graph.node for name in node.output}
    shapes = {one.name: one.type.tensor_type.shape.dim for one in graph.value_info}
    for node in graph.node:
        turned = makers.get(node.input[0]) if node.op_type == "Reshape" else None
        attention = (
            makers.get(turned.input[0]) if turned and turned.op_type == "Transpose" else None
        )
        if not (turned and attention and attention.op_type == "Attention"):
            continue
        packed, *others = {_projection(name, makers) for name in attention.input}
        if packed and not others:
            parts = [f"{name}:tokens" for name in attention.input]
            heads = shapes[attention.input[0]][1].dim_value
            turned.CopyFrom(make("Split", [packed], parts, turned.name, axis=-1, num_outputs=3))
            fused = make("MultiHeadAttention", parts, node.output, node.name, num_heads=heads)
            fused.domain = RUNTIME_DOMAIN
            node.CopyFrom(fused)
    network.opset_import.append(onnx.helper.make_opsetid(RUNTIME_DOMAIN, 1))
    remove_unused_nodes(network)


def _projection(name: str, makers: Mapping[str, onnx.NodeProto]) -> str | None:
    for kinds in UNPACKING:
        if name not in makers or makers[name].op_type not in kinds:
            return None
        name = makers[name].input[0]
    return name
