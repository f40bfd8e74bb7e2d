"""ImageNet backbones from timm."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from segrow.errors import SegrowError
from segrow.files import existing
from segrow.models.network import NetworkSettings


class Backbone(nn.Module):
    """Maps uint8 RGB images to one feature map a stage, finest first."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        settings: NetworkSettings,
        stages: tuple[int, ...],
        *,
        pretrained: bool,
        **options: Any,
    ) -> None:
        super().__init__()
        # timm reads "hf-hub:" and "local-dir:" names as places, which a model folder must not name.
        if ":" in settings.backbone or not timm.is_model(settings.backbone):
            raise SegrowError(f"timm has no model named '{settings.backbone}'.")
        if pretrained and settings.weights:
            options["pretrained_cfg_overlay"] = {"file": str(existing(settings.weights))}
        try:
            self.stages: Any = timm.create_model(
                settings.backbone, pretrained, features_only=True, out_indices=stages, **options
            )
        except Exception as error:  # The hub's client, timm and torch each raise their own types.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise SegrowError(
                f"Cannot load the backbone {settings.weights or settings.backbone}: {cause}\n"
                "Without the model hub, name a local file with --set network.weights=FILE."
            ) from None
        self.channels: list[int] = self.stages.feature_info.channels()
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(self.stages.pretrained_cfg[key]).view(3, 1, 1)
            self.register_buffer(name, values * 255)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = images.to(self.mean.dtype, memory_format=torch.channels_last, copy=True)
        features: list[Tensor] = self.stages(pixels.sub_(self.mean).div_(self.deviation))
        return features
