"""A bounded store of labelled pixels, shared between the steps by their sizes (SAF Eq. 1)."""

import io
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, Field
from torch import Tensor

from segrow.data.sample import IGNORE, Labels, Sample, Segment
from segrow.methods.component import PIXELS, Component, Step, byte_tensor, inflate
from segrow.settings import Settings

DEFAULT_BUDGET = 128
OPAQUE = 255


class StoredImage(BaseModel):
    """Part of a frame as one WebP file, whose alpha channel holds the labels.

    IGNORE pixels are transparent, and their colours are not stored.
    """

    id: str
    frame: tuple[int, int]
    """The whole frame's (height, width)."""
    corner: tuple[int, int]
    """The stored part's (top, left) in it."""
    segments: tuple[Segment, ...]
    labelled: tuple[str, ...]
    centroid: tuple[float, float] | None = None
    """The anchor's (x, y) in the frame, for SAF."""
    webp: bytes = Field(b"", exclude=True)

    @classmethod
    def pack(cls, sample: Sample, quality: int | None = None) -> "StoredImage":
        """Store all but the IGNORE pixels: exactly, or at a WebP `quality`. Labels stay exact."""
        labels = sample.labels
        kept = labels.ids != IGNORE
        alpha = np.where(kept, OPAQUE - 1 - labels.ids, 0).clip(min=0).astype(np.uint8)
        picture = Image.fromarray(np.dstack([sample.image * kept[..., None], alpha]))
        box = picture.getbbox() or (0, 0, 1, 1)
        file = io.BytesIO()
        picture.crop(box).save(file, "WEBP", lossless=quality is None, quality=quality or 80)
        return cls(
            id=sample.id,
            frame=(picture.height, picture.width),
            corner=(box[1], box[0]),
            segments=labels.segments,
            labelled=tuple(sorted(labels.labelled)),
            webp=file.getvalue(),
        )

    def unpack(self) -> Sample:
        with Image.open(io.BytesIO(self.webp), formats=["WEBP"]) as picture:
            pixels = np.asarray(picture.convert("RGBA"))
        alpha = pixels[..., 3].astype(np.int16)
        ids = np.where(alpha > 0, OPAQUE - 1 - alpha, IGNORE).astype(np.int16)
        labels = Labels(ids, self.segments, frozenset(self.labelled))
        return Sample(self.id, pixels[..., :3] * (alpha > 0)[..., None], labels)

    def keeping(self, names: Mapping[str, str]) -> "StoredImage | None":
        """With classes renamed, and the pixels of all others erased. None if none is left."""
        part = self.unpack()
        erased = part.labels.mask_of({s.name for s in self.segments}.difference(names))
        labels = part.labels.relabel(names)
        ids = np.where(erased, IGNORE, labels.ids)
        if not (ids >= 0).any():
            return None
        packed = StoredImage.pack(Sample(self.id, part.image, replace(labels, ids=ids)))
        corner = (self.corner[0] + packed.corner[0], self.corner[1] + packed.corner[1])
        placed = {"frame": self.frame, "corner": corner, "centroid": self.centroid}
        return packed.model_copy(update=placed)


class Shelf(BaseModel):
    """What is left of one step. The images are in random order, so any start is a fair draw."""

    step_size: int
    images: list[StoredImage]


class Contents(BaseModel):
    budget: int = DEFAULT_BUDGET
    shelves: list[Shelf] = []
    anchor: str | None = None
    """The class that the centroids are of."""


class MemorySettings(Settings):
    samples: int | None = Field(None, ge=1)
    """Images in the memory, of all steps together. By default as many as before, at first 128."""
    quality: int | None = Field(None, ge=1, le=100)
    """A WebP quality for lossy storage. By default storage is lossless."""


class ImageMemory(Component):
    """Base of the components that keep pixels."""

    keeps_memory = True
    settings: MemorySettings

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__(settings)
        self.contents = Contents()

    @property
    def stored(self) -> list[StoredImage]:
        return [image for shelf in self.contents.shelves for image in shelf.images]

    def store(self, step: Step, pack: Callable[[int], StoredImage | None]) -> None:
        """Draw the step's share among the samples that `pack` accepts, and make room for it."""
        contents = self.contents
        contents.budget = self.settings.samples or contents.budget
        sizes = [*(shelf.step_size for shelf in contents.shelves), len(step.samples)]
        *old_shares, share = shares(sizes, contents.budget)
        packed = map(pack, step.rng().permutation(len(step.samples)).tolist())
        if images := list(islice(filter(None, packed), share)):
            for shelf, kept in zip(contents.shelves, old_shares, strict=True):
                del shelf.images[kept:]
            contents.shelves.append(Shelf(step_size=len(step.samples), images=images))

    def forget(self, rows: Sequence[int], names: Mapping[str, str]) -> None:
        contents = self.contents
        contents.anchor = names.get(contents.anchor or "")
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
        if self.stored:
            files = memory[PIXELS].split(memory["lengths"].tolist())
            for image, file in zip(self.stored, files, strict=True):
                image.webp = file.numpy().tobytes()


def shares(step_sizes: Sequence[int], budget: int) -> list[int]:
    """Eq. 1 in whole numbers that sum to `budget`. While it lasts, no step is left with none."""
    exact = [budget * size / sum(step_sizes) for size in step_sizes]
    given = [0] * len(step_sizes)
    for _ in range(min(budget, sum(step_sizes))):
        given[max(range(len(given)), key=lambda i: (given[i] == 0, exact[i] - given[i]))] += 1
    return given
