"""Deformable sampling on the CPU. Each call takes one head of one image, so none share a cell."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from segrow.utils.progress import read_ahead

ONE = np.float32(1)
# Not all of fastmath: the places of a diverged network are NaN, and must fail the bounds checks.
_compiled = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})


@_compiled
def _forward(
    image: int, head: int, levels: Any, values: Any, places: Any, weights: Any, result: Any
) -> None:
    cells, total = values[image, head], np.empty(values.shape[3], np.float32)
    for query in range(weights.shape[1]):
        total[:] = 0
        for level in range(len(levels)):
            height, width, start = levels[level, 0], levels[level, 1], levels[level, 2]
            for point in range(weights.shape[4]):
                at = (image, query, head, level, point)
                x, y, strength = places[(*at, 0)], places[(*at, 1)], weights[at]
                if not (-1 <= x < width and -1 <= y < height):
                    continue
                left, top = math.floor(x), math.floor(y)
                rightward, downward = x - np.float32(left), y - np.float32(top)
                for corner in range(4):
                    row, column = top + corner // 2, left + corner % 2
                    if 0 <= row < height and 0 <= column < width:
                        across = rightward if corner % 2 else ONE - rightward
                        down = downward if corner // 2 else ONE - downward
                        weight = across * down * strength
                        cell = np.uint64(start + row * width + column)
                        for channel in range(len(total)):
                            total[channel] += weight * cells[cell, channel]
        for channel in range(len(total)):
            result[image, query, head, channel] = total[channel]


@_compiled
def _backward(
    image: int,
    head: int,
    levels: Any,
    values: Any,
    places: Any,
    weights: Any,
    gradient: Any,
    of_values: Any,
    of_places: Any,
    of_weights: Any,
) -> None:
    cells, of_cells = values[image, head], of_values[image, head]
    for query in range(weights.shape[1]):
        pull = gradient[image, query, head]
        for level in range(len(levels)):
            height, width, start = levels[level, 0], levels[level, 1], levels[level, 2]
            for point in range(weights.shape[4]):
                at = (image, query, head, level, point)
                x, y, strength = places[(*at, 0)], places[(*at, 1)], weights[at]
                if not (-1 <= x < width and -1 <= y < height):
                    continue
                left, top = math.floor(x), math.floor(y)
                rightward, downward = x - np.float32(left), y - np.float32(top)
                of_weight = of_x = of_y = np.float32(0)
                for corner in range(4):
                    row, column = top + corner // 2, left + corner % 2
                    if 0 <= row < height and 0 <= column < width:
                        across = rightward if corner % 2 else ONE - rightward
                        down = downward if corner // 2 else ONE - downward
                        weight = across * down * strength
                        cell, dot = np.uint64(start + row * width + column), np.float32(0)
                        for channel in range(len(pull)):
                            dot += pull[channel] * cells[cell, channel]
                            of_cells[cell, channel] += weight * pull[channel]
                        of_weight += dot * across * down
                        of_x += dot * (down if corner % 2 else -down)
                        of_y += dot * (across if corner // 2 else -across)
                of_weights[at] = of_weight
                of_places[(*at, 0)], of_places[(*at, 1)] = of_x * strength, of_y * strength


def _on_all_heads(kernel: Callable[..., None], levels: Tensor, *tensors: Tensor) -> None:
    arrays = [tensor.detach().numpy() for tensor in (levels, *tensors)]
    pairs = list(product(*map(range, tensors[0].shape[:2])))
    list(read_ahead(lambda pair: kernel(*pair, *arrays), pairs, torch.get_num_threads()))


forward, backward = partial(_on_all_heads, _forward), partial(_on_all_heads, _backward)
