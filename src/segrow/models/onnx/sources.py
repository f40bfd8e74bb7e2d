"""Reading a segmenter that was made elsewhere: an ONNX file, or a transformers folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segrow.data.names import BACKGROUND, check_class_count, respell
from segrow.data.readers.class_lists import read_classes
from segrow.inference.decision import decide
from segrow.inference.host import Host, open_session, run
from segrow.models.onnx.graphs import ModelProto, free_inputs, onnx, trace
from segrow.models.onnx.preprocessing import Preprocessing, measure_processor, probe_photo
from segrow.models.onnx.symbolic import Graph
from segrow.utils.errors import SegrowError, first_line, needing
from segrow.utils.files import existing
from segrow.utils.progress import log
from segrow.utils.settings import validate

MOST_UPSAMPLED_LOGITS = 2**27
STRIDE = 32
PROBE_SIZE = (256, 320)
RAW_PIXELS = {"mean": (0, 0, 0), "deviation": (1, 1, 1), "white": 255}
LEAST_AGREEMENT = 0.98


def read_host(source: Path, classes: Path | Sequence[str] | None, given: dict[str, Any]) -> Host:
    """Read a source, with the fields of `Preprocessing` that are `given` or that it states."""
    if isinstance(classes, Path):
        classes = read_classes(existing(classes))
    if source.is_dir():
        return _from_transformers(source, classes, given)
    try:
        network = onnx.load(source, format="protobuf")
    except Exception as error:  # protobuf and onnx each raise their own types.
        raise SegrowError(f"{source} is not an ONNX model: {first_line(error)}") from None
    kinds = [one.type.tensor_type.elem_type for one in free_inputs(network.graph)]
    if kinds == [onnx.TensorProto.UINT8]:
        if given.keys() & RAW_PIXELS.keys():
            log.warning("%s takes pixels from 0 to 255, so no mean or deviation is used.", source)
        given = given | RAW_PIXELS
    if not classes or not {"mean", "deviation"} <= given.keys():
        raise SegrowError(
            f"{source} does not say what its classes are, or how its input is prepared. Give "
            "--source-classes FILE --mean A,B,C --deviation A,B,C, and check them with --preview."
        )
    return _wrapped(network, classes, validate(Preprocessing, given), source)


def _wrapped(
    network: ModelProto,
    classes: Sequence[str],
    steps: Preprocessing,
    name: Path,
    threshold: float | None = None,
) -> Host:
    """A network between its preprocessing and an arg-max. A lone score is cut at `threshold`."""
    check_class_count(classes, name)
    inputs = free_inputs(network.graph)
    shape = [axis.dim_value for one in inputs for axis in one.type.tensor_type.shape.dim]
    if len(inputs) != 1 or len(shape) != 4 or 3 not in (shape[1], shape[3]) or shape[0] > 1:
        raise SegrowError(f"{name} must take one batch of one image, with three channels.")
    channels_last, kind = shape[1] != 3, inputs[0].type.tensor_type.elem_type
    own = tuple(shape[1:3] if channels_last else shape[2:])
    if all(own) and steps.size not in (None, own):
        raise SegrowError(f"{name} only takes images of {own[1]}x{own[0]}.")
    size, dtype = own if all(own) else steps.size, onnx.helper.tensor_dtype_to_np_dtype(kind)
    if dtype.kind in "iu":
        steps = steps.model_copy(update={"white": steps.white or 255})
    session = open_session(network.SerializeToString())

    def answer_to(photo: np.ndarray) -> np.ndarray:
        batch = steps.normalise(photo)[None].astype(dtype)
        batch = batch if channels_last else batch.transpose(0, 3, 1, 2)
        return run(session, batch)[0]

    photo = probe_photo(size or PROBE_SIZE)
    answer, outputs = answer_to(photo), respell(classes)
    layout = _layout(answer, len(outputs), name)
    if layout == "one score":
        outputs = _without_and_with(outputs, name)
    if layout == "one score" and threshold is None:
        others = (255 - photo, np.zeros_like(photo), np.full_like(photo, 255))
        scores = np.array([answer, *map(answer_to, others)], float)
        threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0

    graph = Graph(network=network)
    sides = graph.image.side(0), graph.image.side(1)
    lack = [0 if size else (0 - side) % STRIDE for side in sides]
    seen = [side + more for side, more in zip(sides, lack, strict=True)]
    planes = graph.image.op("Gather", steps.order, axis=2).op("Transpose", perm=[2, 0, 1])
    planes = planes.astype(np.float32).padded((0, 0), lack, "edge")
    mean, deviation = steps.in_grey_levels[..., None, None]
    batch = ((planes.resized(size, antialias=1) if size else planes) - mean) / deviation
    batch = batch.op("Transpose", perm=[1, 2, 0]) if channels_last else batch
    batch = (round(batch) if dtype.kind in "iu" else batch).astype(dtype).op("Unsqueeze", [0])
    maps = graph.call("network", batch)[0].astype(np.float32)
    if layout in ("labels", "one score"):
        own_sides = [maps.side(axis) for axis, length in enumerate(answer.shape) if length > 1]
        maps = maps.op("Reshape", graph.integers(1, *own_sides))
    else:
        maps = maps.op("Squeeze", [0])
        maps = maps.op("Transpose", perm=[2, 0, 1]) if layout == "channels last" else maps
    if layout == "one score":
        maps = (threshold - maps).op("Concat", maps - threshold, axis=0)
    if layout != "labels":  # Many classes at many megapixels would not fit in memory.
        scale = np.minimum(np.sqrt(MOST_UPSAMPLED_LOGITS // len(outputs) / (seen[0] * seen[1])), 1)
        maps = maps.resized([np.ceil(side * scale) for side in seen])
        maps = maps.op("ArgMax", dtype=np.int64).astype(np.float32)
    labels = maps.resized(seen, "nearest")[: sides[0], : sides[1]].op("Squeeze", [0])
    model = graph.model(labels=(labels.astype(np.int64), ["height", "width"]))
    return Host(model.SerializeToString(), tuple(outputs))


def _layout(answer: np.ndarray, class_count: int, name: Path) -> str:
    if answer.squeeze().ndim == 2 and answer.dtype.kind in "iu" and class_count > 1:
        return "labels"
    if answer.squeeze().ndim == 2 and class_count <= 2:
        return "one score"
    if answer.ndim == 4 and class_count in (answer.shape[1], answer.shape[3]):
        return "channels first" if answer.shape[1] == class_count else "channels last"
    raise SegrowError(
        f"The first output of {name} has the shape {answer.shape}. That is neither a map of "
        f"labels, nor one of scores for each of the {class_count} listed classes."
    )


def _without_and_with(classes: Sequence[str], name: Path) -> list[str]:
    """The classes of a low and of a high score, for a binary model."""
    found = [one for one in classes if one != BACKGROUND]
    if not found:
        raise SegrowError(f"Name the class that {name} finds, in --source-classes.")
    return [BACKGROUND, *found][-2:]


def _from_transformers(folder: Path, classes: Sequence[str] | None, given: dict[str, Any]) -> Host:
    with needing("transformers"):
        import transformers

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

    stated = {"mean", "deviation", "size"} <= given.keys()
    try:
        theirs = measure_processor(transformers.AutoImageProcessor, folder)
    except SegrowError:
        if not stated:
            raise
        theirs = {}
    steps = validate(Preprocessing, theirs | given)
    if not steps.size:
        raise SegrowError(f"{folder} does not say what size its input has. Give --size WxH.")
    log.info("Converting %s to ONNX.", folder)
    names = classes or [name for _, name in sorted(model.config.id2label.items())]
    network = trace(model, scores, [torch.zeros(1, 3, *steps.size)])
    threshold = 0.5 if by_queries else 0
    host = _wrapped(network, names, steps, folder, threshold)

    photo = probe_photo(steps.size)
    with torch.no_grad():
        (maps,) = scores(torch.from_numpy(steps.normalise(photo)).permute(2, 0, 1)[None])
    if len(maps) == 1:
        maps = torch.cat([torch.full_like(maps, threshold), maps])
    expected = decide(maps.numpy(), steps.size, host.positions().tolist()).mask
    agreement = np.mean(host.segment(photo) == expected)
    if agreement < LEAST_AGREEMENT:
        raise SegrowError(
            f"Converted to ONNX, {folder} agrees with itself on only {agreement:.0%} of the pixels."
        )
    return host
