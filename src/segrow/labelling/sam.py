"""SAM 2.1 (Ravi et al., 2024): a slow embedding of each photo, then quick masks for prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from logging import ERROR
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segrow.data.images import Pixels
from segrow.data.rle import Size
from segrow.data.summaries import photo_digest
from segrow.labelling.sam_decoder import decode_masks
from segrow.models.attend import attend
from segrow.models.devices import find_device
from segrow.models.feature_cache import cached_features
from segrow.models.precision import autocast, uses_bf16
from segrow.utils.errors import SegrowError, first_line, needing
from segrow.utils.files import PathLike, digest

DEFAULT_SAM = "facebook/sam2.1-hiera-tiny"
QUERIES_AT_ONCE = 256
STABILITY = 0.05, 0.98
"""As in SAM 2: a mask is stable if, between minus and plus that logit, it keeps that share."""

Mask = NDArray[np.bool_]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Point(NamedTuple):
    x: float
    y: float
    inside: bool = True


@dataclass(frozen=True)
class Prompt:
    """Where an object is, in the pixels of an image of `size`."""

    size: Size
    points: Sequence[Point] = ()
    box: Box | None = None


class Candidate(NamedTuple):
    """One reading of a prompt, such as the part, or the whole that it belongs to."""

    logits: NDArray[np.float32]
    """They cover the whole image, at a low resolution."""
    score: float
    """The IoU that the network expects of it."""

    def mask(self, size: Size) -> Mask:
        return np.asarray(cv2.resize(self.logits, size[::-1]) > 0)


@runtime_checkable
class Promptable(Protocol):
    """A network that outlines what a prompt points at."""

    def embed(self, image: Pixels) -> Any: ...
    def decode(self, embedding: Any, prompt: Prompt, *, several: bool) -> list[Candidate]: ...


class Sam:
    def __init__(self, source: PathLike = DEFAULT_SAM, device: str = "auto") -> None:
        """`source` is a SAM 2 checkpoint for transformers: a name on the hub, or a folder."""
        with needing("label"):
            from transformers import AttentionInterface, Sam2Model, Sam2Processor
            from transformers.utils import logging

        self._device, verbosity = find_device(device), logging.get_verbosity()
        AttentionInterface.register("segrow", _attention)
        logging.set_verbosity(ERROR)  # It would list the checkpoint's unused parts for video.
        try:
            self._processor = Sam2Processor.from_pretrained(source).image_processor
            loaded: Any = Sam2Model.from_pretrained(
                source, use_safetensors=True, output_loading_info=True, attn_implementation="segrow"
            )
            network, found = loaded
            if found["missing_keys"]:
                raise ValueError("its weights are not those of SAM 2.")
        except Exception as error:  # The hub's errors share no narrower base.
            raise SegrowError(
                f"{source} cannot be loaded: {first_line(error)}\nWithout a connection, download "
                f"https://huggingface.co/{DEFAULT_SAM} elsewhere, and pass its folder as --sam."
            ) from None
        finally:
            logging.set_verbosity(verbosity)
        self._network = network.eval().requires_grad_(False).to(self._device)
        self._side: int = network.config.prompt_encoder_config.image_size
        is_bf16 = uses_bf16("auto", self._device)
        self._dtype = torch.bfloat16 if is_bf16 else torch.float32
        # Positions are encoded in fp32, since bf16 could not tell neighbouring pixels apart.
        linear = (module for module in network.modules() if isinstance(module, torch.nn.Linear))
        for module in (*linear, network.mask_decoder, network.prompt_encoder.no_mask_embed):
            module.to(self._dtype)
        grid = self._network.get_image_wide_positional_embeddings()[0]
        self._places = grid.flatten(1).T.to(self._dtype).contiguous()
        total = sum(
            float(one.sum(dtype=torch.float64)) for one in network.vision_encoder.parameters()
        )
        self._identity = [Path(source).name, f"{total:.6g}", is_bf16]

    def embed(self, image: Pixels) -> list[Tensor]:
        """Feature maps (h, w, C) from fine to coarse. They are kept in the feature cache."""
        key = digest([*self._identity, photo_digest(image)])
        with cached_features() as recall:
            flat = recall(key, partial(self._flat_embedding, image)).to(self._device, self._dtype)
        width, sizes = self._network.hidden_dim, self._network.backbone_feature_sizes
        shapes = [(*size, width // k) for k, size in zip((8, 4, 1), sizes, strict=True)]
        parts = flat.split([int(np.prod(shape)) for shape in shapes])
        *finer, coarse = (part.view(shape) for part, shape in zip(parts, shapes, strict=True))
        return [*finer, coarse + self._network.prompt_encoder.no_mask_embed.weight]

    def decode(self, embedding: list[Tensor], prompt: Prompt, *, several: bool) -> list[Candidate]:
        """One candidate, or `several` for a prompt that may mean more than one thing."""
        scale = torch.tensor([self._side / side for side in prompt.size[::-1]])
        inputs = {}
        if prompt.points:
            points = torch.tensor(prompt.points, dtype=torch.float32)[None, None]
            inputs["input_points"] = points[..., :2] * scale
            inputs["input_labels"] = points[..., 2].long()
        if prompt.box:
            inputs["input_boxes"] = torch.tensor([[prompt.box]]) * scale.repeat(2)
        absent = dict.fromkeys(("input_points", "input_labels", "input_boxes", "input_masks"))
        inputs = {name: values.to(self._device) for name, values in inputs.items()}
        decoder = self._network.mask_decoder
        with torch.no_grad():
            prompts = self._network.prompt_encoder(**absent | inputs)[0][0, 0].to(self._dtype)
            logits, scores = decode_masks(decoder, embedding, self._places, prompts)
        # The first mask is the single answer. Where its edge is unsure, the best other one is.
        chosen = list(range(1, len(logits)))
        if not several:
            delta, least = STABILITY
            is_stable = (logits[0] > delta).sum() >= least * (logits[0] > -delta).sum()
            chosen = [0 if is_stable else 1 + int(scores[1:].argmax())]
        return [Candidate(logits[k].float().cpu().numpy(), float(scores[k])) for k in chosen]

    def _flat_embedding(self, image: Pixels) -> Tensor:
        pixels = self._processor(image, return_tensors="pt", input_data_format="channels_last")
        with torch.no_grad(), autocast("auto", self._device):
            maps = self._network.get_image_embeddings(pixels["pixel_values"].to(self._device))
        return torch.cat([one.permute(0, 2, 3, 1).flatten() for one in maps]).bfloat16()


def load_sam(source: PathLike | Promptable | None, device: str) -> Promptable:
    return source if isinstance(source, Promptable) else Sam(source or DEFAULT_SAM, device)


def _attention(
    _: object, query: Tensor, key: Tensor, value: Tensor, **__: object
) -> tuple[Tensor, None]:
    """Global attention in slices, which fit a CPU's cache and leave gaps for a click to come in."""
    parts = query.split(QUERIES_AT_ONCE, dim=2) if key.shape[2] > QUERIES_AT_ONCE else [query]
    key, value = key.contiguous(), value.contiguous()
    return torch.cat([attend(part, key, value, None).transpose(1, 2) for part in parts], 1), None
