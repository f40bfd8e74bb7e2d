"""The work on one photo, as a list of edits that can be undone."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from segrow.data.rle import Region, Size, from_coco, to_coco
from segrow.data.sample import values_in
from segrow.labelling.prompts import painted, resized
from segrow.labelling.sam import Box, Mask, Point
from segrow.utils.files import digest

IGNORED = 255

Status = Literal["open", "finished", "skipped"]

_region = lru_cache(256)(from_coco)


class Item(BaseModel):
    """An object on the canvas, or a proposal of one."""

    model_config = ConfigDict(frozen=True)

    id: str
    label: int
    """Its class's position in the project's list."""
    counts: str
    """Its mask, in COCO's run-length text."""
    rejected: bool = False
    """It is kept only so that nothing is proposed in its place."""
    points: tuple[Point, ...] = ()
    box: Box | None = None
    choice: int | None = None
    """While it is what one click gave, its place among SAM's outlines for that click."""

    @classmethod
    def of(cls, mask: Mask, label: int, **prompt: Any) -> Self:
        counts = to_coco(mask)
        return cls(id=digest([counts, label])[:12], label=label, counts=counts, **prompt)

    def region(self, canvas: Size) -> Region:
        return _region(self.counts, canvas)

    def mask(self, canvas: Size) -> Mask:
        return painted(self.region(canvas), canvas)

    def reshaped(self, mask: Mask, **prompt: Any) -> Self:
        changes = {"counts": to_coco(mask), "choice": None, "rejected": not mask.any()}
        return self.model_copy(update=changes | prompt)


class Edit(BaseModel):
    items: list[Item] = []
    """They replace those with the same ids."""
    status: Status = "open"
    checked: int = 0
    """On finishing: how many of the project's classes were named, and so were looked for."""
    undecided: list[Item] = []
    """On finishing: the proposals that were neither accepted nor rejected."""


class Draft(BaseModel):
    """Finishing and skipping are edits too, so a photo is finished only until its next change."""

    name: str
    stem: str
    """Of its files in the data set."""
    number: int
    """Its place in the order of labelling."""
    size: Size
    canvas: Size
    edits: list[Edit] = []
    undone: list[Edit] = []

    @property
    def last(self) -> Edit:
        return self.edits[-1] if self.edits else Edit()

    @property
    def items(self) -> dict[str, Item]:
        return {item.id: item for edit in self.edits for item in edit.items}

    @property
    def objects(self) -> list[Item]:
        """Later ones cover earlier ones."""
        return [item for item in self.items.values() if not item.rejected]

    def edited(self, edit: Edit) -> Self:
        return self.model_copy(update={"edits": [*self.edits, edit], "undone": []})

    def undo(self) -> Self:
        moved = self.edits[-1:]
        return self.model_copy(update={"edits": self.edits[:-1], "undone": self.undone + moved})

    def redo(self) -> Self:
        moved = self.undone[-1:]
        return self.model_copy(update={"edits": self.edits + moved, "undone": self.undone[:-1]})

    def was_checked_for(self, labels: Iterable[int]) -> bool:
        return all(label < self.last.checked for label in labels)

    def mask(self, values: Mapping[int, int]) -> NDArray[np.uint8]:
        """At the photo's own size, given each label's value.

        What may yet hold an object is ignored: undecided proposals, and all the background if a
        class came after the photo was finished.
        """
        codes = np.zeros(self.canvas, np.uint8)
        layers = [(item, IGNORED) for item in self.last.undecided]
        for item, value in [*layers, *((one, values[one.label]) for one in self.objects)]:
            region = item.region(self.canvas)
            region.within(codes)[region.mask] = value
        mask = np.full(self.size, 0 if self.was_checked_for(values) else IGNORED, np.uint8)
        for value in filter(None, values_in(codes)):
            mask[resized(codes == value, self.size)] = value
        return mask
