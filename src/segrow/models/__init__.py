"""The networks, by name. They know nothing of teachers, steps or files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from segrow.errors import unknown
from segrow.models.deeplab import DeepLabSettings, DeepLabV3
from segrow.models.network import Network, NetworkSettings


@dataclass(frozen=True)
class Architecture:
    network: type[Network]
    settings: type[NetworkSettings]
    defaults: Mapping[str, Any]
    method: str
    """The best method measured for it."""

    def build(self, settings: NetworkSettings, class_count: int, *, pretrained: bool) -> Network:
        make: Any = self.network
        network: Network = make(settings, class_count, pretrained=pretrained)
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


ARCHITECTURES = {
    f"deeplabv3-r{depth}": Architecture(
        DeepLabV3, DeepLabSettings, {"backbone": f"resnet{depth}.tv_in1k"}, "saf+mib"
    )
    for depth in (18, 50, 101)
}
DEFAULT_ARCHITECTURE = "deeplabv3-r18"


def find_architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise unknown("model", name, ARCHITECTURES)
    return ARCHITECTURES[name]
