"""Reading a segmenter that was made elsewhere: an ONNX file, or a transformers folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveFloat
from torch import Tensor

from segrow.data.class_lists import read_classes
from segrow.data.names import check_class_count, respell
from segrow.errors import SegrowError, first_line, needing
from segrow.files import existing, read_json
from segrow.models.host import Host, open_session, run
from segrow.portable.graphs import ModelProto, assemble, free_inputs, onnx, trace
from segrow.progress import log
from segrow.settings import Settings, split_names, validate

MOST_UPSAMPLED_LOGITS = 2**27
PROBE_SIZE = (256, 320)
Side = Annotated[int, Field(ge=1, le=8192)]


def _sides(value: Any) -> Any:
    """`512`, or `640x480` as width by height."""
    sides = str(value).lower().split("x")[::-1] if isinstance(value, str | int) else value
    return [*sides] * 2 if isinstance(sides, Sequence) and len(sides) == 1 else sides


class Preprocessing(Settings):
    mean: Annotated[tuple[float, float, float], BeforeValidator(split_names)]
    deviation: Annotated[
        tuple[PositiveFloat, PositiveFloat, PositiveFloat], BeforeValidator(split_names)
    ]
    """Both are in the network's channel order, for values from 0 to `white`."""
    white: PositiveFloat | None = None
    """By default 255 if a mean or deviation is above 1, else 1."""
    channels: Literal["rgb", "bgr"] = "rgb"
    size: Annotated[tuple[Side, Side], BeforeValidator(_sides)] | None = None
    """(height, width). By default the network's own, or if that is free the photo's."""


def read_host(source: Path, classes: Path | Sequence[str] | None, given: dict[str, Any]) -> Host:
    """`given` holds fields of `Preprocessing`. A transformers folder has its own, and classes."""
    if isinstance(classes, Path):
        classes = read_classes(existing(classes))
    if source.is_dir():
        network, own_classes, steps = _from_transformers(source, given)
        return _wrapped(network, classes or own_classes, steps, source)
    if not classes or not {"mean", "deviation"} <= given.keys():
        raise SegrowError(
            f"{source} does not say what its classes are, or how its input is prepared. Give "
            "--source-classes FILE --mean A,B,C --deviation A,B,C, and check them with --preview."
        )
    try:
        network = onnx.load(source, format="protobuf")
    except Exception as error:  # protobuf and onnx each raise their own types.
        raise SegrowError(f"{source} is not an ONNX model: {first_line(error)}") from None
    return _wrapped(network, classes, validate(Preprocessing, given), source)


def _wrapped(network: ModelProto, classes: Sequence[str], steps: Preprocessing, name: Path) -> Host:
    check_class_count(classes, name)
    inputs = free_inputs(network.graph)
    shape = [axis.dim_value for one in inputs for axis in one.type.tensor_type.shape.dim]
    if len(inputs) != 1 or len(shape) != 4 or 3 not in (shape[1], shape[3]) or shape[0] > 1:
        raise SegrowError(f"{name} must take one batch of one image, with three channels.")
    channels_last, kind = shape[1] != 3, inputs[0].type.tensor_type.elem_type
    own = tuple(shape[1:3] if channels_last else shape[2:])
    if all(own) and steps.size not in (None, own):
        raise SegrowError(f"{name} only takes images of {own[1]}x{own[0]}.")
    size = own if all(own) else steps.size
    sides = size or PROBE_SIZE
    probe = np.zeros(
        (1, *sides, 3) if channels_last else (1, 3, *sides),
        onnx.helper.tensor_dtype_to_np_dtype(kind),
    )
    answer, *_ = run(open_session(network.SerializeToString()), **{inputs[0].name: probe})
    scale = 255 / (steps.white or (255 if max(*steps.mean, *steps.deviation) > 1 else 1))
    graph = assemble(
        "host",
        {"network": network},
        order=[0, 1, 2] if steps.channels == "rgb" else [2, 1, 0],
        mean=[f"{value * scale:f}" for value in steps.mean],
        deviation=[f"{value * scale:f}" for value in steps.deviation],
        size=size and list(size),
        channels_last=channels_last,
        input_type=kind,
        layout=_layout(answer, len(classes), name),
        most_pixels=MOST_UPSAMPLED_LOGITS // len(classes),
    )
    return Host(graph.SerializeToString(), tuple(respell(classes)))


def _layout(answer: np.ndarray, class_count: int, name: Path) -> str:
    if answer.dtype.kind in "iu" and answer.ndim > 1 and answer.size == np.prod(answer.shape[-2:]):
        return "labels"
    if answer.ndim == 4 and class_count in (answer.shape[1], answer.shape[3]):
        return "channels first" if answer.shape[1] == class_count else "channels last"
    raise SegrowError(
        f"The first output of {name} has the shape {answer.shape}. That is neither a map of "
        f"labels, nor one of scores for each of the {class_count} listed classes."
    )


def _from_transformers(
    folder: Path, given: dict[str, Any]
) -> tuple[ModelProto, list[str], Preprocessing]:
    with needing("transformers"):
        import transformers

    steps = validate(Preprocessing, _their_preprocessing(folder) | given)
    if not steps.size:
        raise SegrowError(f"{folder} does not say what size its input has. Give --size WxH.")
    local: Any = {"trust_remote_code": False, "local_files_only": True}
    try:
        by_queries = (
            transformers.AutoConfig.from_pretrained(folder, **local).model_type == "mask2former"
        )
        kind = (
            transformers.AutoModelForUniversalSegmentation
            if by_queries
            else transformers.AutoModelForSemanticSegmentation
        )
        model, found = kind.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **local
        )
    except Exception as error:  # The hub's client, transformers and torch raise their own types.
        raise SegrowError(
            f"{folder} is no segmenter that transformers has: {first_line(error)}"
        ) from None
    if missing := sorted(found["missing_keys"]):
        raise SegrowError(f"{folder} is not a whole segmenter: it has no weights for {missing[0]}.")

    def scores(pixels: Tensor) -> Any:
        output = model(pixel_values=pixels)
        if not by_queries:
            return output.logits
        classes = output.class_queries_logits.softmax(dim=-1)[..., :-1]
        return torch.einsum("bqc,bqhw->bchw", classes, output.masks_queries_logits.sigmoid())

    log.info("Converting %s to ONNX.", folder)
    names = [name for _, name in sorted(model.config.id2label.items())]
    return trace(model, scores, [torch.zeros(1, 3, *steps.size)]), names, steps


def _their_preprocessing(folder: Path) -> dict[str, Any]:
    file = folder / "preprocessor_config.json"
    if not file.exists():
        return {}
    try:
        theirs = read_json(file)
        size, normalises = theirs.get("size"), theirs.get("do_normalize", True)
        if isinstance(size, dict):
            size = size.get("shortest_edge") or (size["height"], size["width"])
        scale = theirs.get("rescale_factor", 1 / 255) if theirs.get("do_rescale", True) else 1
        return {
            "mean": theirs["image_mean"] if normalises else (0, 0, 0),
            "deviation": theirs["image_std"] if normalises else (1, 1, 1),
            "white": 255 * scale,
            "size": size,
        }
    except (AttributeError, KeyError, TypeError):
        raise SegrowError(f"{file} does not give a mean, a deviation and a size.") from None
