"""ImageNet backbones from timm."""

from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from huggingface_hub import constants, try_to_load_from_cache
from torch import Tensor, nn

from segrow.models.network import NetworkSettings
from segrow.utils.errors import SegrowError, first_line
from segrow.utils.files import existing

HUB_FILES = ("model.safetensors", "pytorch_model.bin")
# A timeout that is set to mean "never" overflows when a connection opens, past 2^31 milliseconds.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2**21)


class WeightSource(NamedTuple):
    """Where a backbone's weights come from: a local `file`, or else the hub at a `revision`."""

    name: str
    pretrained: bool
    file: str | None
    revision: str | None

    @classmethod
    def of(cls, settings: NetworkSettings) -> "WeightSource":
        return cls(settings.backbone, settings.pretrained, settings.weights, settings.revision)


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
        source = WeightSource.of(settings)._replace(pretrained=pretrained)
        stack = create_timm_model(source, **options)
        if stack.pretrained_cfg.get("fixed_input_size"):
            raise SegrowError(
                f"{source.name} is not the kind of backbone that this model needs: "
                "one with stages that take images of any size, such as a ResNet."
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


def create_timm_model(source: WeightSource, **options: Any) -> Any:
    name, pretrained, weights, revision = source
    # timm reads "hf-hub:" and "local-dir:" names as places, which a model folder must not name.
    if ":" in name or not timm.is_model(name):
        raise SegrowError(f"timm has no model named '{name}'.")
    file = existing(weights) if pretrained and weights else None
    try:
        if file:
            options["pretrained_cfg_overlay"] = _weights_in(file)
        elif pretrained and revision and (repository := _repository(name)):
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{revision}"}
        model: Any = timm.create_model(name, pretrained, **options)
    except (TypeError, IndexError):  # It lacks an option or a stage that is asked for.
        raise SegrowError(f"{name} is not the kind of backbone that this model needs.") from None
    except Exception as error:  # The hub's client, timm and torch each raise their own types.
        raise SegrowError(
            f"Cannot load the backbone {weights or name}: {first_line(error)}\n"
            "Without the model hub, name a local file with --set network.weights=FILE."
        ) from None
    model.pretrained_cfg.pop("state_dict", None)
    return model


def _weights_in(file: Path) -> dict[str, Any]:
    """The timm configuration that loads `file`. Older releases would run a pickle's code."""
    if file.suffix in (".safetensors", ".npz"):
        return {"file": str(file), "custom_load": file.suffix == ".npz"}
    if not (tensors := timm.models.load_state_dict(str(file), weights_only=True)):
        raise ValueError("it holds no weights")
    return {"state_dict": tensors}


def used_revision(settings: NetworkSettings) -> str | None:
    """The hub's commit that a backbone, just built from `settings`, took its weights from."""
    repository = _repository(settings.backbone)
    if settings.weights or not settings.pretrained or not repository:
        return None
    files = (try_to_load_from_cache(repository, f, revision=settings.revision) for f in HUB_FILES)
    return next((Path(f).parent.name for f in files if isinstance(f, str)), settings.revision)


def cached_revisions(name: str) -> list[str]:
    """The commits of a backbone whose weights were downloaded to this machine."""
    repository = _repository(name).replace("/", "--")
    snapshots = Path(constants.HF_HUB_CACHE) / f"models--{repository}" / "snapshots"
    return sorted({file.parent.name for f in HUB_FILES for file in snapshots.glob(f"*/{f}")})


def _repository(name: str) -> str:
    """A timm model's name on the hub, if it has one."""
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # An unknown tag, which building the model reports.
        return ""
    return (found and found.hf_hub_id) or ""
