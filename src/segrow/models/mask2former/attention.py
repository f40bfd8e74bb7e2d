"""One layer of the query decoder."""

from torch import Tensor, nn

from segrow.models.attend import attend
from segrow.models.mask2former.layers import FeedForward, init_matrices
from segrow.models.mask2former.settings import Mask2FormerSettings


class Attention(nn.Module):
    """Residual multi-head attention, normalised afterwards."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor,
        keys: Tensor,
        values: Tensor,
        allowed: Tensor | None = None,
    ) -> Tensor:
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(queries + positions), self.key(keys), self.value(values))
        )
        attended = attend(q, k, v, allowed)
        result: Tensor = self.norm(queries + self.output(attended.transpose(1, 2).flatten(2)))
        return result


class DecoderLayer(nn.Module):
    def __init__(self, settings: Mask2FormerSettings) -> None:
        super().__init__()
        self.self_first = settings.selects
        self.self_attention = Attention(settings.width, settings.heads)
        self.cross_attention = Attention(settings.width, settings.heads)
        self.feed_forward = FeedForward(settings.width, settings.decoder_feedforward)
        init_matrices(self)

    def forward(
        self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor, allowed: Tensor
    ) -> Tensor:
        if self.self_first:
            queries = self.self_attention(queries, positions, queries + positions, queries)
        queries = self.cross_attention(queries, positions, keys, values, allowed)
        if not self.self_first:
            queries = self.self_attention(queries, positions, queries + positions, queries)
        result: Tensor = self.feed_forward(queries)
        return result
