"""The masked-attention query decoder, with learned queries or with SimCIS's selected ones."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.mask2former.attention import DecoderLayer
from segrow.models.mask2former.box_prior import box_prior, coordinates
from segrow.models.mask2former.layers import (
    ClassRows,
    cell_centres,
    grid_encoding,
    mlp,
    sine_encoding,
    size_of,
    to_tokens,
)
from segrow.models.mask2former.settings import Mask2FormerSettings
from segrow.models.pixel_head import join_channels, resize

SMALLEST_ANCHOR = 0.05
PRIOR_PROBABILITY = 0.01
OFF_PEAK_PENALTY = 100


class Scene(NamedTuple):
    """What queries attend to. The lists hold one entry a level, coarsest first."""

    values: list[Tensor]
    """(B, cells, D)."""
    keys: list[Tensor]
    coarse_masks: list[Tensor]
    """(B, M, cells): the mask features at the level's size, without gradient."""
    anchors: Tensor
    """(all cells, 4): boxes as centre and size."""
    mask_features: Tensor
    """(B, M, h, w)."""
    sizes: Sequence[tuple[int, int]] = ()


class QueryOutput(NamedTuple):
    """Predictions before the first layer and after each: L = layers + 1."""

    logits: Tensor
    """(L, B, N, 1 + classes) in fp32. Row 0 is no-object, which selected queries do not use."""
    embeddings: Tensor
    """(L, B, N, M). A mask's logits are its embedding times the mask features."""
    boxes: Tensor | None
    """(L, B, N, 4) as centre and size in [0, 1]."""
    queries: Tensor
    """(B, N, D): the decoder's input."""
    selected: Tensor | None
    """(B, N): the cell that each query was taken from."""
    scene: Scene
    penalty: Tensor | None = None
    """A term of the training loss that needs no labels."""


class QueryDecoder(nn.Module):
    def __init__(self, settings: Mask2FormerSettings, class_count: int, level_count: int) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.level_embedding = nn.Parameter(torch.randn(level_count, width))
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.classifier = ClassRows(width, 1 + class_count)
        self.mask_head = mlp(width, width, width, settings.mask_width)
        if settings.selects:
            self.candidate = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
            self.box_head = mlp(width, width, width, 4)
            self.box_position = mlp(2 * width, width, width)
            self.position_scale = mlp(width, width, width)
            for parameter in self.box_head[-1].parameters():
                nn.init.zeros_(parameter)
            if settings.class_from == "cell":
                self.objectness = mlp(width, width, 1)
            if settings.guided:
                self.prompts = ClassRows.zeros(width, class_count)
            if settings.box_prior:
                self.prior_strength = nn.Linear(width, 1)
            nn.init.constant_(self.classifier.bias, -math.log(1 / PRIOR_PROBABILITY - 1))
        else:
            self.query_embedding = nn.Parameter(torch.randn(settings.queries, width))
            self.position_embedding = nn.Parameter(torch.randn(settings.queries, width))

    def read(self, levels: Sequence[Tensor], *mask_parts: Tensor) -> Scene:
        """`mask_parts` are the mask features and, if the decoder is guided, the classes' masks."""
        if self.settings.selects and self.settings.box_prior:
            mask_parts = (*mask_parts, coordinates(mask_parts[0]))
        mask_features, sizes = join_channels(mask_parts), [size_of(level) for level in levels]
        values, keys, coarse_masks, anchors = [], [], [], []
        for index, (level, size) in enumerate(zip(levels, sizes, strict=True)):
            device, encoding = level.device, grid_encoding(size, self.settings.width, level.device)
            values.append(to_tokens(level) + self.level_embedding[index].to(level.dtype))
            keys.append(values[-1] + encoding.to(level.dtype))
            # Resizing commutes with the mask product, so attention needs no full-size mask.
            coarse_masks.append(resize(mask_features.detach(), size).flatten(2))
            side = SMALLEST_ANCHOR * 2**index
            anchors.append(functional.pad(cell_centres(size, device), (0, 2), value=side))
        return Scene(values, keys, coarse_masks, torch.cat(anchors), mask_features, sizes)

    def forward(self, scene: Scene, selected: Tensor | None = None) -> QueryOutput:
        """Decode the best cells, or else the `selected` ones (B, N), or the learned queries."""
        selects = self.settings.selects
        boxes = []
        if selects:
            selected = self._select(scene) if selected is None else selected
            start = self.features_at(scene, selected)
            boxes.append(self._refine(scene.anchors[selected], start))
        else:
            start = self.query_embedding.expand(len(scene.mask_features), -1, -1)
        normed = [self.norm(start)]
        queries, shares = start.detach() if selects and self.settings.stop_gradient else start, None
        if self.settings.guided:
            shares = self.classifier(normed[0]).detach()[..., 1:].softmax(dim=-1)
            queries = queries + shares @ self.prompts.weight[1:]
        embeddings = [self._embed(normed[0], shares, boxes)]
        for index, layer in enumerate(self.layers):
            level = index % len(scene.values)
            allowed = embeddings[-1].detach() @ scene.coarse_masks[level] >= 0
            allowed |= ~allowed.any(dim=-1, keepdim=True)
            positions = self._positions(queries, boxes[-1]) if selects else self.position_embedding
            queries = layer(
                queries, positions, scene.keys[level], scene.values[level], allowed[:, None]
            )
            normed.append(self.norm(queries))
            if selects:
                boxes.append(self._refine(boxes[-1], queries))
            embeddings.append(self._embed(normed[-1], shares, boxes))
        logits, all_boxes = self._logits(torch.stack(normed)), torch.stack(boxes) if boxes else None
        return QueryOutput(logits, torch.stack(embeddings), all_boxes, start, selected, scene)

    def features_at(self, scene: Scene, cells: Tensor) -> Tensor:
        """SimCIS Eq. 5: the queries (B, N, D) that start from `cells` (B, N)."""
        values = torch.cat(scene.values, dim=1)
        values = values.gather(1, cells[..., None].expand(-1, -1, values.shape[-1]))
        queries: Tensor = self.candidate(values)
        return queries

    def classify(self, queries: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.norm(queries))
        return logits

    def classify_virtual(self, queries: Tensor) -> Tensor:
        """SimCIS Eq. 11: queries (J, D) skip all attention. Gives logits (L, J, 1 + classes)."""
        if self.settings.class_from == "cell":
            # The layers only judge masks. Shown nothing but positives, they would raise all scores.
            return self.classify(queries).expand(1 + len(self.layers), -1, -1)
        states = [queries]
        for layer in self.layers:
            states.append(layer.get_submodule("feed_forward")(states[-1]))
        return self._logits(self.norm(torch.stack(states)))

    def _logits(self, normed: Tensor) -> Tensor:
        """From the queries (L, ..., D) before the first layer and after each."""
        logits: Tensor
        if self.settings.selects and self.settings.class_from == "cell":
            start = self.classifier(normed[:1])
            logits = torch.cat([start, start + self.objectness(normed[1:])])
        else:
            logits = self.classifier(normed)
        return logits

    def _embed(self, normed: Tensor, shares: Tensor | None, boxes: Sequence[Tensor]) -> Tensor:
        """A query's weight for each channel of the scene's mask features."""
        parts = [self.mask_head(normed), *([] if shares is None else [shares])]
        if boxes and self.settings.box_prior:
            strength = functional.softplus(self.prior_strength(normed))
            parts.append(strength * box_prior(boxes[-1].detach()))
        return torch.cat([part.to(parts[0].dtype) for part in parts], dim=-1)

    @torch.no_grad()
    def _select(self, scene: Scene) -> Tensor:
        """SimCIS Eq. 4: the cells most like any class's prototype."""
        scores = self.classify(self.candidate(torch.cat(scene.values, dim=1)))[..., 1:].amax(dim=-1)
        if self.settings.peaks:
            levels = scores.split([height * width for height, width in scene.sizes], dim=1)
            maps = map(torch.unflatten, levels, repeat(1), scene.sizes)
            tops = torch.cat([functional.max_pool2d(m, 3, 1, 1).flatten(1) for m in maps], dim=1)
            scores = scores - OFF_PEAK_PENALTY * (scores < tops)
        return scores.topk(min(self.settings.queries, scores.shape[1])).indices

    def _refine(self, boxes: Tensor, queries: Tensor) -> Tensor:
        return torch.sigmoid(self.box_head(queries).float() + boxes.detach().logit(eps=1e-5))

    def _positions(self, queries: Tensor, boxes: Tensor) -> Tensor:
        x, y, width, height = boxes.detach().unbind(dim=-1)
        encoding = sine_encoding(
            torch.stack([y, x, width, height], dim=-1), self.settings.width // 2
        )
        positions: Tensor = self.position_scale(queries) * self.box_position(encoding)
        return positions
