"""What the page can do to a photo. Each action makes the photo's next draft."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import BaseModel, Field

from segrow.labelling.drafts import Draft, Edit, Item
from segrow.labelling.prompts import Outliner, innermost
from segrow.labelling.sam import Mask, Point
from segrow.utils.errors import SegrowError

MOST_POINTS, MOST_STROKE_POINTS = 16, 10_000
COVERED = 0.5
"""A proposal is not shown once this share of it has been labelled or rejected."""

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
Place = tuple[Coordinate, Coordinate]
"""x and y on the canvas."""
Label = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Context:
    """All that an action may look at."""

    draft: Draft
    class_count: int
    proposals: Sequence[Item]
    """The newest."""
    ever_proposed: Mapping[str, Item]
    """By id. A refit may replace a proposal while the click on it is on its way."""
    prepared: Outliner | None
    """Only an action that `uses_sam` waits until there is one."""

    def outliner(self) -> Outliner:
        assert self.prepared
        return self.prepared

    def point(self, place: Place, *, inside: bool = True) -> Point:
        x, y = np.clip(place, 0, np.subtract(self.draft.canvas[::-1], 1)).tolist()
        return Point(x, y, inside)

    def item(self, id: str) -> Item:
        if not (found := self.draft.items.get(id) or self.ever_proposed.get(id)):
            raise SegrowError("That object is no longer there.")
        return found

    def with_items(self, *items: Item) -> Draft:
        if any(item.label >= self.class_count for item in items):
            raise SegrowError("Name a class first.")
        return self.draft.edited(Edit(items=list(items))) if items else self.draft

    def with_new(self, mask: Mask, label: int, **prompt: object) -> Draft:
        if not mask.any():
            raise SegrowError("No object was found there. Try a box, or the brush.")
        return self.with_items(Item.of(mask, label, **prompt))


def undecided(draft: Draft, proposals: Sequence[Item]) -> list[Item]:
    """The proposals in places on which the draft says nothing yet."""
    items, canvas = draft.items, draft.canvas
    decided = {label: np.zeros(canvas, bool) for label in {one.label for one in proposals}}
    for item in items.values():
        if item.label in decided:
            region = item.region(canvas)
            region.within(decided[item.label])[region.mask] = True

    def is_open(proposal: Item) -> bool:
        region = proposal.region(canvas)
        covered = np.count_nonzero(region.within(decided[proposal.label]) & region.mask)
        return proposal.id not in items and bool(covered < COVERED * np.count_nonzero(region.mask))

    return [proposal for proposal in proposals if is_open(proposal)]


class BaseAction(BaseModel):
    uses_sam: ClassVar[bool] = False


class Click(BaseAction):
    """Outline the object at a point."""

    uses_sam = True
    kind: Literal["click"] = "click"
    at: Place
    label: Label

    def apply(self, context: Context) -> Draft:
        point = context.point(self.at)
        best = next(context.outliner().at_points([point]))
        return context.with_new(best.mask, self.label, points=[point], choice=0)


class Drag(BaseAction):
    """Outline the object that fills a box."""

    uses_sam = True
    kind: Literal["box"] = "box"
    corners: tuple[Place, Place]
    label: Label

    def apply(self, context: Context) -> Draft:
        corners = np.clip(self.corners, 0, context.draft.canvas[::-1])
        left, top, right, bottom = np.sort(corners, axis=0).ravel().tolist()
        box = left, top, right, bottom
        return context.with_new(context.outliner().in_box(box).mask, self.label, box=box)


class Cycle(BaseAction):
    """Take SAM's next reading of the click that made an object: a part, or a larger whole."""

    uses_sam = True
    kind: Literal["cycle"] = "cycle"
    id: str

    def apply(self, context: Context) -> Draft:
        item = context.item(self.id)
        if item.choice is None:
            return context.draft
        found = [one.mask for one in context.outliner().at_points(item.points) if one.mask.any()]
        choice = (item.choice + 1) % len(found)
        return context.with_items(item.reshaped(found[choice], choice=choice))


class Correct(BaseAction):
    """Add the part at a point to an object, or take it away."""

    uses_sam = True
    kind: Literal["correct"] = "correct"
    id: str
    at: Place
    inside: bool

    def apply(self, context: Context) -> Draft:
        item, point = context.item(self.id), context.point(self.at, inside=self.inside)
        mask = item.mask(context.draft.canvas)
        # An accepted proposal or a painted object has no clicks that would tell SAM of it.
        earlier = item.points or ([] if item.box or not mask.any() else [innermost(mask)])
        points = (*earlier, point)[-MOST_POINTS:]
        mask = context.outliner().corrected(mask, points, item.box)
        return context.with_items(item.reshaped(mask, points=points))


class Stroke(BaseAction):
    """Paint onto the object `id` or as a new one, or erase from every object."""

    kind: Literal["stroke"] = "stroke"
    path: list[Place] = Field(min_length=1, max_length=MOST_STROKE_POINTS)
    width: float = Field(gt=0, le=4096)
    label: Label
    id: str | None = None
    erase: bool = False

    def apply(self, context: Context) -> Draft:
        canvas, draft = context.draft.canvas, context.draft
        ink, path = np.zeros(canvas, np.uint8), np.array([self.path[0], *self.path], np.int32)
        cv2.polylines(ink, [path], False, (1,), max(1, round(self.width)))
        stroke = ink.view(bool)
        if not stroke.any():
            return draft
        if self.erase:
            masks = ((item, item.mask(canvas)) for item in draft.objects)
            return context.with_items(
                *(item.reshaped(mask & ~stroke) for item, mask in masks if (mask & stroke).any())
            )
        if self.id is None:
            return context.with_new(stroke, self.label)
        item = context.item(self.id)
        return context.with_items(item.reshaped(item.mask(canvas) | stroke))


class Decide(BaseAction):
    """Accept proposals, or reject proposals and objects."""

    kind: Literal["accept", "reject"]
    ids: list[str] = Field(max_length=1000)

    def apply(self, context: Context) -> Draft:
        verdict = {"rejected": self.kind == "reject"}
        return context.with_items(*(context.item(id).model_copy(update=verdict) for id in self.ids))


class Step(BaseAction):
    kind: Literal["undo", "redo", "finish", "skip"]

    def apply(self, context: Context) -> Draft:
        draft = context.draft
        if self.kind in ("undo", "redo"):
            return draft.undo() if self.kind == "undo" else draft.redo()
        if self.kind == "skip":
            return draft.edited(Edit(status="skipped"))
        if not context.class_count:
            raise SegrowError("Name a class first.")
        left = undecided(draft, context.proposals)
        return draft.edited(Edit(status="finished", checked=context.class_count, undecided=left))


Action = Annotated[
    Click | Drag | Cycle | Correct | Stroke | Decide | Step, Field(discriminator="kind")
]
