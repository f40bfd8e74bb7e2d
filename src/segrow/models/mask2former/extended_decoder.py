"""Our additions to SimCIS's decoder, which let a light one learn in minutes on a CPU."""

from collections.abc import Sequence
from itertools import repeat

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.mask2former.decoder import DecoderInputs
from segrow.models.mask2former.layers import ClassRows, cell_centres, mlp, size_of, to_maps
from segrow.models.mask2former.settings import Mask2FormerSettings
from segrow.models.mask2former.simcis_decoder import SimcisDecoder, at_cells

OFF_PEAK_PENALTY = 100
SHARE_TEMPERATURE = 0.5
MARGIN = 0.1
"""What is added to a box's sides, so that its prior's terms cancel well in bf16."""


class ExtendedDecoder(SimcisDecoder):
    """The settings `class_from`, `peaks`, `box_prior` and `class_guides` each turn one part on."""

    def __init__(
        self, settings: Mask2FormerSettings, class_count: int, level_count: int, query_width: int
    ) -> None:
        super().__init__(settings, class_count, level_count, query_width)
        if settings.class_from == "cell":
            self.objectness = mlp(settings.width, settings.width, 1)
        if settings.guided:
            self.prompts = ClassRows.zeros(settings.width, class_count)
        if settings.box_prior:
            self.prior_strength = nn.Linear(settings.width, 1)

    def read(self, levels: Sequence[Tensor], *mask_parts: Tensor) -> DecoderInputs:
        terms = [coordinates(mask_parts[0])] if self.settings.box_prior else []
        return super().read(levels, *mask_parts, *terms)

    def features_at(self, inputs: DecoderInputs, cells: Tensor | None = None) -> Tensor:
        """With class guides, a query is followed by the backbone's own feature at its cell."""
        sources = [] if inputs.sources is None else [at_cells(inputs.sources, cells)]
        return torch.cat([super().features_at(inputs, cells), *sources], dim=-1)

    def classifier_input(self, queries: Tensor) -> Tensor:
        own, source = queries.tensor_split([self.settings.width], dim=-1)
        return torch.cat([self.norm(own), source], dim=-1)

    def classify_virtual(self, queries: Tensor) -> Tensor:
        if self.settings.class_from == "query":
            return super().classify_virtual(queries)
        # The layers only judge masks. Shown nothing but positives, they would raise all scores.
        return self.classify(queries).expand(1 + len(self.layers), -1, -1)

    def _cell_scores(self, inputs: DecoderInputs) -> Tensor:
        scores = super()._cell_scores(inputs)
        if not self.settings.peaks:
            return scores
        levels = scores.split([height * width for height, width in inputs.sizes], dim=1)
        maps = map(torch.unflatten, levels, repeat(1), inputs.sizes)
        tops = torch.cat([functional.max_pool2d(m, 3, 1, 1).flatten(1) for m in maps], dim=1)
        return scores - OFF_PEAK_PENALTY * (scores < tops)

    def _first_queries(self, start: Tensor, cell_logits: Tensor) -> Tensor:
        queries = super()._first_queries(start, cell_logits)
        if self.settings.guided:
            return queries + _class_shares(cell_logits) @ self.prompts.weight[1:]
        return queries

    def _mask_embeddings(self, states: Tensor, boxes: Tensor, cell_logits: Tensor) -> Tensor:
        parts = [self.mask_head(states)]
        if self.settings.guided:
            parts.append(_class_shares(cell_logits))
        if self.settings.box_prior:
            strength = functional.softplus(self.prior_strength(states))
            parts.append(strength * box_prior(boxes.detach()))
        return torch.cat([part.to(parts[0].dtype) for part in parts], dim=-1)

    def _layer_logits(self, states: Sequence[Tensor], cell_logits: Tensor) -> Tensor:
        if self.settings.class_from == "query":
            return super()._layer_logits(states, cell_logits)
        shifts: Tensor = self.objectness(torch.stack([*states]))
        return cell_logits + shifts


def _class_shares(cell_logits: Tensor) -> Tensor:
    return (cell_logits.detach()[..., 1:] / SHARE_TEMPERATURE).softmax(dim=-1)


def coordinates(features: Tensor) -> Tensor:
    """x^2, y^2, x, y, 1 and 1 from the image's centre, as channels to go with (B, M, h, w)."""
    size = size_of(features)
    places = cell_centres(size, features.device) - 0.5
    terms = torch.cat([places**2, places, torch.ones_like(places)], dim=1).to(features.dtype)
    return to_maps(terms.expand(len(features), -1, -1), size)


def box_prior(boxes: Tensor) -> Tensor:
    """Weights (..., 6) for `coordinates`: 1 at a box's centre, and 0 on the ellipse inside it."""
    centres, curvature = boxes[..., :2] - 0.5, 4 / (boxes[..., 2:] + MARGIN) ** 2
    return torch.cat([-curvature, 2 * curvature * centres, 0.5 - curvature * centres**2], dim=-1)
