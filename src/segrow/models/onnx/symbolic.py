"""Building an ONNX graph by running NumPy code on symbolic values."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from segrow.models.onnx.graphs import OLDEST_OPSET, ModelProto, free_inputs, onnx, opset_of

OPERATORS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "sqrt": "Sqrt"},
    **{"minimum": "Min", "maximum": "Max", "floor": "Floor", "ceil": "Ceil", "rint": "Round"},
    **{"matmul": "MatMul", "greater": "Greater", "equal": "Equal"},
}
Shape = Sequence[int | str] | None
type_code = onnx.helper.np_dtype_to_tensor_dtype


class Value(NDArrayOperatorsMixin):
    """A tensor of a graph. Sizes are float64, so that they divide as Python's numbers do."""

    def __init__(self, graph: "Graph", name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(self, kind: str, *others: Any, dtype: DTypeLike | None = None, **options: Any) -> Any:
        """Apply the ONNX operator `kind` to this value and `others`."""
        return self.graph.op(kind, self, *others, dtype=dtype or self.dtype, **options)

    def astype(self, dtype: DTypeLike) -> Any:
        return self.op("Cast", dtype=dtype, to=type_code(np.dtype(dtype)))

    def side(self, axis: int) -> Any:
        return self.op("Shape", dtype=np.int64).op("Gather", axis).astype(float)

    def resized(self, size: Sequence[Any], mode: str = "linear", **options: Any) -> Any:
        """Resize (channels, h, w). onnxruntime's optimiser mistakes the shorter form by `axes`."""
        sides = self.graph.integers(self.side(0), *size)
        return self.op("Resize", None, None, sides, mode=mode, **options)

    def padded(self, before: Sequence[Any], after: Sequence[Any], mode: str = "constant") -> Any:
        """Pad the sides of (channels, h, w). Negative amounts crop."""
        return self.op("Pad", self.graph.integers(0, *before, 0, *after), mode=mode)

    def info(self, shape: Shape = None) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(self.name, type_code(self.dtype), shape)

    def __getitem__(self, slices: Sequence[slice]) -> Any:
        """Slices the last two axes."""
        starts = self.graph.integers(*(0 if one.start is None else one.start for one in slices))
        return self.op("Slice", starts, self.graph.integers(*(s.stop for s in slices)), [-2, -1])

    def __round__(self) -> Any:
        return self.op("Round")

    def __array_ufunc__(self, function: np.ufunc, _: str, *inputs: Any) -> Any:
        first, *others = (self.graph.value(one, self.dtype) for one in inputs)
        if function is np.floor_divide:
            exact = first / others[0]
            return np.floor(exact) if self.dtype.kind == "f" else exact
        if function is np.remainder:
            return first - first // others[0] * others[0]
        compares = function in (np.greater, np.equal)
        return first.op(OPERATORS[function.__name__], *others, dtype=bool if compares else None)

    def __array_function__(self, function: Any, _: Any, inputs: Any, __: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        dtype = next((one.dtype for one in inputs[1:] if isinstance(one, Value)), float)
        choices = (self.graph.value(one, dtype) for one in inputs[1:])
        return self.op("Where", *choices, dtype=dtype)


class Graph:
    """Collects nodes, from one input `image` (height, width, 3), around some finished `parts`."""

    def __init__(self, **parts: ModelProto) -> None:
        self.image, self._parts = Value(self, "image", np.uint8), parts
        self._opset = max([OLDEST_OPSET, *map(opset_of, parts.values())])
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._signatures: dict[str, str] = {}
        self._names = (f"v{number}" for number in itertools.count())

    def op(self, kind: str, *inputs: Any, dtype: DTypeLike, name: str = "", **options: Any) -> Any:
        names = ["" if one is None else self.value(one).name for one in inputs]
        result = Value(self, name or next(self._names), dtype)
        self._nodes.append(onnx.helper.make_node(kind, names, [result.name], **options))
        return result

    def value(self, given: Any, dtype: DTypeLike | None = None) -> Any:
        """`given` itself if it is symbolic, and otherwise a constant."""
        if isinstance(given, Value):
            return given
        array = np.asarray(given, dtype)
        return self.op("Constant", dtype=array.dtype, value=onnx.numpy_helper.from_array(array))

    def integers(self, *numbers: Any) -> Any:
        each = [self.value(one).astype(np.int64).op("Reshape", [1]) for one in numbers]
        return self.op("Concat", *each, dtype=np.int64, axis=0)

    def arange(self, start: Any, stop: Any) -> Any:
        return self.op("Range", *(self.value(one, float) for one in (start, stop, 1)), dtype=float)

    def either(self, condition: Value, then: Callable[[], Any], other: Callable[[], Any]) -> Any:
        """Only the chosen function is computed. Both give float32."""
        first, second = (self._nested(lambda f=f: [f()]) for f in (then, other))  # type: ignore[misc]
        return condition.op("If", dtype=np.float32, then_branch=first, else_branch=second)

    def fold(self, count: Any, start: Value, step: Callable[[Any, Any], Any]) -> Any:
        """The last of `count` values, each of which is `step(index, the one before)`."""
        kinds = (np.int64, bool, start.dtype)
        index, goes_on, before = (Value(self, next(self._names), kind) for kind in kinds)
        body = self._nested(
            lambda: [goes_on.op("Identity"), step(index.astype(float), before)],
            [index.info([]), goes_on.info([]), before.info()],
        )
        times = self.value(count).astype(np.int64)
        return times.op("Loop", True, start, dtype=start.dtype, body=body)

    def call(self, name: str, *inputs: Value) -> list[Any]:
        """The outputs of a part. Its nodes and weights get the prefix `name/`."""
        part = self._parts[name]
        if opset_of(part) != self._opset:
            part = onnx.version_converter.convert_version(part, self._opset)
        graph = onnx.compose.add_prefix_graph(part.graph, f"{name}/")
        for given, wanted in zip(inputs, free_inputs(graph), strict=True):
            self.op("Identity", given, dtype=given.dtype, name=wanted.name)
        for number, node in enumerate(graph.node):
            node.name = f"{name}/{number}"
        ends = onnx.helper.make_graph([], name, free_inputs(graph), graph.output)
        self._signatures[name] = ends.SerializeToString().hex()
        self._nodes += graph.node
        self._weights += graph.initializer
        as_dtype = onnx.helper.tensor_dtype_to_np_dtype
        return [Value(self, o.name, as_dtype(o.type.tensor_type.elem_type)) for o in graph.output]

    def model(self, **outputs: tuple[Any, Shape]) -> ModelProto:
        """The finished model, with these named outputs and their shapes."""
        results = [one.op("Identity", name=n).info(shape) for n, (one, shape) in outputs.items()]
        given = [self.image.info(["height", "width", 3])]
        graph = onnx.helper.make_graph(self._nodes, "segrow", given, results, self._weights)
        domains = {one.domain: one for part in self._parts.values() for one in part.opset_import}
        opsets = [*(domains | {"": onnx.helper.make_opsetid("", self._opset)}).values()]
        functions = [one for part in self._parts.values() for one in part.functions]
        model = onnx.helper.make_model(
            graph, ir_version=10, opset_imports=opsets, functions=functions
        )
        onnx.helper.set_model_props(model, self._signatures)  # To take a part out again.
        return model

    def _nested(
        self, build: Callable[[], list[Value]], inputs: Sequence[onnx.ValueInfoProto] = ()
    ) -> onnx.GraphProto:
        outer, self._nodes = self._nodes, []
        outputs = [one.info() for one in build()]
        nodes, self._nodes = self._nodes, outer
        return onnx.helper.make_graph(nodes, next(self._names), inputs, outputs)
