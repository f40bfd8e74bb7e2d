"""Mask2Former's own decoder, whose queries are parameters."""

import torch
from torch import nn

from segrow.models.mask2former.decoder import Decoder, DecoderInputs, QueryOutput
from segrow.models.mask2former.layers import ClassRows, mlp
from segrow.models.mask2former.settings import Mask2FormerSettings


class LearnedDecoder(Decoder):
    def __init__(self, settings: Mask2FormerSettings, class_count: int, level_count: int) -> None:
        super().__init__(settings, level_count)
        width = settings.width
        self.classifier = ClassRows(width, 1 + class_count)
        self.mask_head = mlp(width, width, width, settings.mask_width)
        self.query_embedding = nn.Parameter(torch.randn(settings.queries, width))
        self.position_embedding = nn.Parameter(torch.randn(settings.queries, width))

    def forward(self, inputs: DecoderInputs) -> QueryOutput:
        queries = start = self.query_embedding.expand(len(inputs.mask_features), -1, -1)
        states, first_logits = [self.norm(start)], self.classifier(self.norm(start))
        masks = [self.mask_head(states[0])]
        for index in range(len(self.layers)):
            queries = self.run_layer(index, queries, self.position_embedding, masks[-1], inputs)
            states.append(self.norm(queries))
            masks.append(self.mask_head(states[-1]))
        logits = torch.cat([first_logits[None], self.classifier(torch.stack(states[1:]))])
        form = self.settings.form
        return QueryOutput(logits, torch.stack(masks), None, start, None, inputs, form, states)
