"""The settings of a Mask2Former. The defaults are the published network's."""

from typing import Literal, Self

from pydantic import Field, model_validator

from segrow.data.names import MOST_CLASSES
from segrow.models.network import NetworkSettings
from segrow.utils.settings import Tree

NORM_GROUPS = 32
Form = Literal["selected", "learned", "exclusive", "prompted"]
"""SimCIS's decoder: `selected` queries, anchor boxes, self-attention first, sigmoid classes.
The standard one: `learned` queries, cross-attention first, softmax with no-object.
CoMFormer's, whose masks are `exclusive`: a softmax over the queries.
ECLIPSE's, which is `prompted`: each step adds queries and heads of its own."""
THRESHOLDS = {"selected": 0.3, "learned": 0.8, "exclusive": 0, "prompted": 0}
Overlaps = Literal["score", "lead", "order"]
"""The mask with the best product with its `score`; the same with how clearly one class is in the
`lead`, for selected queries; or the first in the `order` of the scores."""


class Mask2FormerSettings(NetworkSettings):
    form: Form = "selected"
    stop_gradient: bool = True
    """Cut the gradient between the selected features and the decoder."""
    class_from: Literal["query", "cell"] = "query"
    """Whether a selected query's class comes from the `query`, or from its `cell` with a shift from
    each layer. Virtual queries are cells, so they then guard the scores in use."""
    box_prior: bool = False
    """Lower a selected query's mask away from its box, which parts neighbours of one class."""
    peaks: bool = False
    """Select first the cells that outscore their neighbours, so that an object gets few queries."""
    queries: int = Field(100, ge=1, le=1000)
    width: int = Field(256, ge=32, le=1024, multiple_of=NORM_GROUPS)
    mask_width: int = Field(256, ge=8, le=1024)
    heads: int = Field(8, ge=1)
    encoder_layers: int = Field(6, ge=0, le=24)
    encoder_feedforward: int = Field(1024, ge=1, le=8192)
    decoder_layers: int = Field(9, ge=1, le=24)
    decoder_feedforward: int = Field(2048, ge=1, le=8192)
    points: int = Field(12544, ge=4, le=2**18)
    """The number of points at which masks are compared."""
    threshold: float | None = Field(None, ge=0, le=1)
    """The score that a predicted segment needs. By default its form's THRESHOLDS."""
    overlaps: Overlaps = "lead"
    """Who gets a pixel that several masks of a panoptic prediction cover."""
    prompts: int = Field(10, ge=1, le=1000)
    """The fewest queries that a step adds to the prompted form."""
    no_object_scales: tuple[float, float] = (0.4, 0.6)
    """ECLIPSE's delta, for the first step's queries and for later ones."""
    background_score: float = Field(0.5, ge=0)
    """The score that a class needs to beat background, in a semantic prediction."""

    class_room: int = Field(0, ge=0, le=MOST_CLASSES, exclude_if=lambda room: not room)
    """Classes that a selecting decoder has rows for from step 1, as in SimCIS's code. Until its
    class comes, a row is trained as a negative and takes part in the selection loss."""
    as_released: bool = Field(False, exclude_if=lambda flag: not flag)
    """Follow the papers' code in the initial weights, in reading labels bilinearly, in keeping
    cropped-out segments as targets, in treating void as unlabelled, and in padding photos."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError("the number of heads must divide the width")
        if self.class_room and (self.guided or not self.selects):
            raise ValueError("class_room needs the selected form, without class guides")
        return self

    @property
    def selects(self) -> bool:
        return self.form == "selected"

    @property
    def guided(self) -> bool:
        return False

    @property
    def family(self) -> str:
        return f"{self.form}-query"

    @property
    def for_prediction(self) -> Tree:
        keys = {"threshold", "overlaps", "background_score", "no_object_scales"}
        return self.model_dump(mode="json", include=keys)


class FrozenMask2FormerSettings(Mask2FormerSettings):
    size: int = Field(336, ge=28, le=2048)
    """Every image is resized to a square of this side, a multiple of the backbone's patch."""
    retention: float = Field(40, ge=0)
    """The weight of a loss that keeps the backbone's features recoverable from selected queries.
    Without it, step 1 erases what sets future classes apart from background."""
    class_guides: bool = True
    """Give each class a prompt for the decoder, and let it read scores and a mask straight from
    the backbone. It can then be fitted without moving the weights that other classes rely on."""

    @property
    def guided(self) -> bool:
        return self.class_guides and self.selects and self.class_from == "cell"
