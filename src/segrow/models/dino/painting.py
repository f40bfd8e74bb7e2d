"""From each patch's cells and filters to the logits of a tile's pixels."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from segrow.models.dino.grafts import CELLS, LANES, PatchLogits
from segrow.models.pixel_head import resize

BLOCKS_A_STRIP = 256
"""A CPU paints about this many at a time, which stay in its cache."""


class Canvas:
    """A tile's pixels and half a patch more on every side, cut at the patches' centres.

    Each of those blocks lies between four patches. Its pixels blend their filters, and the cells
    are blurred, so that masks do not show where a patch ends. With no `smoothing`, neither happens.
    """

    def __init__(
        self,
        photo: Tensor,
        embed: Callable[[Tensor], Tensor],
        patch: int,
        reach: int,
        smoothing: float,
    ) -> None:
        """Embed the pixels by `embed`, from (3, h + 2 * reach, w + 2 * reach) to (detail, h, w)."""
        self._patch, self._smoothing, self._half = patch, smoothing, patch // 2
        self._grid = [(side - 2 * reach) // patch for side in photo.shape[1:]]
        self._embed, self._reach = embed, reach
        self._photo = functional.pad(photo, (self._half, patch - self._half) * 2)
        later = (torch.arange(patch, device=photo.device) - self._half + 0.5) / patch + 0.5
        later = later if smoothing else (later > 0.5).float()
        sides = torch.stack([1 - later, later], dim=1)
        self._corners = torch.kron(sides, sides).T[:, None].contiguous()

    def paint(self, outputs: Sequence[PatchLogits], finish: Callable[..., Tensor]) -> Tensor:
        """The tile's logits (rows, h, w), which `finish` makes from the outputs', by strips."""
        lanes, strips = [[*self._lanes(output)] for output in outputs], []
        for blocks, rows, seen in self._strips():
            pixels = self._pixels(self._photo[:, seen])
            painted = (
                [self._painted(pixels, coarse[:, rows], filters[blocks]) for coarse, filters in own]
                for own in lanes
            )
            strips.append(finish(*(_joined(own, 0) for own in painted)))
        core = slice(self._half, self._half - self._patch)
        return _joined(strips, 1)[:, core, core]

    def _strips(self) -> Iterator[tuple[slice, slice, slice]]:
        """Each strip's rows of blocks, of pixels, and of the photo that those pixels see."""
        if torch.compiler.is_exporting() or not self._photo.is_cpu:
            yield slice(None), slice(None), slice(None)
            return
        (down, across), patch = self._grid, self._patch
        step = max(1, BLOCKS_A_STRIP // (across + 1))
        for first in range(0, down + 1, step):
            top, bottom = first * patch, (first + step) * patch
            seen = slice(top, bottom + 2 * self._reach)
            yield slice(first, first + step), slice(top, bottom), seen

    def _pixels(self, photo: Tensor) -> Tensor:
        """(down, across, 4 * detail, patch^2): each embedding, times its share in each corner."""
        maps, patch = self._embed(photo), self._patch
        blocks = maps.view(len(maps), -1, patch, self._grid[1] + 1, patch).permute(1, 3, 0, 2, 4)
        return (blocks.flatten(3)[:, :, None] * self._corners.to(maps.dtype)).flatten(2, 3)

    def _lanes(self, patch_logits: PatchLogits) -> Iterator[tuple[Tensor, Tensor]]:
        """For some rows at a time: their cells' logits (rows, H, W), and their padded filters."""
        height, width = ((side + 1) * self._patch for side in self._grid)
        count = patch_logits.cells.shape[1]
        lanes = count if torch.compiler.is_exporting() else LANES
        cells, filters = (functional.pad(part, (0, 0, 0, -count % lanes)) for part in patch_logits)
        for first in range(0, count, lanes):
            own = slice(first, first + lanes)
            coarse = self._cell_map(cells[:, own])[:, : count - first].contiguous()
            yield resize(coarse, (height, width))[0], self._corner_filters(filters[:, own])

    def _painted(self, pixels: Tensor, coarse: Tensor, filters: Tensor) -> Tensor:
        count, patch = coarse.shape[0], self._patch
        fine = (filters @ pixels)[:, :, :count].unflatten(3, (patch, patch)).permute(2, 0, 3, 1, 4)
        blocks = coarse.view(count, -1, patch, self._grid[1] + 1, patch)
        # In ONNX, changing a view in place becomes a scatter, which takes longer than the ViT.
        total = blocks + fine if torch.compiler.is_exporting() else blocks.add_(fine)
        return total.reshape(coarse.shape)

    def _cell_map(self, cells: Tensor) -> Tensor:
        """(1, rows, h, w) for the canvas."""
        (down, across), count, radius = self._grid, cells.shape[1], math.ceil(2 * self._smoothing)
        cells = cells.reshape(down, across, count, CELLS, CELLS).permute(0, 3, 1, 4, 2)
        cells = cells.reshape(1, down * CELLS, across * CELLS, count).permute(0, 3, 1, 2)
        cells = functional.pad(cells, (CELLS // 2 + radius,) * 4, "replicate")
        if not radius:
            return cells
        offsets = torch.arange(-radius, radius + 1, device=cells.device)
        bell = (-0.5 * (offsets / self._smoothing) ** 2).softmax(dim=0)
        with torch.autocast(cells.device.type, enabled=False):
            return functional.conv2d(cells, bell.outer(bell).expand(count, 1, -1, -1), groups=count)

    def _corner_filters(self, filters: Tensor) -> Tensor:
        """(down, across, rows, 4 * detail): the filters of each block's four patches."""
        grid = filters.unflatten(0, self._grid)
        grid = torch.cat([grid[:1], grid, grid[-1:]])
        grid = torch.cat([grid[:, :1], grid, grid[:, -1:]], dim=1)
        return torch.cat([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]], dim=3)


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return torch.cat(parts, axis) if len(parts) > 1 else parts[0]
