"""Choosing the arithmetic that a device is fastest at."""

from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp32"]


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Without instructions for it, bf16 on a CPU is many times slower than fp32.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(precision, device))
