"""A small, class-balanced store of patch features, in four bits a value."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

LEVELS = 16
STEP = 0.335
"""The spacing of the levels in standard deviations, which has the least error on normal values."""
HELD_OUT_EVERY = 16


@dataclass(frozen=True)
class FeatureMemory:
    mean: Tensor
    std: Tensor
    codes: Tensor
    """(n, channels / 2): the features, at two values a byte."""
    rows: Tensor
    """(n,): the classifier row that each feature is kept for."""
    ranks: Tensor
    """(n,): how many of its class were drawn before it, for each image of its step. Keeping the
    lowest lets every image of every step count alike."""
    held_out: Tensor
    """(n,): whether each is kept from all fits, so that it can show what a step changed."""

    @classmethod
    def empty(cls, examples: Tensor) -> "FeatureMemory":
        """A memory whose codes suit features like `examples` (n, channels)."""
        std, mean = torch.std_mean(examples.float(), dim=0, correction=0)
        codes = torch.empty(0, (len(mean) + 1) // 2, dtype=torch.uint8)
        none = torch.empty(0)
        return cls(mean, std.clamp(min=1e-6), codes, none.short(), none, none.bool())

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor]) -> "FeatureMemory":
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    def features(self, indices: Tensor) -> Tensor:
        codes = self.codes[indices]
        levels = torch.cat([codes // LEVELS, codes % LEVELS], dim=1)[:, : len(self.mean)]
        steps = self.std * STEP
        return torch.addcmul(self.mean - steps * (LEVELS - 1) / 2, levels.float(), steps)

    def with_more(self, features: Tensor, rows: Tensor, image_count: int) -> "FeatureMemory":
        """Add features that were drawn, in this order, from `image_count` images."""
        levels = (features.float() - self.mean) / (self.std * STEP) + LEVELS / 2
        levels = levels.clamp(0, LEVELS - 1).to(torch.uint8)
        high, low = torch.nn.functional.pad(levels, (0, len(self.mean) % 2)).chunk(2, dim=1)
        before = places_in_class(rows)
        return replace(
            self,
            codes=torch.cat([self.codes, high * LEVELS + low]),
            rows=torch.cat([self.rows, rows.short()]),
            ranks=torch.cat([self.ranks, before / image_count]),
            held_out=torch.cat([self.held_out, before % HELD_OUT_EVERY == 1]),
        )

    def within(self, quotas: Tensor) -> "FeatureMemory":
        """A copy with at most `quotas[row]` features for each row."""
        order = self.ranks.argsort(stable=True)
        rows = self.rows[order].long()
        kept = order[places_in_class(rows) < quotas[rows]]
        parts = ("codes", "rows", "ranks", "held_out")
        return replace(self, **{name: getattr(self, name)[kept] for name in parts})

    @property
    def bytes_each(self) -> int:
        """The size of a stored feature, with its row, rank and flag."""
        return self.codes.shape[1] + 2 + 4 + 1


def places_in_class(rows: Tensor) -> Tensor:
    """For each entry, how many before it have its row."""
    ordered, order = rows.sort(stable=True)
    places = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order, places)
