"""SimCIS's decoder, whose queries start as the image's most class-like cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segrow.models.mask2former.decoder import Decoder, DecoderInputs, QueryOutput
from segrow.models.mask2former.layers import PRIOR_LOGIT, ClassRows, mlp, sine_encoding
from segrow.models.mask2former.settings import Mask2FormerSettings


class SimcisDecoder(Decoder):
    def __init__(
        self, settings: Mask2FormerSettings, class_count: int, level_count: int, query_width: int
    ) -> None:
        super().__init__(settings, level_count)
        width = settings.width
        self.spare_rows = max(0, settings.class_room - class_count)
        self.classifier = ClassRows(query_width, 1 + class_count + self.spare_rows)
        self.mask_head = mlp(width, width, width, settings.mask_width)
        self.candidate = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.box_head = mlp(width, width, width, 4)
        self.box_position = mlp(2 * width, width, width)
        self.position_scale = mlp(width, width, width)
        for parameter in self.box_head[-1].parameters():
            nn.init.zeros_(parameter)
        if not settings.as_released:
            nn.init.constant_(self.classifier.bias, PRIOR_LOGIT)

    def forward(self, inputs: DecoderInputs, selected: Tensor | None = None) -> QueryOutput:
        """Decode the best cells, or else the `selected` ones (B, N)."""
        selected = self._select(inputs) if selected is None else selected
        given = self.features_at(inputs, selected)
        start = given[..., : self.settings.width]
        boxes = [self._refine(inputs.anchors[selected], start)]
        states, cell_logits = [self.norm(start)], self.classify(given)
        queries = self._first_queries(start, cell_logits)
        embeddings = [self._mask_embeddings(states[0], boxes[0], cell_logits)]
        for index in range(len(self.layers)):
            positions = self._positions(queries, boxes[-1])
            queries = self.run_layer(index, queries, positions, embeddings[-1], inputs)
            states.append(self.norm(queries))
            boxes.append(self._refine(boxes[-1], queries))
            embeddings.append(self._mask_embeddings(states[-1], boxes[-1], cell_logits))
        logits = torch.cat([cell_logits[None], self._layer_logits(states[1:], cell_logits)])
        masks, all_boxes = torch.stack(embeddings), torch.stack(boxes)
        output = QueryOutput(logits, masks, all_boxes, given, selected, inputs, "selected", states)
        return output._replace(spare_rows=self.spare_rows)

    def features_at(self, inputs: DecoderInputs, cells: Tensor | None = None) -> Tensor:
        """SimCIS Eq. 5: the queries (B, N, D) that start from `cells` (B, N), or from all."""
        queries: Tensor = self.candidate(at_cells(torch.cat(inputs.values, dim=1), cells))
        return queries

    def classifier_input(self, queries: Tensor) -> Tensor:
        normed: Tensor = self.norm(queries)
        return normed

    def classify(self, queries: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.classifier_input(queries))
        return logits

    def classify_virtual(self, queries: Tensor) -> Tensor:
        """SimCIS Eq. 11: queries (J, D) skip all attention. Gives logits (L, J, 1 + classes)."""
        states = [queries]
        for layer in self.layers:
            states.append(layer.get_submodule("feed_forward")(states[-1]))
        return self.classify(torch.stack(states))

    @torch.no_grad()
    def _select(self, inputs: DecoderInputs) -> Tensor:
        scores = self._cell_scores(inputs)
        return scores.topk(torch.sym_min(self.settings.queries, scores.shape[1])).indices

    def _cell_scores(self, inputs: DecoderInputs) -> Tensor:
        """SimCIS Eq. 4: each cell's likeness to the nearest class prototype, as (B, cells)."""
        return self.classify(self.features_at(inputs))[..., 1:].amax(dim=-1)

    def _first_queries(self, start: Tensor, cell_logits: Tensor) -> Tensor:
        return start.detach() if self.settings.stop_gradient else start

    def _mask_embeddings(self, states: Tensor, boxes: Tensor, cell_logits: Tensor) -> Tensor:
        embeddings: Tensor = self.mask_head(states)
        return embeddings

    def _layer_logits(self, states: Sequence[Tensor], cell_logits: Tensor) -> Tensor:
        logits: Tensor = self.classifier(torch.stack([*states]))
        return logits

    def _refine(self, boxes: Tensor, queries: Tensor) -> Tensor:
        return torch.sigmoid(self.box_head(queries).float() + boxes.detach().logit(eps=1e-5))

    def _positions(self, queries: Tensor, boxes: Tensor) -> Tensor:
        x, y, width, height = boxes.detach().unbind(dim=-1)
        corners = torch.stack([y, x, width, height], dim=-1)
        encoding = sine_encoding(corners, self.settings.width // 2)
        positions: Tensor = self.position_scale(queries) * self.box_position(encoding)
        return positions


def at_cells(values: Tensor, cells: Tensor | None) -> Tensor:
    """The `values` (B, all cells, D) at `cells` (B, N), or all of them."""
    if cells is None:
        return values
    return values.gather(1, cells[..., None].expand(-1, -1, values.shape[-1]))
