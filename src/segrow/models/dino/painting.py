"""From each patch's cells and filters to the logits of a tile's pixels."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from segrow.models.dino.grafts import CELLS, PatchLogits
from segrow.models.pixel_head import resize

LANES = 16
"""Rows are painted this many at a time, padded. So a row's arithmetic, and with it the last bit of
its logits, does not depend on how many classes came after it."""
ABSENT_LOGIT = -1e4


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
        """Embed the pixels by `embed`, from (3, h + 2 * reach, w + 2 * reach) to (h, w, detail)."""
        self._patch, self._smoothing, self._half = patch, smoothing, patch // 2
        self._grid = down, across = [(side - 2 * reach) // patch for side in photo.shape[1:]]
        pixels = embed(functional.pad(photo, (self._half, patch - self._half) * 2))
        pixels = pixels.view(down + 1, patch, across + 1, patch, -1).transpose(1, 2)
        pixels = pixels.reshape((down + 1) * (across + 1), patch**2, -1)
        later = (torch.arange(patch, device=photo.device) - self._half + 0.5) / patch + 0.5
        later = later if smoothing else (later > 0.5).float()
        sides = torch.stack([1 - later, later], dim=1)
        corners = torch.kron(sides, sides).repeat_interleave(pixels.shape[2], dim=1)
        # Broadcasting over so short a last axis would take several times as long.
        self._pixels = torch.cat([pixels] * 4, dim=2).mul_(corners.to(pixels.dtype))

    def lanes(self, patch_logits: PatchLogits) -> Iterator[Tensor]:
        """The logits (H, W, LANES) of the canvas, from those of the tile's patches."""
        patch, (down, across) = self._patch, self._grid
        padding = (0, 0, 0, -patch_logits.cells.shape[1] % LANES)
        cells = functional.pad(patch_logits.cells, padding, value=ABSENT_LOGIT).split(LANES, 1)
        filters = functional.pad(patch_logits.filters, padding).split(LANES, 1)
        for own_cells, own_filters in zip(cells, filters, strict=True):
            logits = resize(self._cell_map(own_cells), ((down + 1) * patch, (across + 1) * patch))
            logits = logits.squeeze(0).permute(1, 2, 0)
            fine = self._pixels @ self._corner_filters(own_filters)
            fine = fine.view(down + 1, across + 1, patch, patch, LANES).transpose(1, 2)
            blocks = logits.view(down + 1, patch, across + 1, patch, LANES)
            # In ONNX, changing a view in place becomes a scatter, which takes longer than the ViT.
            total = blocks + fine if torch.compiler.is_exporting() else blocks.add_(fine)
            yield total.view(logits.shape)

    def whole(self, patch_logits: PatchLogits) -> Tensor:
        """All of `lanes` in one tensor."""
        first, *others = self.lanes(patch_logits)
        return torch.cat([first, *others], dim=2) if others else first

    def core(self, logits: Tensor) -> Tensor:
        """The tile's own part of logits (H, W, rows)."""
        own = slice(self._half, self._half - self._patch)
        return logits[own, own]

    def _cell_map(self, cells: Tensor) -> Tensor:
        """(1, LANES, h, w) for the canvas."""
        (down, across), radius = self._grid, math.ceil(2 * self._smoothing)
        cells = cells.reshape(down, across, LANES, CELLS, CELLS).permute(0, 3, 1, 4, 2)
        cells = cells.reshape(1, down * CELLS, across * CELLS, LANES).permute(0, 3, 1, 2)
        cells = functional.pad(cells, (CELLS // 2 + radius,) * 4, "replicate")
        if not radius:
            return cells
        offsets = torch.arange(-radius, radius + 1, device=cells.device)
        bell = (-0.5 * (offsets / self._smoothing) ** 2).softmax(dim=0)
        with torch.autocast(cells.device.type, enabled=False):
            return functional.conv2d(cells, bell.outer(bell).expand(LANES, 1, -1, -1), groups=LANES)

    def _corner_filters(self, filters: Tensor) -> Tensor:
        """(blocks, 4 * detail, LANES): the filters of each block's four patches."""
        grid = filters.to(self._pixels.dtype).mT.reshape(*self._grid, -1)
        grid = torch.cat([grid[:1], grid, grid[-1:]])
        grid = torch.cat([grid[:, :1], grid, grid[:, -1:]], dim=1)
        corners = [grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]]
        return torch.cat(corners, dim=2).view(self._pixels.shape[0], -1, LANES)
