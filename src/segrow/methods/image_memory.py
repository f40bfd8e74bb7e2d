"""A bounded store of labelled pixels, shared between the steps by their sizes (SAF Eq. 1)."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import ClassVar

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from segrow.data.sample import Sample
from segrow.methods.base import Component, Step, byte_tensor, inflate
from segrow.methods.stored_image import StoredImage
from segrow.models.folder import PIXELS
from segrow.utils.settings import Settings


class Shelf(BaseModel):
    """What is left of one step. The images are in random order, so any start is a fair draw."""

    step_size: int
    images: list[StoredImage]


class Contents(BaseModel):
    budget: int
    shelves: list[Shelf] = []
    anchor: str | None = None
    """The class that the centroids are of."""
    counts: dict[str, int] = {}
    """Each class's number of segments in all data so far, which BalConpas needs."""


class MemorySettings(Settings):
    samples: int | None = Field(None, ge=1)
    """Images in the memory, of all steps together. By default as many as before."""
    quality: int | None = Field(None, ge=1, le=100)
    """A WebP quality for lossy storage. By default storage is lossless."""


class ImageMemory(Component):
    """Base of the components that keep pixels."""

    keeps_memory = True
    default_budget: ClassVar[int] = 128
    settings: MemorySettings

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__(settings)
        self.contents = Contents(budget=settings.samples or self.default_budget)

    @property
    def stored(self) -> list[StoredImage]:
        return [image for shelf in self.contents.shelves for image in shelf.images]

    def store(self, step: Step, pack: Callable[[int], StoredImage | None]) -> None:
        """Draw the step's share among the samples that `pack` accepts, and make room for it."""
        contents = self.contents
        sizes = [*(shelf.step_size for shelf in contents.shelves), len(step.samples)]
        *old_shares, share = shares(sizes, contents.budget)
        packed = map(pack, step.rng().permutation(len(step.samples)).tolist())
        if images := list(islice(filter(None, packed), share)):
            for shelf, kept in zip(contents.shelves, old_shares, strict=True):
                del shelf.images[kept:]
            contents.shelves.append(Shelf(step_size=len(step.samples), images=images))

    def pack_whole(self, sample: Sample) -> StoredImage:
        return StoredImage.pack(sample, self.settings.quality, whole=True)

    def hold(self, step: Step, images: list[StoredImage]) -> None:
        """Replace all that the memory holds, for a method that chooses its images by class."""
        self.contents.shelves = [Shelf(step_size=len(step.samples), images=images)]

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        contents = self.contents
        contents.anchor = names.get(contents.anchor or "")
        contents.counts = {names[old]: n for old, n in contents.counts.items() if old in names}
        for shelf in contents.shelves:
            shelf.images = list(filter(None, (image.keeping(names) for image in shelf.images)))

    def memory(self) -> dict[str, Tensor]:
        memory = {"index": byte_tensor(zlib.compress(self.contents.model_dump_json().encode()))}
        if files := [image.webp for image in self.stored]:
            memory["lengths"] = torch.tensor([len(file) for file in files], dtype=torch.int32)
            memory[PIXELS] = byte_tensor(b"".join(files))
        return memory

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        self.contents = Contents.model_validate_json(inflate(memory["index"]))
        self.contents.budget = self.settings.samples or self.contents.budget
        if self.stored:
            files = memory[PIXELS].split(memory["lengths"].tolist())
            for image, file in zip(self.stored, files, strict=True):
                image.webp = file.numpy().tobytes()


def shares(step_sizes: Sequence[int], budget: int) -> list[int]:
    """Share `budget` among the steps by Eq. 1, in whole numbers, leaving none empty if it can."""
    exact = [budget * size / sum(step_sizes) for size in step_sizes]
    given = [0] * len(step_sizes)
    for _ in range(min(budget, sum(step_sizes))):
        given[max(range(len(given)), key=lambda i: (given[i] == 0, exact[i] - given[i]))] += 1
    return given
