"""ECLIPSE's decoder (Kim et al., 2024): each step has queries and heads of its own."""

import copy

import torch
from torch import Tensor, nn

from segrow.models.mask2former.decoder import Decoder, DecoderInputs, QueryOutput
from segrow.models.mask2former.layers import PRIOR_LOGIT, mlp
from segrow.models.mask2former.settings import Mask2FormerSettings

SILENCED = -10


class Group(nn.Module):
    def __init__(
        self, queries: Tensor, positions: Tensor, class_head: nn.Sequential, mask_head: nn.Module
    ) -> None:
        """Take `queries` (P, D), and `positions` (P, D) for all layers or (layers, P, D)."""
        super().__init__()
        self.query_embedding = nn.Parameter(queries)
        self.position_embedding = nn.Parameter(positions)
        self.class_head, self.mask_head = class_head, mask_head


class PromptedDecoder(Decoder):
    def __init__(self, settings: Mask2FormerSettings, class_count: int, level_count: int) -> None:
        super().__init__(settings, level_count)
        widths = [settings.width] * 3
        queries, positions = (torch.randn(settings.queries, settings.width) for _ in range(2))
        self.no_object, class_head = mlp(*widths, 1), mlp(*widths, class_count)
        # From even odds, the first losses are so large that a short schedule never recovers.
        nn.init.constant_(class_head[-1].get_parameter("bias"), PRIOR_LOGIT)
        nn.init.constant_(self.no_object[-1].get_parameter("bias"), -PRIOR_LOGIT)
        first = Group(queries, positions, class_head, mlp(*widths, settings.mask_width))
        self.groups: list[Group] = nn.ModuleList([first])  # type: ignore[assignment]

    def forward(self, inputs: DecoderInputs) -> QueryOutput:
        """Training runs the newest group alone. Prediction joins the last outputs of all."""
        if self.training or len(self.groups) == 1:
            return self._decode(self.groups[-1], inputs)
        outputs = [self._decode(group, inputs) for group in self.groups]
        logits, first = [], 1
        for index, (group, output) in enumerate(zip(self.groups, outputs, strict=True)):
            own = slice(first, first := first + len(group.class_head[-1].get_parameter("bias")))
            logits.append(
                manipulated(output.logits[-1:], own, self.settings.no_object_scales[index > 0])
            )
        embeddings = torch.cat([output.embeddings[-1:] for output in outputs], dim=2)
        return outputs[0]._replace(logits=torch.cat(logits, dim=2), embeddings=embeddings)

    def class_parameters(self) -> list[nn.Parameter]:
        return [one for group in self.groups for one in group.class_head[-1].parameters()]

    @torch.no_grad()
    def grow(self, count: int) -> None:
        """As released, prompts start as the mean query, and their classes as "no object".

        A short step cannot undo that: the prompts stay alike and all claim every object. So
        otherwise they start as different base queries, and their classes at the prior.
        """
        if not count:
            return
        base, size = self.groups[0], max(count, self.settings.prompts)
        starts: list[Tensor] = [base.query_embedding, base.position_embedding]
        class_head = copy.deepcopy(self.no_object)
        weight, bias = (torch.cat([one] * count) for one in class_head[-1].parameters())
        if self.settings.as_released:
            queries, positions = (one.mean(dim=0).repeat(size, 1) for one in starts)
        else:
            queries, positions = (one[torch.arange(size) % len(one)] for one in starts)
            weight, bias = torch.zeros_like(weight), torch.full_like(bias, PRIOR_LOGIT)
        class_head[-1].weight, class_head[-1].bias = nn.Parameter(weight), nn.Parameter(bias)
        positions = positions.repeat(len(self.layers), 1, 1)
        self.groups.append(Group(queries, positions, class_head, copy.deepcopy(base.mask_head)))

    def _decode(self, group: Group, inputs: DecoderInputs) -> QueryOutput:
        queries = start = group.query_embedding.expand(len(inputs.mask_features), -1, -1)
        normed = [self.norm(start)]
        embeddings = [group.mask_head(normed[0])]
        for index, positions in enumerate(
            group.position_embedding.expand(len(self.layers), -1, -1)
        ):
            queries = self.run_layer(index, queries, positions, embeddings[-1], inputs)
            normed.append(self.norm(queries))
            embeddings.append(group.mask_head(normed[-1]))
        # Later groups are supervised before the first layer and after the last.
        kept = slice(None, None, 1 if group is self.groups[0] else len(self.layers))
        states = torch.stack(normed[kept])
        heads = (self.no_object, *(one.class_head for one in self.groups))
        logits = torch.cat([head(states) for head in heads], dim=-1).float()
        return QueryOutput(
            logits, torch.stack(embeddings[kept]), None, start, None, inputs, "prompted"
        )


def manipulated(logits: Tensor, own: slice, scale: float) -> Tensor:
    """A group's query holds no object as far as other steps' classes claim it.

    A negative `scale` applies to the learned no-object instead. A query that loses is silenced.
    """
    p = logits.sigmoid()
    others = p[..., 1:].sum(dim=-1) - p[..., own].sum(dim=-1)
    no_object = scale * others.clamp(max=1) if scale >= 0 else -scale * p[..., 0]
    survives = p[..., own].amax(dim=-1) > no_object
    result = torch.full_like(logits, SILENCED)
    result[..., own] = logits[..., own].masked_fill(~survives[..., None], SILENCED)
    result[..., 0] = torch.where(survives, 2 * SILENCED, -SILENCED)
    return result
