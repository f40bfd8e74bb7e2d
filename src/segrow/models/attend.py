"""Dot-product attention, in the form that is quickest for the device and the precision."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def attend(queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None) -> Tensor:
    """Attention over (B, heads, n, C). `allowed` (B, 1, queries, keys) leaves no query empty."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(queries, keys, values, allowed)
    # On a CPU, PyTorch's fused kernel takes twice as long in bf16.
    scores = (queries * queries.shape[-1] ** -0.5) @ _centred(keys).mT
    if allowed is not None:
        scores += (allowed.to(scores.dtype) - 1) * 1e4
    attended: Tensor = scores.softmax(dim=-1) @ values
    return attended


def unfuse(attention: nn.Module) -> None:
    """Make a timm ViT's attention compute as `attend` does on a CPU in bf16."""
    vars(attention)["fused_attn"] = False
    attention.get_submodule("k_norm").register_forward_hook(lambda _, __, keys: _centred(keys))


def _centred(keys: Tensor) -> Tensor:
    """Softmax ignores a shift of all keys, and smaller scores lose less to rounding."""
    return keys - keys.detach().mean(dim=2, keepdim=True)
