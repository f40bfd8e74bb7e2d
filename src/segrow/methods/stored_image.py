"""Labelled pixels as a memory keeps them."""

import io
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from segrow.data.sample import IGNORE, Labels, Sample, Segment

OPAQUE, VOID = 255, 1


class StoredImage(BaseModel):
    """Part of a frame as one WebP file, whose alpha channel holds the labels.

    IGNORE pixels are transparent, and their colours are not stored, unless it is packed `whole`.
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
    def pack(
        cls, sample: Sample, quality: int | None = None, *, whole: bool = False
    ) -> "StoredImage":
        """Store the pixels exactly, or at a WebP `quality`. Labels stay exact."""
        labels = sample.labels
        alpha = np.where(labels.ids == IGNORE, 0, OPAQUE - 1 - labels.ids)
        alpha = np.where(alpha > VOID, alpha, VOID * whole).astype(np.uint8)
        picture = Image.fromarray(np.dstack([sample.image * (alpha > 0)[..., None], alpha]))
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
        ids = np.where(alpha > VOID, OPAQUE - 1 - alpha, IGNORE).astype(np.int16)
        labels = Labels(ids, self.segments, frozenset(self.labelled))
        return Sample(self.id, pixels[..., :3] * (alpha > 0)[..., None], labels)

    def keeping(self, names: Mapping[str, str]) -> "StoredImage | None":
        """A copy with classes renamed and all others erased, or None if no pixel is left."""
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
