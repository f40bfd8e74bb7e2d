"""The masked-attention query decoder, with learned queries or with SimCIS's selected ones."""

from collections.abc import Sequence
from itertools import repeat

import torch
from torch import Tensor, nn
from torch.nn import functional

from segrow.models.mask2former.box_prior import box_prior
from segrow.models.mask2former.decoder_base import Decoder, DecoderInputs, QueryOutput
from segrow.models.mask2former.layers import PRIOR_LOGIT, ClassRows, mlp, sine_encoding
from segrow.models.mask2former.settings import Mask2FormerSettings

OFF_PEAK_PENALTY = 100
SHARE_TEMPERATURE = 0.5


class QueryDecoder(Decoder):
    def __init__(
        self,
        settings: Mask2FormerSettings,
        class_count: int,
        level_count: int,
        source_width: int = 0,
    ) -> None:
        super().__init__(settings, level_count)
        width = settings.width
        self.classifier = ClassRows(width + source_width, 1 + class_count)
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
            nn.init.constant_(self.classifier.bias, PRIOR_LOGIT)
        else:
            self.query_embedding = nn.Parameter(torch.randn(settings.queries, width))
            self.position_embedding = nn.Parameter(torch.randn(settings.queries, width))

    def forward(self, inputs: DecoderInputs, selected: Tensor | None = None) -> QueryOutput:
        """Decode the best cells, or else the `selected` ones (B, N), or the learned queries."""
        selects = self.settings.selects
        boxes = []
        if selects:
            selected = self._select(inputs) if selected is None else selected
            given = self.features_at(inputs, selected)
            start = given[..., : self.settings.width]
            boxes.append(self._refine(inputs.anchors[selected], start))
        else:
            given = start = self.query_embedding.expand(len(inputs.mask_features), -1, -1)
        normed, first_logits = [self.norm(start)], self.classify(given)
        queries, shares = start.detach() if selects and self.settings.stop_gradient else start, None
        if self.settings.guided:
            shares = (first_logits.detach()[..., 1:] / SHARE_TEMPERATURE).softmax(dim=-1)
            queries = queries + shares @ self.prompts.weight[1:]
        embeddings = [self._embed(normed[0], shares, boxes)]
        for index in range(len(self.layers)):
            positions = self._positions(queries, boxes[-1]) if selects else self.position_embedding
            queries = self.run_layer(index, queries, positions, embeddings[-1], inputs)
            normed.append(self.norm(queries))
            if selects:
                boxes.append(self._refine(boxes[-1], queries))
            embeddings.append(self._embed(normed[-1], shares, boxes))
        return QueryOutput(
            self._logits(first_logits, normed[1:]),
            torch.stack(embeddings),
            torch.stack(boxes) if boxes else None,
            given,
            selected,
            inputs,
            self.settings.form,
            normed,
        )

    def features_at(self, inputs: DecoderInputs, cells: Tensor | None = None) -> Tensor:
        """SimCIS Eq. 5: the queries (B, N, D + E) that start from `cells` (B, N), or from all."""
        parts = [
            torch.cat(inputs.values, dim=1),
            *([] if inputs.sources is None else [inputs.sources]),
        ]
        if cells is not None:
            parts = [p.gather(1, cells[..., None].expand(-1, -1, p.shape[-1])) for p in parts]
        return torch.cat([self.candidate(parts[0]), *parts[1:]], dim=-1)

    def classifier_input(self, queries: Tensor) -> Tensor:
        own, source = queries.tensor_split([self.settings.width], dim=-1)
        return torch.cat([self.norm(own), source], dim=-1)

    def classify(self, queries: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.classifier_input(queries))
        return logits

    def classify_virtual(self, queries: Tensor) -> Tensor:
        """SimCIS Eq. 11: queries (J, D) skip all attention. Gives logits (L, J, 1 + classes)."""
        if self.settings.class_from == "cell":
            # The layers only judge masks. Shown nothing but positives, they would raise all scores.
            return self.classify(queries).expand(1 + len(self.layers), -1, -1)
        states = [queries]
        for layer in self.layers:
            states.append(layer.get_submodule("feed_forward")(states[-1]))
        return self.classify(torch.stack(states))

    def _logits(self, first: Tensor, normed: Sequence[Tensor]) -> Tensor:
        """From the logits before the first layer, and the queries after each."""
        later = torch.stack([*normed])
        if self.settings.selects and self.settings.class_from == "cell":
            return torch.cat([first[None], first + self.objectness(later)])
        return torch.cat([first[None], self.classifier(later)])

    def _embed(self, normed: Tensor, shares: Tensor | None, boxes: Sequence[Tensor]) -> Tensor:
        """A query's weight for each channel of the scene's mask features."""
        parts = [self.mask_head(normed), *([] if shares is None else [shares])]
        if boxes and self.settings.box_prior:
            strength = functional.softplus(self.prior_strength(normed))
            parts.append(strength * box_prior(boxes[-1].detach()))
        return torch.cat([part.to(parts[0].dtype) for part in parts], dim=-1)

    @torch.no_grad()
    def _select(self, inputs: DecoderInputs) -> Tensor:
        """SimCIS Eq. 4: the cells most like any class's prototype."""
        scores = self.classify(self.features_at(inputs))[..., 1:].amax(dim=-1)
        if self.settings.peaks:
            levels = scores.split([height * width for height, width in inputs.sizes], dim=1)
            maps = map(torch.unflatten, levels, repeat(1), inputs.sizes)
            tops = torch.cat([functional.max_pool2d(m, 3, 1, 1).flatten(1) for m in maps], dim=1)
            scores = scores - OFF_PEAK_PENALTY * (scores < tops)
        return scores.topk(torch.sym_min(self.settings.queries, scores.shape[1])).indices

    def _refine(self, boxes: Tensor, queries: Tensor) -> Tensor:
        return torch.sigmoid(self.box_head(queries).float() + boxes.detach().logit(eps=1e-5))

    def _positions(self, queries: Tensor, boxes: Tensor) -> Tensor:
        x, y, width, height = boxes.detach().unbind(dim=-1)
        encoding = sine_encoding(
            torch.stack([y, x, width, height], dim=-1), self.settings.width // 2
        )
        positions: Tensor = self.position_scale(queries) * self.box_position(encoding)
        return positions
