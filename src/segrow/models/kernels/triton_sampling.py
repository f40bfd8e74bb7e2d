"""Deformable sampling on CUDA. A program takes a block of one head's queries and channels."""

# Triton reads annotations, and takes only its own.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl
from torch import Tensor

QUERIES_A_BLOCK = 32
MOST_LANES = 32
"""The most channels for one program. Masks as channels would be far too many for registers."""


@triton.jit
def _sample(
    levels,
    values,
    places,
    weights,
    sums,
    of_values,
    of_places,
    of_weights,
    query_count,
    token_count,
    heads,
    channels,
    level_count: tl.constexpr,
    point_count: tl.constexpr,
    block: tl.constexpr,
    lanes: tl.constexpr,
    is_backward: tl.constexpr,
):
    """Fill `sums` with the samples, or backward take their gradient from it and fill the `of_`s."""
    image_head = tl.program_id(1).to(tl.int64)
    queries = tl.program_id(0) * block + tl.arange(0, block)
    lane = tl.program_id(2) * lanes + tl.arange(0, lanes)[None, :]
    real = queries < query_count
    used = real[:, None] & (lane < channels)
    slot = (image_head // heads * query_count + queries) * heads + image_head % heads
    own = sums + slot[:, None] * channels + lane
    total = tl.load(own, used, other=0.0) if is_backward else tl.zeros((block, lanes), tl.float32)
    for level in tl.static_range(level_count):
        height, width = tl.load(levels + 3 * level), tl.load(levels + 3 * level + 1)
        start = image_head * token_count + tl.load(levels + 3 * level + 2)
        for point in range(point_count):
            at = (slot * level_count + level) * point_count + point
            x, y = tl.load(places + 2 * at, real, 0.0), tl.load(places + 2 * at + 1, real, 0.0)
            weight = tl.load(weights + at, real, 0.0)
            of_weight = tl.zeros((block,), tl.float32)
            of_x, of_y = of_weight, of_weight
            for corner in tl.static_range(4):
                column, row = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
                across, down = 1 - tl.abs(x - column), 1 - tl.abs(y - row)
                inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
                cell = start + row.to(tl.int64) * width + column.to(tl.int64)
                offsets, reads = cell[:, None] * channels + lane, used & inside[:, None]
                value = tl.load(values + offsets, reads, other=0.0)
                share = (across * down * weight)[:, None]
                if is_backward:
                    tl.atomic_add(of_values + offsets, share * total, reads, sem="relaxed")
                    dot = tl.sum(total * value, axis=1)
                    of_weight += dot * across * down
                    of_x += dot * down * (2 * (corner % 2) - 1)
                    of_y += dot * across * (2 * (corner // 2) - 1)
                else:
                    total += share * value
            if is_backward:  # Each block of channels adds its part.
                tl.atomic_add(of_weights + at, of_weight, real, sem="relaxed")
                tl.atomic_add(of_places + 2 * at, of_x * weight, real, sem="relaxed")
                tl.atomic_add(of_places + 2 * at + 1, of_y * weight, real, sem="relaxed")
    if not is_backward:
        tl.store(own, total, used)


def _launch(levels: Tensor, values: Tensor, places: Tensor, weights: Tensor, *more: Tensor) -> None:
    batch, heads, tokens, channels = values.shape
    _, queries, _, level_count, point_count = weights.shape
    if not more[0].numel():  # A crop with no segments has no masks to sample.
        return
    is_backward, lanes = len(more) > 1, min(triton.next_power_of_2(channels), MOST_LANES)
    _sample[triton.cdiv(queries, QUERIES_A_BLOCK), batch * heads, triton.cdiv(channels, lanes)](
        *(levels, values, places, weights, *(more if is_backward else more * 4)),
        *(queries, tokens, heads, channels, level_count, point_count),
        *(QUERIES_A_BLOCK, lanes, is_backward),
    )


forward = backward = _launch
