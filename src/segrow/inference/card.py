"""What prediction knows of a model, and what the user may ask of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from segrow.data.images import USUAL_RENDERING, Colour
from segrow.data.rendering import Rendering
from segrow.data.sample import Task
from segrow.inference.colours import class_colours
from segrow.inference.parting import Parting
from segrow.inference.scales import View
from segrow.inference.sizing import Sizing
from segrow.utils.settings import Settings

Scores = Literal["logits", "weights"]
"""Class scores become probabilities by a softmax, or by being divided by their sum."""


@dataclass(frozen=True)
class ModelCard:
    """All that prediction needs to know of a model, apart from its network."""

    classes: tuple[str, ...]
    positions: tuple[int, ...]
    """For each map of class scores, its class's position in `classes`. An exported network that
    finds segments has no such maps."""
    sizing: Sizing
    task: Task = "semantic"
    things: tuple[str, ...] = ()
    photos: Rendering = USUAL_RENDERING
    scores: Scores = "logits"
    finds_segments: bool = False
    """Whether the network gives the segments. Otherwise they are parts of the class mask."""
    views: tuple[View, ...] = ()
    partings: tuple[Parting, ...] = ()
    base: tuple[str, ...] = ()
    """The classes of the first step."""
    category_ids: dict[str, int] = field(default_factory=dict)
    colours: dict[str, Colour] = field(default_factory=dict)
    """Those that are settled, by the data's table or by an edit."""

    @property
    def palette(self) -> list[Colour]:
        return class_colours(self.classes, self.colours)


class Options(Settings):
    """What a user may change about a prediction."""

    threshold: Mapping[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """A named class gets the pixels where it is at least this probable, and no others."""
    min_area: int = Field(default=0, ge=0)
    """Connected parts of fewer pixels are given to their surroundings."""
    scale: float | None = Field(default=None, gt=0, le=16)
    """The factor by which photos are resized for the network."""
