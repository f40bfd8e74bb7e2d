"""The whole network, on a ResNet or on a frozen ViT."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segrow.models.backbones import Backbone
from segrow.models.frozen import FrozenBackbone
from segrow.models.mask2former import deformable, light
from segrow.models.mask2former.decoder import QueryDecoder
from segrow.models.mask2former.decoder_base import Decoder, QueryOutput
from segrow.models.mask2former.inference import class_probabilities, find_segments, mask_logits
from segrow.models.mask2former.layers import ClassRows, size_of
from segrow.models.mask2former.prompted import PromptedDecoder
from segrow.models.mask2former.settings import (
    THRESHOLDS,
    FrozenMask2FormerSettings,
    Mask2FormerSettings,
)
from segrow.models.network import Network, Segments
from segrow.utils.errors import SegrowError


class Mask2Former(Network):
    settings: Mask2FormerSettings
    stride = 32
    pixel_decoder: nn.Module
    retention: light.Retention | None

    def __init__(
        self, settings: Mask2FormerSettings, class_count: int, *, pretrained: bool
    ) -> None:
        super().__init__(settings)
        if isinstance(settings, FrozenMask2FormerSettings):
            self.backbone = frozen = FrozenBackbone(settings)
            if settings.size % frozen.patch:
                raise SegrowError(
                    f"The size {settings.size} is not a multiple of the patch, {frozen.patch}."
                )
            self.pixel_decoder = light.LightPixelDecoder(frozen.channels, settings)
            self.input_side, self.stride = settings.size, 1
            self.target_side = settings.size // frozen.patch * light.CELLS_A_PATCH
            source_width = light.source_width(frozen.channels) * settings.guided
            self.decoder = _decoder(settings, class_count, light.LEVELS, source_width)
            if settings.guided:
                self.class_masks = light.ClassMasks(frozen.channels, class_count)
            retains = settings.retention and settings.selects
            self.retention = light.Retention(frozen.channels, settings) if retains else None
        else:
            self.backbone = backbone = Backbone(settings, (1, 2, 3, 4), pretrained=pretrained)
            for module in backbone.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.requires_grad_(False)
            self.pixel_decoder = deformable.DeformablePixelDecoder(backbone.channels, settings)
            self.decoder = _decoder(settings, class_count, deformable.LEVELS)
            self.retention = None

    def forward(self, images: Tensor) -> QueryOutput:
        features = self.run_part(self.backbone, images)
        if isinstance(self.pixel_decoder, light.LightPixelDecoder):
            levels, masks = self.pixel_decoder(features, images)
        else:
            levels, masks = self.pixel_decoder(features, self.run_part)
        if self.settings.guided:
            class_masks = self.class_masks(features, size_of(masks))
            inputs = self.decoder.read(levels, masks, class_masks)
            inputs = inputs._replace(sources=light.sources(features))
        else:
            inputs = self.decoder.read(levels, masks)
        output: QueryOutput = self.decoder(inputs)
        if self.training and self.retention:
            queries = self.decoder.norm(self.selecting_decoder.candidate(output.inputs.values[-1]))
            return output._replace(penalty=self.retention(queries, features))
        return output

    def class_parameters(self) -> list[nn.Parameter]:
        return [parameter for rows in self._class_rows() for parameter in rows.parameters()]

    def grow(self, count: int) -> None:
        for rows in self._class_rows():
            rows.grow(count)
        self.decoder.grow(count)

    def distilled_parts(self) -> list[nn.Module]:
        if self.input_side:  # A frozen backbone has nothing to distil.
            return [self.pixel_decoder]
        return [self.backbone, self.pixel_decoder.get_submodule("mask_projection")]

    @property
    def threshold(self) -> float:
        given = self.settings.threshold
        return THRESHOLDS[self.settings.form] if given is None else given

    @property
    def selecting_decoder(self) -> QueryDecoder:
        assert isinstance(self.decoder, QueryDecoder)
        return self.decoder

    def class_scores(self, image: Tensor, core: Sequence[Tensor], rows: Sequence[int]) -> Tensor:
        """A class's score is the sum of its probability times the mask, over all queries."""
        output = self(image[None])
        probabilities, masks = class_probabilities(output, 0), mask_logits(output, 0).sigmoid()
        with torch.autocast(image.device.type, enabled=False):
            scores = torch.einsum("qc,qhw->chw", probabilities, masks)
        # No query stands for background: it is where no class scores enough.
        scores[0] = self.settings.background_score
        return scores[list(rows)]

    def segments(self, image: Tensor, padding: Tensor) -> Segments:
        size, rule = (padding.shape[0], padding.shape[1]), self.settings.overlaps
        output = self(image[None])
        return find_segments(output, 0, size, self.threshold, overlaps=rule, ignored=padding)

    def _class_rows(self) -> list[ClassRows]:
        return [module for module in self.modules() if isinstance(module, ClassRows)]


def _decoder(
    settings: Mask2FormerSettings, class_count: int, level_count: int, source_width: int = 0
) -> Decoder:
    if settings.form == "prompted":
        return PromptedDecoder(settings, class_count, level_count)
    return QueryDecoder(settings, class_count, level_count, source_width)
