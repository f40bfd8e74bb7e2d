"""Copying to a device without making it wait."""

from typing import Any

import torch
from torch import Tensor


def send(values: Any, device: torch.device) -> Tensor:
    """A tensor, array or list on `device`. Only from pinned memory does a copy join the queue."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        # A pinned copy takes the same strides, and those of an expanded tensor cannot be written.
        tensor = tensor.contiguous() if 0 in tensor.stride() else tensor
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
