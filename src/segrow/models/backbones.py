"""ImageNet backbones from timm."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from segrow.errors import SegrowError, first_line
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
        options |= {"features_only": True, "out_indices": stages}
        stack = create_timm_model(
            settings.backbone, settings.weights, pretrained=pretrained, **options
        )
        self.stages: nn.Module = stack
        self.channels: list[int] = stack.feature_info.channels()
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(stack.pretrained_cfg[key]).view(3, 1, 1)
            self.register_buffer(name, values * 255)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = images.to(self.mean.dtype, memory_format=torch.channels_last, copy=True)
        features: list[Tensor] = self.stages(pixels.sub_(self.mean).div_(self.deviation))
        return features


def create_timm_model(name: str, weights: str | None, *, pretrained: bool, **options: Any) -> Any:
    """Pretrained weights come from the file `weights`, or else from the hub."""
    # timm reads "hf-hub:" and "local-dir:" names as places, which a model folder must not name.
    if ":" in name or not timm.is_model(name):
        raise SegrowError(f"timm has no model named '{name}'.")
    if pretrained and weights:
        options["pretrained_cfg_overlay"] = {"file": str(existing(weights))}
    try:
        return timm.create_model(name, pretrained, **options)
    except TypeError:  # A ResNet takes none of a ViT's options, and the other way round.
        raise SegrowError(f"{name} is not the kind of backbone that this model needs.") from None
    except Exception as error:  # The hub's client, timm and torch each raise their own types.
        raise SegrowError(
            f"Cannot load the backbone {weights or name}: {first_line(error)}\n"
            "Without the model hub, name a local file with --set network.weights=FILE."
        ) from None
