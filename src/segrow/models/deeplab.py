"""DeepLabV3 (Chen et al., 2017), optionally with the decoder of V3+ (Chen et al., 2018)."""

import copy
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from segrow.models.backbones import Backbone
from segrow.models.network import ClassScores, Network, NetworkSettings, PixelOutput
from segrow.models.pixel_head import GrowingClassifier, join_channels, resize


class DeepLabSettings(NetworkSettings):
    """The defaults are sized for a CPU. The papers' recipes ask for the published network."""

    decoder: bool = True
    """Refine the output at stride 4, as DeepLabV3+ does."""
    output_stride: Literal[8, 16, 32] = 32
    width: int = Field(128, ge=8, le=2048)
    heads: Literal["shared", "separate"] = "shared"
    """SSUL's are separate: one for "unknown" and one for each step, with sigmoid outputs."""

    @property
    def family(self) -> str:
        return "separate-head" if self.heads == "separate" else super().family


def conv_block(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class AtrousPyramid(nn.Module):
    """Context from three dilations and the whole image: (B, inputs, h, w) -> (B, width, h, w)."""

    def __init__(self, inputs: int, width: int, rates: Sequence[int]) -> None:
        super().__init__()
        dilated = [conv_block(inputs, width, 3, rate) for rate in rates]
        self.branches = nn.ModuleList([conv_block(inputs, width), *dilated])
        # No batch norm on the pooled branch: a batch of one image would give it one value.
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(inputs, width, 1), nn.ReLU())
        self.project = conv_block(width * (len(self.branches) + 1), width)

    def forward(self, features: Tensor) -> Tensor:
        maps = [branch(features) for branch in self.branches]
        maps.append(self.pooled(features).expand_as(maps[0]))
        context: Tensor = self.project(join_channels(maps))
        return context


class Decoder(nn.Module):
    """Upsamples the context and joins it with finer features, which carry the edges."""

    def __init__(self, context_channels: int, fine_channels: int, width: int) -> None:
        super().__init__()
        self.skip = conv_block(fine_channels, width // 2)
        self.fuse = conv_block(context_channels + width // 2, width, 3)

    def forward(self, context: Tensor, fine: Tensor) -> Tensor:
        fused: Tensor = self.fuse(
            join_channels([resize(context, fine.shape[-2:]), self.skip(fine)])
        )
        return fused


class SeparateHeads(nn.ModuleList):
    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__(
            nn.Sequential(conv_block(channels, channels, 3), GrowingClassifier(channels, rows - 1))
            for rows in (1, class_count)
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([head(features) for head in self], dim=1)

    def grow(self, count: int) -> None:
        """New classes start as copies of "unknown"."""
        if count:
            self.append(copy.deepcopy(self[0]))
            last = self[-1].get_submodule("1")
            last.weight, last.bias = (
                nn.Parameter(torch.cat([p] * count)) for p in last.parameters()
            )


class DeepLabV3(Network):
    classifier: GrowingClassifier | SeparateHeads

    def __init__(self, settings: DeepLabSettings, class_count: int, *, pretrained: bool) -> None:
        super().__init__(settings)
        self.stride, width = settings.output_stride, settings.width
        # Stage k has stride 2 ** (k + 1). The decoder visits each one finer than the context.
        skips = [k for k in (1, 2, 3) if settings.decoder and 2 ** (k + 1) < self.stride]
        self.backbone = Backbone(
            settings, (*skips, 4), pretrained=pretrained, output_stride=self.stride
        )
        *fine_channels, deep_channels = self.backbone.channels
        rates = [rate * 16 // self.stride for rate in (6, 12, 18)]
        self.pyramid = AtrousPyramid(deep_channels, width, rates)
        widths = [width, *(width // 2 if stage == 1 else width for stage in reversed(skips))]
        self.decoders = nn.ModuleList(map(Decoder, widths, reversed(fine_channels), widths[1:]))
        separate = settings.heads == "separate"
        self.refine = nn.Identity() if skips or separate else conv_block(width, width, 3)
        self.classifier = (SeparateHeads if separate else GrowingClassifier)(
            widths[-1], class_count
        )

    def forward(self, images: Tensor) -> PixelOutput:
        *fine_maps, deep = self.backbone(images)
        features = self.pyramid(deep)
        for decoder, fine in zip(self.decoders, reversed(fine_maps), strict=True):
            features = decoder(features, fine)
        return PixelOutput(self.classifier(self.refine(features)))

    def class_parameters(self) -> list[nn.Parameter]:
        last = (one for one in self.classifier.modules() if isinstance(one, GrowingClassifier))
        return [parameter for layer in last for parameter in layer.parameters()]

    def distilled_parts(self) -> list[nn.Module]:
        children = self.backbone.get_submodule("stages").named_children()
        stages = (stage for name, stage in children if name.startswith("layer"))
        ends = ([one for one in stage.modules() if isinstance(one, nn.ReLU)] for stage in stages)
        return [*(activations[-1] for activations in ends), self.pyramid]

    def grow(self, count: int) -> None:
        self.classifier.grow(count)

    def class_scores(
        self, image: Tensor, core: Sequence[Tensor], rows: Sequence[int]
    ) -> ClassScores:
        return ClassScores(self(image[None]).logits[0, list(rows)])
