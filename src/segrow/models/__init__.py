"""The networks, by name. They know nothing of teachers, steps or files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from segrow.data.sample import TASKS, Task
from segrow.models.deeplab import DeepLabSettings, DeepLabV3
from segrow.models.dino.network import Dino, DinoSettings
from segrow.models.mask2former.light import LightMask2Former
from segrow.models.mask2former.network import Mask2Former
from segrow.models.mask2former.settings import FrozenMask2FormerSettings, Mask2FormerSettings
from segrow.models.network import Network, NetworkSettings
from segrow.utils.errors import unknown


@dataclass(frozen=True)
class Architecture:
    network: type[Network]
    settings: type[NetworkSettings]
    defaults: Mapping[str, Any]
    """Settings of every step, and under `first` and `later` those of some."""
    tasks: tuple[Task, ...] = ("semantic",)
    by_family: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Settings for the network's other forms, where the best differ from `defaults`."""

    def build(self, settings: NetworkSettings, class_count: int, *, pretrained: bool) -> Network:
        make: Any = self.network
        built = make(settings, class_count, pretrained=pretrained)
        network: Network = built.to(memory_format=torch.channels_last)
        return network


def _dino(backbone: str) -> Architecture:
    defaults = {
        "network": {"backbone": backbone},
        "weight_decay": 0.3,
        "oversampling": 0.4,
        "dropout": 0.3,
        "first": {
            "learning_rate": 5e-3,
            "batch_size": 8,
            "epochs": 24,
            "fewest_iterations": 1200,
        },
        "later": {
            "learning_rate": 2e-3,
            "batch_size": 4,
            "epochs": 16,
            "fewest_iterations": 200,
            "trial_share": 0.2,
        },
    }
    return Architecture(Dino, DinoSettings, defaults, TASKS)


def _deeplab(backbone: str) -> Architecture:
    defaults = {
        "network": {"backbone": backbone},
        "batch_size": 4,
        "balance": 0.3,
        "backbone_rate": 0.1,
        "first": {"learning_rate": 2e-3, "classifier_rate": 10, "epochs": 30},
        "later": {
            "learning_rate": 2e-4,
            "classifier_rate": 100,
            "epochs": 12,
            "freeze_batch_norm": True,
        },
    }
    separate = {"later": {"learning_rate": 1e-2, "classifier_rate": 2}}
    return Architecture(DeepLabV3, DeepLabSettings, defaults, by_family={"separate-head": separate})


def _mask2former(backbone: str) -> Architecture:
    defaults = {
        "network": {"backbone": backbone},
        "batch_size": 8,
        "crop": 512,
        "backbone_rate": 0.1,
        "weight_decay": 0.05,
        "decay_vectors": False,
        "clip_norm": 0.01,
        "freeze_batch_norm": True,
        "first": {"learning_rate": 1e-4, "epochs": 60},
        "later": {"learning_rate": 5e-5, "epochs": 30, "recompute": True},
    }
    return Architecture(Mask2Former, Mask2FormerSettings, defaults, TASKS)


def _light_mask2former(backbone: str) -> Architecture:
    network = {
        "backbone": backbone,
        "queries": 40,
        "width": 128,
        "mask_width": 32,
        "heads": 4,
        "encoder_layers": 2,
        "encoder_feedforward": 256,
        "decoder_layers": 3,
        "decoder_feedforward": 512,
        "points": 1024,
        "class_from": "cell",
        "box_prior": True,
        "threshold": 0.25,
        "peaks": True,
        "overlaps": "order",
    }
    defaults = {
        "network": network,
        "weight_decay": 0.05,
        "decay_vectors": False,
        "clip_norm": 1,
        # At the published class weight, a short schedule leaves duplicates sharing one score.
        "class_weight": 24,
        "first": {"learning_rate": 1e-3, "classifier_rate": 10, "batch_size": 8, "epochs": 20},
        "later": {"learning_rate": 1e-4, "classifier_rate": 10, "batch_size": 4, "epochs": 8},
    }
    unselected = {"class_weight": 2, "network.threshold": 0.3}
    by_family = {f"{form}-query": unselected for form in ("learned", "exclusive", "prompted")}
    return Architecture(LightMask2Former, FrozenMask2FormerSettings, defaults, TASKS, by_family)


# torchvision's weights, which the papers use, also adapt far sooner than timm's newer ones.
RESNETS = {f"r{depth}": f"resnet{depth}.tv_in1k" for depth in (18, 50, 101)}
DINOS = {size[0]: f"vit_{size}_patch14_dinov2.lvd142m" for size in ("small", "base", "large")}
ARCHITECTURES = {
    **{f"dino-{size}": _dino(backbone) for size, backbone in DINOS.items()},
    **{f"deeplabv3-{size}": _deeplab(backbone) for size, backbone in RESNETS.items()},
    **{f"mask2former-{size}": _mask2former(backbone) for size, backbone in RESNETS.items()},
    "mask2former-dino-s": _light_mask2former(DINOS["s"]),
}
DEFAULT_ARCHITECTURE = "dino-s"


def find_architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise unknown("model", name, ARCHITECTURES)
    return ARCHITECTURES[name]
