"""Mask2Former on a frozen ViT, with a pixel decoder that is small enough to train on a CPU."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.data.sample import Labels, Task
from segrow.data.transforms import resize_ids
from segrow.models.frozen import READ_DEPTHS, FrozenBackbone
from segrow.models.mask2former.decoder import QueryOutput
from segrow.models.mask2former.layers import (
    ClassRows,
    FeedForward,
    grid_encoding,
    size_of,
    to_maps,
    to_tokens,
)
from segrow.models.mask2former.network import Mask2Former, make_decoder
from segrow.models.mask2former.settings import FrozenMask2FormerSettings, Mask2FormerSettings
from segrow.models.pixel_head import resize
from segrow.utils.errors import SegrowError

LEVELS = 2
CELLS_A_PATCH = 4
"""The number of cells of the mask features along each side of a patch."""
CLASS_MASK_GAIN, SOURCE_GAIN = 0.1, 0.5
"""Gains that let rows as long as the backbone's features share the classifier's rate."""


class LightMask2Former(Mask2Former):
    settings: FrozenMask2FormerSettings
    stride = 1

    def _build(self, class_count: int, *, pretrained: bool) -> None:
        settings = self.settings
        self.backbone = frozen = FrozenBackbone(settings)
        if settings.size % frozen.patch:
            raise SegrowError(
                f"The size {settings.size} is not a multiple of the patch, {frozen.patch}."
            )
        self.input_side = settings.size
        self._target_side = settings.size // frozen.patch * CELLS_A_PATCH
        self.pixel_decoder = LightPixelDecoder(frozen.channels, settings)
        source = source_width(frozen.channels) * settings.guided
        self.decoder = make_decoder(settings, class_count, LEVELS, source)
        if settings.guided:
            self.class_masks = ClassMasks(frozen.channels, class_count)
        retains = settings.retention and settings.selects
        self.retention = Retention(frozen.channels, settings) if retains else None

    def forward(self, images: Tensor) -> QueryOutput:
        features = self.run_part(self.backbone, images)
        levels, masks = self.pixel_decoder(features, images)
        if self.settings.guided:
            inputs = self.decoder.read(levels, masks, self.class_masks(features, size_of(masks)))
            inputs = inputs._replace(sources=sources(features))
        else:
            inputs = self.decoder.read(levels, masks)
        output: QueryOutput = self.decoder(inputs)
        if not (self.training and self.retention):
            return output
        queries = self.decoder.norm(self.decoder.get_submodule("candidate")(inputs.values[-1]))
        return output._replace(penalty=self.retention(queries, features))

    def targets(self, labels: Labels, task: Task, things: frozenset[str]) -> Labels:
        ids = resize_ids(labels.ids, (self._target_side, self._target_side))
        return super().targets(replace(labels, ids=ids), task, things)

    def distilled_parts(self) -> list[nn.Module]:
        return [self.pixel_decoder]


class LocalLayer(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1)
        self.feed_forward = FeedForward(width, hidden)

    def forward(self, maps: Tensor) -> Tensor:
        return to_maps(self.feed_forward(to_tokens(maps + self.mix(maps).relu())), size_of(maps))


class LightPixelDecoder(nn.Module):
    """Patch features and the photo -> levels of 2x2 patches and of patches, and mask features."""

    def __init__(self, channels: Sequence[int], settings: Mask2FormerSettings) -> None:
        super().__init__()
        width, mask_width = settings.width, settings.mask_width
        self.project = nn.Sequential(nn.Linear(channels[0], width), nn.LayerNorm(width))
        self.place = nn.Linear(width, width)
        self.layers = nn.Sequential(
            *(
                LocalLayer(width, settings.encoder_feedforward)
                for _ in range(settings.encoder_layers)
            )
        )
        self.unfold = nn.Linear(width, mask_width * CELLS_A_PATCH**2)
        self.edges = nn.Conv2d(3, mask_width, 4, stride=2, padding=1)
        self.sharpen = nn.Conv2d(mask_width, mask_width, 3, padding=1)

    def forward(self, features: Sequence[Tensor], images: Tensor) -> tuple[list[Tensor], Tensor]:
        (patches,) = features
        rows, columns = size = size_of(patches)
        tokens = self.project(to_tokens(patches))
        # Two objects of one class can look alike in all but their place.
        tokens = tokens + self.place(grid_encoding(size, tokens.shape[-1], tokens.device))
        level = self.layers(to_maps(tokens, size))

        cells = self.unfold(to_tokens(level))
        cells = cells.view(len(cells), rows, columns, CELLS_A_PATCH, CELLS_A_PATCH, -1)
        masks = cells.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        twice = [2 * side for side in size_of(masks)]
        photo = functional.interpolate(images.float(), twice, mode="bilinear") / 64 - 2
        masks = masks + self.sharpen((masks + self.edges(photo)).relu())
        return [functional.avg_pool2d(level, 2, ceil_mode=True), level], masks


def source_width(channels: Sequence[int]) -> int:
    return channels[0] // len(READ_DEPTHS)


def sources(features: Sequence[Tensor]) -> Tensor:
    """(B, all cells, E): the backbone's last block around each cell of both levels."""
    last_block = features[0][:, -source_width([features[0].shape[1]]) :]
    around = functional.avg_pool2d(last_block, 3, 1, 1, count_include_pad=False)
    levels = (functional.avg_pool2d(around, 2, ceil_mode=True), around)
    cells = torch.cat([to_tokens(level) for level in levels], dim=1)
    return functional.layer_norm(cells, cells.shape[-1:]) * SOURCE_GAIN


class ClassMasks(nn.Module):
    """One map a class (B, classes, h, w), linear in the backbone's features."""

    def __init__(self, channels: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.rows = ClassRows.zeros(channels[0], class_count)

    def forward(self, features: Sequence[Tensor], size: tuple[int, int]) -> Tensor:
        weight, bias = self.rows.weight[1:] * CLASS_MASK_GAIN, self.rows.bias[1:]
        maps = functional.linear(to_tokens(features[0]), weight, bias)
        return resize(to_maps(maps, size_of(features[0])), size)


class Retention(nn.Module):
    """The loss of recovering the backbone's last block from each patch's query (B, patches, D)."""

    def __init__(self, channels: Sequence[int], settings: FrozenMask2FormerSettings) -> None:
        super().__init__()
        self.loss_weight = settings.retention
        self.recover = nn.Linear(settings.width, source_width(channels))

    def forward(self, queries: Tensor, features: Sequence[Tensor]) -> Tensor:
        last_block = to_tokens(features[0])[..., -self.recover.out_features :]
        likeness = functional.cosine_similarity(self.recover(queries), last_block, dim=-1)
        return self.loss_weight * (1 - likeness.mean())
