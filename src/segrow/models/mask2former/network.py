"""Mask2Former on a ResNet, with any form of the query decoder."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from segrow.data.sample import UNLABELLED, Labels, Segment, Task
from segrow.data.transforms import PADDING_COLOUR
from segrow.inference.sizing import LONGEST_ENLARGED, Sizing
from segrow.models.backbones import Backbone
from segrow.models.mask2former.attention import Attention
from segrow.models.mask2former.decoder import Decoder, QueryOutput
from segrow.models.mask2former.deformable import LEVELS, DeformableLayer, DeformablePixelDecoder
from segrow.models.mask2former.extended_decoder import ExtendedDecoder
from segrow.models.mask2former.inference import class_probabilities, find_segments, mask_logits
from segrow.models.mask2former.layers import ClassRows
from segrow.models.mask2former.learned_decoder import LearnedDecoder
from segrow.models.mask2former.prompted_decoder import PromptedDecoder
from segrow.models.mask2former.settings import THRESHOLDS, Mask2FormerSettings
from segrow.models.mask2former.simcis_decoder import SimcisDecoder
from segrow.models.network import ClassScores, Network, Segments


class Mask2Former(Network):
    settings: Mask2FormerSettings
    stride, scores, finds_segments = 32, "weights", True

    def __init__(
        self, settings: Mask2FormerSettings, class_count: int, *, pretrained: bool
    ) -> None:
        super().__init__(settings)
        self._build(class_count, pretrained=pretrained)

    def _build(self, class_count: int, *, pretrained: bool) -> None:
        self.backbone = backbone = Backbone(self.settings, (1, 2, 3, 4), pretrained=pretrained)
        for module in backbone.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)
        self.pixel_decoder: nn.Module = DeformablePixelDecoder(backbone.channels, self.settings)
        self.decoder = make_decoder(self.settings, class_count, LEVELS)
        if self.settings.as_released:
            _initialise_as_released(self)

    def forward(self, images: Tensor) -> QueryOutput:
        levels, masks = self.pixel_decoder(self.run_part(self.backbone, images), self.run_part)
        output: QueryOutput = self.decoder(self.decoder.read(levels, masks))
        return output

    @property
    def sizing(self) -> Sizing:
        usual = super().sizing
        if not self.settings.as_released:
            return usual
        longest = usual.short_side and LONGEST_ENLARGED * usual.short_side
        return replace(usual, longest=longest, fill=PADDING_COLOUR)

    def targets(self, labels: Labels, task: Task, things: frozenset[str]) -> Labels:
        shown = (labels.without_crowds() if task == "panoptic" else labels).joined(things)
        if not self.settings.as_released:
            return shown
        lost = _cropped_out(labels, shown, things) if task == "panoptic" else []
        return Labels(shown.ids.clip(min=UNLABELLED), (*shown.segments, *lost), shown.labelled)

    def class_parameters(self) -> list[nn.Parameter]:
        shared = (parameter for rows in self._class_rows() for parameter in rows.parameters())
        return [*shared, *self.decoder.class_parameters()]

    def grow(self, count: int) -> None:
        spare = min(count, self.decoder.spare_rows)
        self.decoder.spare_rows -= spare
        for rows in self._class_rows():
            rows.grow(count - spare)
        self.decoder.grow(count)

    def distilled_parts(self) -> list[nn.Module]:
        return [self.backbone, self.pixel_decoder.get_submodule("mask_projection")]

    @property
    def threshold(self) -> float:
        given = self.settings.threshold
        return THRESHOLDS[self.settings.form] if given is None else given

    def class_scores(
        self, image: Tensor, core: Sequence[Tensor], rows: Sequence[int]
    ) -> ClassScores:
        """A class's score is the sum of its probability times the mask, over all queries."""
        output = self(image[None])
        probabilities, masks = class_probabilities(output, 0), mask_logits(output, 0).sigmoid()
        with torch.autocast(image.device.type, enabled=False):
            scores = torch.einsum("qc,qhw->chw", probabilities, masks)
        # No query stands for background: it is where no class scores enough.
        scores[0] = self.settings.background_score
        return ClassScores(scores[list(rows)])

    def segments(self, image: Tensor, padding: Tensor) -> Segments:
        size, rule = (padding.shape[0], padding.shape[1]), self.settings.overlaps
        output = self(image[None])
        return find_segments(output, 0, size, self.threshold, overlaps=rule, ignored=padding)

    def _class_rows(self) -> list[ClassRows]:
        return [module for module in self.modules() if isinstance(module, ClassRows)]


def _cropped_out(labels: Labels, shown: Labels, things: frozenset[str]) -> list[Segment]:
    """The objects, and the classes of stuff, of which a crop has left no pixel."""
    areas = labels.segment_areas()
    empty = [s for s, area in zip(labels.segments, areas, strict=True) if not (area or s.crowd)]
    stuff = dict.fromkeys(s for s in empty if s.name not in things and s not in shown.segments)
    return [*(segment for segment in empty if segment.name in things), *stuff]


@torch.no_grad()
def _initialise_as_released(network: Mask2Former) -> None:
    """The released code draws query, key and value as one matrix, and zeroes more biases."""
    parts = network.pixel_decoder.modules()
    layers: list[nn.Conv2d | nn.Linear] = [part for part in parts if isinstance(part, nn.Conv2d)]
    for module in network.modules():
        if isinstance(module, Attention):
            layers += [module.query, module.key, module.value, module.output]
            for layer in (module.query, module.key, module.value):
                layer.weight.mul_(0.5**0.5)
        elif isinstance(module, DeformableLayer):
            layers += [module.values, module.output]
    for bias in (layer.bias for layer in layers if layer.bias is not None):
        bias.zero_()


def make_decoder(
    settings: Mask2FormerSettings, class_count: int, level_count: int, source_width: int = 0
) -> Decoder:
    if not settings.selects:
        kind = PromptedDecoder if settings.form == "prompted" else LearnedDecoder
        return kind(settings, class_count, level_count)
    is_extended = settings.class_from == "cell" or settings.peaks or settings.box_prior
    selecting = ExtendedDecoder if is_extended else SimcisDecoder
    return selecting(settings, class_count, level_count, settings.width + source_width)
