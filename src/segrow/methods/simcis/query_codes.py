"""Stored queries, at eight bits a value."""

import zlib
from collections.abc import Mapping

import torch
from torch import Tensor

from segrow.methods.base import byte_tensor, inflate

LEVELS = 127
"""Stored values are whole multiples of a vector's largest one, divided by this."""


def pack(queries: Tensor) -> dict[str, Tensor]:
    queries = queries.cpu()
    steps = (queries.abs().amax(dim=1, keepdim=True) / LEVELS).clamp(min=1e-4).half()
    codes = (queries / steps).round().clamp(-LEVELS, LEVELS).to(torch.int8)
    return {"codes": byte_tensor(zlib.compress(codes.numpy().tobytes())), "steps": steps}


def unpack(memory: Mapping[str, Tensor]) -> Tensor:
    codes = byte_tensor(inflate(memory["codes"])).view(torch.int8)
    return codes.view(len(memory["steps"]), -1) * memory["steps"].float()
