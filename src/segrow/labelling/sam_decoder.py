"""SAM 2's mask decoder on transformers' weights, arranged for a few tokens and many pixels.

Attention projects the tokens and not the pixels, and maps stay channels-last.
That halves the time of a click on a CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def decode_masks(
    decoder: Any, maps: Sequence[Tensor], places: Tensor, prompts: Tensor
) -> tuple[Tensor, Tensor]:
    """Logits (masks, H, W) and expected IoUs, from `maps` (h, w, C) that go from fine to coarse.

    `places` (pixels, C) encodes the coarsest map's positions, and `prompts` is (tokens, C).
    """
    outputs = (decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens)
    tokens = first = torch.cat([*(one.weight for one in outputs), prompts])
    pixels, transformer = maps[-1].flatten(0, 1), decoder.transformer
    for layer in transformer.layers:
        placed = tokens if layer.skip_first_layer_pe else tokens + first
        mixed = layer.self_attn(*(one[None, None] for one in (placed, placed, tokens)))[0][0, 0]
        tokens = layer.layer_norm1(mixed if layer.skip_first_layer_pe else tokens + mixed)
        keys = pixels + places
        read = _read(layer.cross_attn_token_to_image, tokens + first, keys, pixels)
        tokens = layer.layer_norm2(tokens + read)
        tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
        written = _write(layer.cross_attn_image_to_token, keys, tokens + first, tokens)
        pixels = layer.layer_norm4(written.add_(pixels))
    read = _read(transformer.final_attn_token_to_image, tokens + first, pixels + places, pixels)
    tokens = transformer.layer_norm_final_attn(tokens + read)

    norm = decoder.upscale_layer_norm
    fine = _doubled(decoder.upscale_conv1, pixels.view_as(maps[2]), maps[1])
    fine = functional.layer_norm(fine, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
    fine = functional.gelu(_doubled(decoder.upscale_conv2, functional.gelu(fine), maps[0]))
    heads = zip(decoder.output_hypernetworks_mlps, tokens[2:], strict=False)
    filters = torch.stack([head(token) for head, token in heads])
    logits = (filters @ fine.flatten(0, 1).T).unflatten(1, fine.shape[:2])
    return logits, decoder.iou_prediction_head(tokens[1])


def _read(attention: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Tokens attend to pixels. The keys' bias is the same for all pixels, so it drops out."""
    asked = _heads(attention, attention.q_proj(queries).T).mT * attention.scaling
    probes = (asked @ _heads(attention, attention.k_proj.weight)).flatten(0, 1)
    pooled = _heads(attention, (probes @ keys.T).softmax(dim=1) @ values)
    found = (pooled @ _heads(attention, attention.v_proj.weight).mT).transpose(0, 1).flatten(1)
    result: Tensor = attention.o_proj(found + attention.v_proj.bias)
    return result


def _write(attention: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Pixels attend to tokens."""
    offered = _heads(attention, attention.k_proj(keys).T).mT * attention.scaling
    probes = (offered @ _heads(attention, attention.q_proj.weight)).flatten(0, 1)
    shifts = (offered @ _heads(attention, attention.q_proj.bias[:, None])).flatten(0, 1)
    shares = _heads(attention, torch.addmm(shifts, probes, queries.T)).softmax(dim=1).flatten(0, 1)
    given = _heads(attention, attention.v_proj(values).T).mT
    given = (given @ _heads(attention, attention.o_proj.weight.T)).flatten(0, 1)
    return torch.addmm(attention.o_proj.bias, shares.T, given)


def _heads(attention: Any, rows: Tensor) -> Tensor:
    return torch.unflatten(rows, 0, (attention.num_attention_heads, -1))


def _doubled(layer: Any, coarse: Tensor, skip: Tensor) -> Tensor:
    """A transposed 2x2 convolution of stride 2 on (h, w, C), added to `skip` (2h, 2w, C')."""
    height, width, _ = coarse.shape
    weight = layer.weight.permute(2, 3, 1, 0).flatten(0, 2)
    blocks = functional.linear(coarse, weight, layer.bias.repeat(4)).view(height, width, 2, -1)
    return (skip.view(height, 2, width, -1) + blocks.transpose(1, 2)).view_as(skip)
