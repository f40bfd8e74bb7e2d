"""The whole network. The ViT says what a patch holds, and the photo says where in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from segrow.inference.sizing import Sizing, Span
from segrow.models.dino.grafts import CELLS, PatchLogits
from segrow.models.dino.head import HeadOutput, PatchHead
from segrow.models.dino.painting import Canvas
from segrow.models.frozen import READ_DEPTHS, FrozenBackbone
from segrow.models.network import ClassScores, Network, NetworkSettings, PixelOutput
from segrow.models.pixel_head import resize
from segrow.models.transfer import send
from segrow.utils.settings import Tree

REACH = 3
"""A pixel's embedding depends on the pixels this near."""
WINDOW = 2 * REACH + 1


class DinoSettings(NetworkSettings):
    trains_on = "patches"

    short_side: int | None = Field(768, ge=32)
    patches: int = Field(1200, ge=1, le=2400)
    """Smaller images are enlarged to about this many patches, but at most threefold."""
    width: int = Field(256, ge=2, le=4096)
    detail: int = Field(16, ge=1, le=64)
    """The size of a pixel's embedding."""
    smoothing: float = Field(1, ge=0, le=2)
    """The deviation, in quarters of a patch, of a blur that hides the patches' edges in masks."""

    @property
    def for_prediction(self) -> Tree:
        return {"smoothing": self.smoothing}

    @property
    def family(self) -> str:
        return "patch"


class Patches(NamedTuple):
    """What the network trains on: N patches, and the same P pixels in each."""

    features: Tensor
    """(N, channels): the patches' features."""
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
        self.stride = self.patch
        (channels,) = self.backbone.channels
        self._last_block = channels // len(READ_DEPTHS)
        self.channels = channels + self._last_block
        """The length of a patch's feature: the backbone's, then its last block's 3x3 mean."""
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

    def training_output(self, patches: Patches) -> PixelOutput:
        """Logits (N, rows, 1, P) at the pixels of some patches."""
        head_output = self.read(patches.features, patches.gains)
        pixels, shares = self.embedding(patches.windows), self.cell_shares[:, patches.places]

        def at_pixels(patch_logits: PatchLogits) -> Tensor:
            fine = patch_logits.filters @ pixels.transpose(1, 2)
            with torch.autocast(fine.device.type, enabled=False):
                return patch_logits.cells @ shares + fine

        logits = at_pixels(head_output.patch_logits)
        if self.head.grafts:
            changes = at_pixels(self.head.grafts(head_output.basis()))
            logits = self.every_row(logits.mT, changes.mT).mT
        return PixelOutput(logits[:, :, None])

    def read(self, features: Tensor, gains: Tensor | None = None) -> HeadOutput:
        head_output: HeadOutput = self.head(self._as_computed(features), gains)
        return head_output

    def embedding(self, windows: Tensor) -> Tensor:
        """The embeddings (..., detail) of the pixels with these `windows` (..., 3 * WINDOW^2)."""
        windows = self._as_computed(windows) / 32 - 4
        edges = functional.linear(windows, self.edges.weight.flatten(1), self.edges.bias)
        pixels: Tensor = self.embed(edges)
        return pixels

    def every_row(self, trained: Tensor, changes: Tensor) -> Tensor:
        """The logits (..., rows), from the trained rows' and the grafts' at the same pixels."""
        by_row = (part.movedim(-1, 0) for part in (trained, changes))
        return self._picked(range(self.head.row_count), *by_row).movedim(0, -1)

    def class_parameters(self) -> list[nn.Parameter]:
        return list(self.head.readout.parameters())

    def grow(self, count: int) -> None:
        self.head.grow(count)

    def grow_to_fit(self, counts: Sequence[int], weights: Mapping[str, Tensor]) -> None:
        rows = self.head.row_count + sum(counts)
        self.head.grow_to_fit({key.removeprefix("head."): part for key, part in weights.items()})
        if {*self.head.trained_rows, *self.head.grafted_rows} != set(range(rows)):
            raise RuntimeError("The weights are for other rows.")

    @property
    def sizing(self) -> Sizing:
        return replace(super().sizing, patches=self.settings.patches)

    def tiles(self, image: Tensor) -> Iterator[Tile]:
        """The features of one image (3, H, W) of its working size."""
        for down, across in self.sizing.grid((image.shape[1], image.shape[2])).tiles():
            cores = (span.core_of_seen() for span in (down, across))
            core = [torch.arange(one.start, one.stop, device=image.device) for one in cores]
            seen = image[:, down.seen(self.patch), across.seen(self.patch)]
            yield Tile((down, across), *self._core(seen, core))

    def features(self, seen: Tensor) -> Tensor:
        """(rows, columns, channels) of whole patches (3, h, w)."""
        (maps,) = self.backbone(seen[None])
        last_block = maps[:, -self._last_block :]
        around = functional.avg_pool2d(last_block, 3, 1, 1, count_include_pad=False)
        return torch.cat([part.squeeze(0).permute(1, 2, 0) for part in (maps, around)], dim=2)

    def class_scores(
        self, image: Tensor, core: Sequence[Tensor], rows: Sequence[int]
    ) -> ClassScores:
        features, photo = self._core(image, core)
        last_two = features[..., -3 * self._last_block : -self._last_block]
        return ClassScores(self.logits(features, photo, rows), last_two.float())

    def logits(self, features: Tensor, photo: Tensor, rows: Sequence[int]) -> Tensor:
        """The logits (rows, h, w) of a tile's pixels."""
        head_output, grafts = self.head(features.flatten(0, 1)), self.head.grafts
        canvas = Canvas(photo, self._embedding_map, self.patch, REACH, self.settings.smoothing)
        own = head_output.patch_logits
        if not grafts:
            return canvas.paint([PatchLogits(*(part[:, rows] for part in own))], lambda one: one)
        return canvas.paint([own, grafts(head_output.basis(), own)], partial(self._picked, rows))

    def _core(self, seen: Tensor, core: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The `features` and the `photo` of a `Tile`, given the rows and columns of its core."""
        features, photo = self.features(seen), seen
        for axis, cells in enumerate(core):
            steps = torch.arange(cells.shape[0] * self.patch + 2 * REACH, device=seen.device)
            pixels = (steps + cells[:1] * self.patch - REACH).clamp(0, seen.shape[1 + axis] - 1)
            features, photo = (
                features.index_select(axis, cells),
                photo.index_select(1 + axis, pixels),
            )
        return features, photo

    def _embedding_map(self, photo: Tensor) -> Tensor:
        """(detail, h, w) for a photo that has REACH more pixels on every side."""
        photo = self._as_computed(photo[None].contiguous(memory_format=torch.channels_last))
        maps: Tensor = self.edges(photo / 32 - 4)
        # As convolutions, the layers merge with their biases and ReLUs in onnxruntime.
        for layer in (one for one in self.embed if isinstance(one, nn.Linear)):
            maps = functional.conv2d(maps.relu_(), layer.weight[..., None, None], layer.bias)
        return maps.squeeze(0)

    def _picked(self, rows: Sequence[int], trained: Tensor, changes: Tensor) -> Tensor:
        """The logits (rows, ...), from the trained rows' and the grafts' at the same pixels."""
        head = self.head
        assert head.grafts
        changes = head.grafts.gated(trained, changes, has_background=0 in rows)
        places = {row: (0, column) for column, row in enumerate(head.trained_rows)}
        improved = [(places[r][1], k) for k, r in enumerate(head.grafted_rows) if r in places]
        if improved:
            columns, sources = zip(*improved, strict=True)
            trained = trained.clone()
            trained[[*columns]] += changes[[*sources]]
        places = {row: (1, column) for column, row in enumerate(head.grafted_rows)} | places
        wanted, runs = enumerate(places[row] for row in rows), []
        for _, run in groupby(wanted, lambda one: (one[1][0], one[1][1] - one[0])):
            (_, (source, first)), *others = run
            runs.append((trained, changes)[source][first : first + 1 + len(others)])
        return torch.cat(runs)

    @staticmethod
    def _as_computed(values: Tensor) -> Tensor:
        return (
            values.bfloat16() if torch.is_autocast_enabled(values.device.type) else values.float()
        )
