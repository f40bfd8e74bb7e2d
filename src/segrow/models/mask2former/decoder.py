"""What all forms of the query decoder share: their input, their layers and their output."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.mask2former.attention import DecoderLayer
from segrow.models.mask2former.layers import cell_centres, grid_encoding, size_of, to_tokens
from segrow.models.mask2former.settings import Form, Mask2FormerSettings
from segrow.models.pixel_head import join_channels, resize

SMALLEST_ANCHOR = 0.05


class DecoderInputs(NamedTuple):
    """What queries attend to. The lists hold one entry a level, coarsest first."""

    values: list[Tensor]
    """(B, cells, D): the pixel decoder's features, with their level's embedding."""
    keys: list[Tensor]
    coarse_masks: list[Tensor]
    """(B, M, cells): the mask features at the level's size, without gradient."""
    anchors: Tensor
    """(all cells, 4): boxes as centre and size."""
    mask_features: Tensor
    """(B, M, h, w): the maps that a query's embedding weighs to make its mask."""
    sizes: Sequence[tuple[int, int]] = ()
    sources: Tensor | None = None
    """(B, all cells, E): for a guided decoder, the backbone's own features."""


class QueryOutput(NamedTuple):
    """Predictions before the first layer and after each: L = layers + 1."""

    logits: Tensor
    """(L, B, N, 1 + classes) in fp32. Row 0 is no-object, which selected queries do not use."""
    embeddings: Tensor
    """(L, B, N, M). A mask's logits are its embedding times the mask features."""
    boxes: Tensor | None
    """(L, B, N, 4): the queries' boxes, as centre and size in [0, 1]."""
    queries: Tensor
    """(B, N, D + E): the decoder's input, and for a guided one its cell's source."""
    selected: Tensor | None
    """(B, N): the cell that each query was taken from."""
    inputs: DecoderInputs
    form: Form = "learned"
    states: Sequence[Tensor] = ()
    """L of (B, N, D): the normalised queries."""
    penalty: Tensor | None = None
    """A term of the training loss that needs no labels."""
    spare_rows: int = 0
    """How many of the last logits are for future classes, which are trained but not predicted."""


class Decoder(nn.Module):
    def __init__(self, settings: Mask2FormerSettings, level_count: int) -> None:
        super().__init__()
        self.settings, self.spare_rows = settings, 0
        self.level_embedding = nn.Parameter(torch.randn(level_count, settings.width))
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(settings.width)

    def read(self, levels: Sequence[Tensor], *mask_parts: Tensor) -> DecoderInputs:
        """Prepare the pixel decoder's maps. `mask_parts` are joined into the mask features."""
        mask_features, sizes = join_channels(mask_parts), [size_of(level) for level in levels]
        values, keys, coarse_masks, anchors = [], [], [], []
        for index, (level, size) in enumerate(zip(levels, sizes, strict=True)):
            device, encoding = level.device, grid_encoding(size, self.settings.width, level.device)
            values.append(to_tokens(level) + self.level_embedding[index].to(level.dtype))
            keys.append(values[-1] + encoding.to(level.dtype))
            # Resizing commutes with the mask product, so attention needs no full-size mask.
            coarse_masks.append(resize(mask_features.detach(), size).flatten(2))
            side = SMALLEST_ANCHOR * 2**index
            anchors.append(functional.pad(cell_centres(size, device), (0, 2), value=side))
        return DecoderInputs(values, keys, coarse_masks, torch.cat(anchors), mask_features, sizes)

    def run_layer(
        self,
        index: int,
        queries: Tensor,
        positions: Tensor,
        embeddings: Tensor,
        inputs: DecoderInputs,
    ) -> Tensor:
        """Each query attends within the mask of its `embeddings`, or anywhere if that is empty."""
        level = index % len(inputs.values)
        masks = embeddings.detach() @ inputs.coarse_masks[level]
        allowed = masks.softmax(dim=1) >= 0.5 if self.settings.form == "exclusive" else masks >= 0
        allowed |= ~allowed.any(dim=-1, keepdim=True)
        keys, values = inputs.keys[level], inputs.values[level]
        result: Tensor = self.layers[index](queries, positions, keys, values, allowed[:, None])
        return result

    def class_parameters(self) -> list[nn.Parameter]:
        """The parameters of a classifier that is not made of `ClassRows`."""
        return []

    def grow(self, count: int) -> None:
        """Whatever is needed for `count` new classes, beside more `ClassRows`."""
