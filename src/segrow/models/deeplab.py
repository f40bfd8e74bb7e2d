"""DeepLabV3 (Chen et al., 2017), optionally with the decoder of V3+ (Chen et al., 2018)."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.backbones import Backbone
from segrow.models.network import Network, NetworkSettings, PixelOutput
from segrow.models.pixel_head import GrowingClassifier, best_rows, resize


class DeepLabSettings(NetworkSettings):
    """The defaults are sized for a CPU. The papers' recipes ask for the published network."""

    decoder: bool = True
    """Refine the output at stride 4, as DeepLabV3+ does."""
    output_stride: Literal[8, 16, 32] = 16
    width: int = Field(128, ge=8, le=2048)


def conv_block(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class AtrousPyramid(nn.Module):
    """Context at three dilations and from the whole image: (B, inputs, h, w) -> (B, width, h, w)."""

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
        context: Tensor = self.project(_concatenate(maps))
        return context


class Decoder(nn.Module):
    """Joins the context with stride-4 features, which carry the edges."""

    def __init__(self, fine_channels: int, width: int, outputs: int) -> None:
        super().__init__()
        self.skip = conv_block(fine_channels, outputs // 2)
        self.narrow = conv_block(width, outputs)
        self.fuse = nn.Sequential(
            conv_block(outputs + outputs // 2, outputs, 3), conv_block(outputs, outputs, 3)
        )

    def forward(self, context: Tensor, fine: Tensor) -> Tensor:
        coarse = resize(self.narrow(context), fine.shape[-2:])
        fused: Tensor = self.fuse(_concatenate([coarse, self.skip(fine)]))
        return fused


class DeepLabV3(Network):
    family = "per-pixel"

    def __init__(self, settings: DeepLabSettings, class_count: int, *, pretrained: bool) -> None:
        super().__init__(settings)
        self.stride, width = settings.output_stride, settings.width
        self.backbone = Backbone(settings, (1, 4), pretrained=pretrained, output_stride=self.stride)
        fine_channels, deep_channels = self.backbone.channels
        rates = [rate * 16 // self.stride for rate in (6, 12, 18)]
        self.pyramid = AtrousPyramid(deep_channels, width, rates)
        self.decoder = Decoder(fine_channels, width, width // 2) if settings.decoder else None
        self.refine = nn.Identity() if settings.decoder else conv_block(width, width, 3)
        self.classifier = GrowingClassifier(width // 2 if settings.decoder else width, class_count)

    def forward(self, images: Tensor) -> PixelOutput:
        fine, deep = self.backbone(images)
        context = self.pyramid(deep)
        features = self.decoder(context, fine) if self.decoder else self.refine(context)
        return PixelOutput(self.classifier(features))

    def grow(self, count: int) -> None:
        self.classifier.grow(count)

    def label(self, image: Tensor, size: tuple[int, int], rows: Sequence[int]) -> Tensor:
        # Padding to whole cells keeps every map aligned as it was on the training crops.
        height, width = image.shape[-2:]
        below, right = -height % self.stride, -width % self.stride
        logits = self(functional.pad(image[None], (0, right, 0, below), "replicate")).logits
        padded = (round(size[0] * (1 + below / height)), round(size[1] * (1 + right / width)))
        return best_rows(logits[0, list(rows)], padded)[: size[0], : size[1]]


def _concatenate(maps: Sequence[Tensor]) -> Tensor:
    """Join along channels, keeping the channels-last layout that the convolutions want."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in maps], dim=-1).permute(0, 3, 1, 2)
