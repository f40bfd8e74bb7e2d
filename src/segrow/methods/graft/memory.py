"""A small, class-balanced store of patch features, in four bits a value."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

LEVELS = 16
STEP = 0.335
"""In deviations. For normal values, the even spacing with the least error."""
WITNESS_EVERY = 16


@dataclass(frozen=True)
class FeatureMemory:
    mean: Tensor
    deviation: Tensor
    codes: Tensor
    """(n, channels / 2) uint8."""
    rows: Tensor
    """(n,): the class that each is kept for."""
    ranks: Tensor
    """(n,): how many of its class were drawn before it, for each image of its step. Keeping the
    lowest lets every image of every step count alike."""
    witnesses: Tensor
    """(n,): these are never replayed, so that they can show what a step changed."""

    @classmethod
    def empty(cls, examples: Tensor) -> "FeatureMemory":
        """A memory whose codes suit features like `examples` (n, channels)."""
        deviation, mean = torch.std_mean(examples.float(), dim=0, correction=0)
        codes = torch.empty(0, (len(mean) + 1) // 2, dtype=torch.uint8)
        none = torch.empty(0)
        return cls(mean, deviation.clamp(min=1e-6), codes, none.short(), none, none.bool())

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor]) -> "FeatureMemory":
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    def features(self, indices: Tensor) -> Tensor:
        codes = self.codes[indices]
        levels = torch.cat([codes // LEVELS, codes % LEVELS], dim=1)[:, : len(self.mean)]
        steps = self.deviation * STEP
        return torch.addcmul(self.mean - steps * (LEVELS - 1) / 2, levels.float(), steps)

    def with_more(self, features: Tensor, rows: Tensor, image_count: int) -> "FeatureMemory":
        """Add features that were drawn, in this order, from `image_count` images."""
        levels = (features.float() - self.mean) / (self.deviation * STEP) + LEVELS / 2
        levels = levels.clamp(0, LEVELS - 1).to(torch.uint8)
        high, low = torch.nn.functional.pad(levels, (0, len(self.mean) % 2)).chunk(2, dim=1)
        before = places_in_class(rows)
        return replace(
            self,
            codes=torch.cat([self.codes, high * LEVELS + low]),
            rows=torch.cat([self.rows, rows.short()]),
            ranks=torch.cat([self.ranks, before / image_count]),
            witnesses=torch.cat([self.witnesses, before % WITNESS_EVERY == 1]),
        )

    def within(self, quotas: Tensor) -> "FeatureMemory":
        """At most `quotas[row]` for each row."""
        order = self.ranks.argsort(stable=True)
        rows = self.rows[order].long()
        kept = order[places_in_class(rows) < quotas[rows]]
        parts = ("codes", "rows", "ranks", "witnesses")
        return replace(self, **{name: getattr(self, name)[kept] for name in parts})

    @property
    def bytes_each(self) -> int:
        """Of a stored feature, with its row, rank and flag."""
        return self.codes.shape[1] + 2 + 4 + 1


def places_in_class(rows: Tensor) -> Tensor:
    """For each entry, how many before it have its row."""
    ordered, order = rows.sort(stable=True)
    places = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order, places)
