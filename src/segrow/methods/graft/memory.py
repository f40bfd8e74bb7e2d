"""A small, class-balanced store of patch features, in four bits a value."""

import zlib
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
    names: Tensor
    """(D,): a checksum of each domain's name."""
    mean: Tensor
    """(D, channels): each domain's own, so that the codes of none are clipped."""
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
    domains: Tensor
    """(n,): the position in `names` of the domain that each is from."""

    @classmethod
    def empty(cls, examples: Tensor, domain: str = "") -> "FeatureMemory":
        """A memory whose codes suit features like `examples` (n, channels)."""
        std, mean = torch.std_mean(examples.float(), dim=0, correction=0, keepdim=True)
        codes = torch.empty(0, (mean.shape[1] + 1) // 2, dtype=torch.uint8)
        name, none = torch.tensor([_checksum(domain)]), torch.empty(0)
        entries = (codes, none.short(), none, none.bool(), none.short())
        return cls(name, mean, std.clamp(min=1e-6), *entries)

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor]) -> "FeatureMemory":
        single = {"names": torch.zeros(1).long(), "domains": torch.zeros_like(tensors["rows"])}
        scales = {name: torch.atleast_2d(tensors[name]) for name in ("mean", "std")}
        every = {**single, **tensors, **scales}
        return cls(**{field.name: every[field.name] for field in fields(cls)})

    def tensors(self) -> dict[str, Tensor]:
        """What `load` takes back. With one domain, the features need not say theirs."""
        return {k: v for k, v in vars(self).items() if k != "domains" or len(self.names) > 1}

    def has_domain(self, domain: str) -> bool:
        return _checksum(domain) in self.names.tolist()

    def with_domain(self, examples: Tensor, domain: str) -> "FeatureMemory":
        """A copy with codes for a new `domain`, which suit features like `examples`."""
        own, parts = vars(FeatureMemory.empty(examples, domain)), ("names", "mean", "std")
        return replace(self, **{name: torch.cat([vars(self)[name], own[name]]) for name in parts})

    def features(self, indices: Tensor) -> Tensor:
        codes, domains = self.codes[indices], self.domains[indices].long()
        levels = torch.cat([codes // LEVELS, codes % LEVELS], dim=1)[:, : self.mean.shape[1]]
        steps = self.std * STEP
        lowest = self.mean - steps * (LEVELS - 1) / 2
        if len(self.names) > 1:
            lowest, steps = lowest[domains], steps[domains]
        return torch.addcmul(lowest, levels.float(), steps)

    def with_more(
        self, features: Tensor, rows: Tensor, image_count: int, domain: str = ""
    ) -> "FeatureMemory":
        """Add features that were drawn, in this order, from `image_count` images of a `domain`."""
        place = self.names.tolist().index(_checksum(domain))
        levels = (features.float() - self.mean[place]) / (self.std[place] * STEP) + LEVELS / 2
        levels = levels.clamp(0, LEVELS - 1).to(torch.uint8)
        high, low = torch.nn.functional.pad(levels, (0, levels.shape[1] % 2)).chunk(2, dim=1)
        before = places_in_class(rows)
        return replace(
            self,
            codes=torch.cat([self.codes, high * LEVELS + low]),
            rows=torch.cat([self.rows, rows.short()]),
            ranks=torch.cat([self.ranks, before / image_count]),
            held_out=torch.cat([self.held_out, before % HELD_OUT_EVERY == 1]),
            domains=torch.cat([self.domains, torch.full_like(rows, place).short()]),
        )

    def within(self, quotas: Tensor) -> "FeatureMemory":
        """A copy with at most `quotas[row]` features a row, which the domains share evenly."""
        order = self.ranks.argsort(stable=True)
        rows = self.rows[order].long()
        turns = places_in_class(rows * len(self.names) + self.domains[order]).argsort(stable=True)
        places = torch.empty_like(turns).scatter_(0, turns, places_in_class(rows[turns]))
        kept = order[places < quotas[rows]]
        parts = ("codes", "rows", "ranks", "held_out", "domains")
        return replace(self, **{name: getattr(self, name)[kept] for name in parts})

    @property
    def bytes_each(self) -> int:
        """The size of a stored feature, with its row, rank, flag and, among several, its domain."""
        return self.codes.shape[1] + 2 + 4 + 1 + 2 * (len(self.names) > 1)


def _checksum(domain: str) -> int:
    return zlib.crc32(domain.encode(errors="backslashreplace"))


def places_in_class(rows: Tensor) -> Tensor:
    """For each entry, how many before it have its row."""
    ordered, order = rows.sort(stable=True)
    places = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order, places)
