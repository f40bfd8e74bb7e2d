"""Named tensors in the flat form that safetensors files hold."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor


def flatten(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The tensors of all `parts`, under keys like `part/key`."""
    return {f"{name}/{key}": t for name, part in parts.items() for key, t in part.items()}


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(tensors[key].cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def unflatten(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = {}
    for full_key, tensor in tensors.items():
        name, _, key = full_key.partition("/")
        parts.setdefault(name, {})[key] = tensor
    return parts
