"""The optimiser and its schedule."""

from typing import Any

import torch
from torch import nn

from segrow.models.network import Network
from segrow.training.config import TrainingSettings

POLY_POWER = 0.9
MOMENTUM = 0.9
NORMS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)


def rate_factor(settings: TrainingSettings, iteration: int) -> float:
    """A linear warm-up, times tenfold drops or else the poly schedule."""
    assert settings.iterations
    rise = min(1, (iteration + 1) / max(1, settings.warmup * settings.iterations))
    done = iteration / settings.iterations
    if settings.drops:
        return rise * 0.1 ** sum(done >= drop for drop in settings.drops)
    return float(rise * (1 - done) ** POLY_POWER)


def make_optimizer(network: Network, settings: TrainingSettings) -> torch.optim.Optimizer:
    multiples = dict.fromkeys(network.backbone.parameters(), settings.backbone_rate)
    multiples |= dict.fromkeys(network.class_parameters(), settings.classifier_rate)
    alike: dict[tuple[float, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = _decays(network, name, settings)
        if parameter.requires_grad:
            alike.setdefault((multiples.get(parameter, 1), decays), []).append(parameter)
    groups: list[dict[str, Any]] = [
        {
            "params": parameters,
            "lr": settings.learning_rate * multiple,
            "weight_decay": settings.weight_decay * decays,
        }
        for (multiple, decays), parameters in alike.items()
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, fused=True)
    nesterov = settings.optimizer == "nesterov"
    return torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=nesterov, fused=True)


def _decays(network: Network, name: str, settings: TrainingSettings) -> bool:
    """Whether weight decay applies to the parameter of that name."""
    if settings.decay_vectors == "biases":
        is_norm = isinstance(network.get_submodule(name.rpartition(".")[0]), NORMS)
        return not (is_norm or (name.startswith("decoder.") and name.endswith("embedding")))
    is_vector = network.get_parameter(name).dim() < 2 or name.endswith("embedding")
    return settings.decay_vectors or not is_vector
