"""The whole network. The ViT says what a patch holds, and the photo says where in it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from segrow.data.images import Pixels
from segrow.models.dino.head import CELLS, Answer, PatchHead
from segrow.models.dino.tiles import Span, tiles
from segrow.models.frozen import READ_DEPTHS, FrozenBackbone
from segrow.models.network import Network, NetworkSettings, PixelOutput
from segrow.models.pixel_head import best_of, resize
from segrow.models.transfer import send

REACH = 3
"""A pixel's embedding depends on the pixels this near."""
WINDOW = 2 * REACH + 1
MOST_ENLARGEMENT = 3
SLACK = 1.1
"""It lets an image that already has its working size keep it."""
LANES = 16
ABSENT_LOGIT = -1e4


class DinoSettings(NetworkSettings):
    short_side: int | None = Field(768, ge=32)
    patches: int = Field(1200, ge=1, le=2400)
    """Smaller images are enlarged to about this many patches, but at most threefold."""
    width: int = Field(256, ge=2, le=4096)
    detail: int = Field(16, ge=1, le=64)
    """The size of a pixel's embedding."""

    @property
    def family(self) -> str:
        return "patch"


class Patches(NamedTuple):
    """What the network trains on: N patches, and the same P pixels in each."""

    features: Tensor
    """(N, channels)."""
    windows: Tensor
    """(N, P, 3 * WINDOW^2) uint8: the photo around each pixel."""
    places: Tensor
    """(P,): each pixel's position in its patch, counted along the rows."""
    gains: Tensor | None = None
    """(G, channels), with G dividing N: dropout's factors for the normalised features."""

    def to(self, device: torch.device) -> "Patches":
        return Patches(*(part if part is None else send(part, device) for part in self))  # type: ignore[arg-type]


class Tile(NamedTuple):
    spans: tuple[Span, Span]
    features: Tensor
    """(rows, columns, channels) of the core."""
    photo: Tensor
    """(3, h, w): the core, and REACH more on every side."""


class Dino(Network):
    settings: DinoSettings
    backbone: FrozenBackbone
    cell_shares: Tensor

    def __init__(self, settings: DinoSettings, class_count: int, *, pretrained: bool) -> None:
        super().__init__(settings)
        self.backbone = FrozenBackbone(settings)
        self.patch, detail = self.backbone.patch, settings.detail
        (channels,) = self.backbone.channels
        self._last_block = channels // len(READ_DEPTHS)
        self.channels = channels + self._last_block
        """Of a patch's feature: the backbone's, then its last block's mean over 3x3 patches."""
        self.head = PatchHead(self.channels, settings.width, class_count, detail)
        self.edges = nn.Conv2d(3, 2 * detail, WINDOW)
        with torch.no_grad():  # Start out more sensitive to contrast than to brightness.
            self.edges.weight -= 0.9 * self.edges.weight.mean(dim=(1, 2, 3), keepdim=True)
        self.embed = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(2 * detail, 2 * detail),
            nn.ReLU(inplace=True),
            nn.Linear(2 * detail, detail),
        )
        one_each = torch.eye(CELLS**2).view(1, -1, CELLS, CELLS)
        shares = resize(one_each, (self.patch, self.patch))[0].flatten(1)
        self.register_buffer("cell_shares", shares, persistent=False)

    def forward(self, patches: Patches) -> PixelOutput:
        """Logits (N, rows, 1, P)."""
        cells, filters = self.head(self._as_computed(patches.features), patches.gains)
        windows = self._as_computed(patches.windows) / 32 - 4
        pixels = self.embed(
            functional.linear(windows, self.edges.weight.flatten(1), self.edges.bias)
        )
        fine = filters @ pixels.transpose(1, 2)
        with torch.autocast(cells.device.type, enabled=False):
            return PixelOutput((cells @ self.cell_shares[:, patches.places] + fine)[:, :, None])

    def class_parameters(self) -> list[nn.Parameter]:
        return list(self.head.readout.parameters())

    def grow(self, count: int) -> None:
        self.head.grow(count)
        self.requires_grad_(True)

    def train_only_newest_branch(self, *, adjusts_old_rows: bool) -> None:
        self.requires_grad_(False)
        branch = self.head.branches[-1].requires_grad_(True)
        branch.get_buffer("adjusts").fill_(adjusts_old_rows)

    def working_size(self, image: Pixels) -> tuple[int, int]:
        """In whole patches."""
        rows, columns = (side / self.patch for side in super().working_size(image))
        lack = self.settings.patches / (rows * columns)
        scale = min(math.sqrt(lack), MOST_ENLARGEMENT) if lack > SLACK else 1
        rows, columns = (max(1, round(side * scale)) for side in (rows, columns))
        return rows * self.patch, columns * self.patch

    def tiles(self, image: Tensor) -> Iterator[Tile]:
        """The features of one image (3, H, W) of its working size."""
        patch, padded = self.patch, functional.pad(image, (REACH,) * 4, "replicate")
        for down, across in tiles(*(side // patch for side in image.shape[1:])):
            features = self.features(image[:, down.seen(patch), across.seen(patch)])
            features = features[down.core_of_seen(), across.core_of_seen()]
            ys, xs = (slice(s.start * patch, s.stop * patch + 2 * REACH) for s in (down, across))
            yield Tile((down, across), features, padded[:, ys, xs])

    def features(self, seen: Tensor) -> Tensor:
        """(rows, columns, channels) of whole patches (3, h, w)."""
        (maps,) = self.backbone(seen[None])
        last_block = maps[:, -self._last_block :]
        around = functional.avg_pool2d(last_block, 3, 1, 1, count_include_pad=False)
        return torch.cat([part[0].permute(1, 2, 0) for part in (maps, around)], dim=2)

    def label(self, image: Tensor, size: tuple[int, int], rows: Sequence[int]) -> Tensor:
        labels = torch.empty(size, dtype=torch.int16, device=image.device)
        scales = [out * self.patch / side for out, side in zip(size, image.shape[1:], strict=True)]
        for tile in self.tiles(image):
            part = labels[tuple(map(Span.core, tile.spans, scales))]
            part.copy_(
                best_of(
                    self.logits(tile.features, tile.photo, rows), (part.shape[0], part.shape[1])
                )
            )
        return labels

    def logits(self, features: Tensor, photo: Tensor, rows: Sequence[int]) -> Iterator[Tensor]:
        """Those of a tile, (LANES, h, w) at a time.

        The rows are padded to whole lanes, so that a row's arithmetic, and with it the last bit of
        its logits, does not depend on how many classes came after it.
        """
        patch, (down, across, _) = self.patch, features.shape
        answer: Answer = self.head(features.flatten(0, 1))
        padding = (0, 0, 0, -len(rows) % LANES)
        cells = functional.pad(answer.cells[:, rows], padding, value=ABSENT_LOGIT)
        filters = functional.pad(answer.filters[:, rows], padding)
        photo = self._as_computed(photo[None].contiguous(memory_format=torch.channels_last))
        pixels = self.embed(self.edges(photo / 32 - 4)[0].permute(1, 2, 0))
        pixels = pixels.view(down, patch, across, patch, -1).transpose(1, 2)
        pixels = pixels.reshape(down * across, patch**2, -1)
        for own_cells, own_filters in zip(
            cells.split(LANES, 1), filters.split(LANES, 1), strict=True
        ):
            coarse = own_cells.reshape(down, across, LANES, CELLS, CELLS).permute(0, 3, 1, 4, 2)
            coarse = coarse.reshape(1, down * CELLS, across * CELLS, LANES).permute(0, 3, 1, 2)
            logits = resize(coarse, (down * patch, across * patch))[0]
            fine = (pixels @ own_filters.transpose(1, 2)).view(down, across, patch, patch, LANES)
            logits.permute(1, 2, 0).view(down, patch, across, patch, LANES).add_(
                fine.transpose(1, 2)
            )
            yield logits

    @staticmethod
    def _as_computed(values: Tensor) -> Tensor:
        return (
            values.bfloat16() if torch.is_autocast_enabled(values.device.type) else values.float()
        )
