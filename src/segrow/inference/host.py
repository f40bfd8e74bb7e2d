"""Someone else's segmenter, frozen, under the classes that segrow adds."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND
from segrow.data.runs import look_up
from segrow.utils.errors import SegrowError, first_line, needing


@dataclass(frozen=True, eq=False)
class Host:
    graph: bytes
    """ONNX, from a photo `image` (H, W, 3) to `labels` (H, W), which are positions in `outputs`."""
    outputs: tuple[str, ...]

    @property
    def predicted_classes(self) -> tuple[str, ...]:
        """Each name once, with background first."""
        return tuple(sorted(dict.fromkeys(self.outputs), key=lambda name: name != BACKGROUND))

    def segment(self, image: Pixels) -> NDArray[np.int16]:
        """Each pixel's position in `predicted_classes`."""
        (labels,) = run(self._session, image)
        if labels.min() < 0 or labels.max() >= len(self.outputs):
            raise SegrowError(
                f"The model gives values that none of its {len(self.outputs)} classes has."
            )
        return look_up(self.positions(), labels)

    def positions(self) -> NDArray[np.int16]:
        places = {name: place for place, name in enumerate(self.predicted_classes)}
        return np.array([places[name] for name in self.outputs], np.int16)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph)


def open_session(graph: bytes, device: str = "auto", *, is_alone: bool = False) -> Any:
    """An onnxruntime session. One that `is_alone` shares the cores with no other network."""
    with needing("onnx"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its threads would otherwise keep the cores from PyTorch's, and the other way round.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(is_alone)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    card = re.fullmatch(r"auto|cuda(?::(\d+))?", device)
    if card and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(card[1] or 0)}))
    elif device not in ("auto", "cpu"):
        raise SegrowError(f"onnxruntime has no device '{device}' here. Pass --device cpu.")
    _refuse_outside_data(graph)
    try:
        return onnxruntime.InferenceSession(graph, options, providers)
    except Exception as error:  # Its errors share no narrower base.
        raise SegrowError(f"onnxruntime cannot open the model: {first_line(error)}") from None


def run(session: Any, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
    """All outputs of a session, given its inputs in order."""
    named = {one.name: array for one, array in zip(session.get_inputs(), inputs, strict=True)}
    try:
        return list(session.run(None, named))
    except Exception as error:
        raise SegrowError(f"onnxruntime cannot run the model: {first_line(error)}") from None


def _refuse_outside_data(graph: bytes) -> None:
    """A stranger's model must not read other files as its weights."""
    with needing("onnx"):
        import onnx
        from google.protobuf.message import DecodeError, Message

    def leads_outside(message: Any) -> bool:
        if isinstance(message, onnx.TensorProto):
            return bool(message.data_location == onnx.TensorProto.EXTERNAL)
        fields = (value for field, value in message.ListFields() if field.message_type)
        parts = (
            part for value in fields for part in ([value] if isinstance(value, Message) else value)
        )
        return any(map(leads_outside, parts))

    try:
        if leads_outside(onnx.load_from_string(graph)):
            raise SegrowError("The ONNX graph names other files as its weights.")
    except DecodeError:
        raise SegrowError("The ONNX graph is damaged.") from None
