"""What the engine needs from a network, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from segrow.settings import Settings


class NetworkSettings(Settings):
    """What is fixed when a model is first trained."""

    backbone: str
    """A timm model name."""
    weights: str | None = None
    """A local file with the backbone's weights, to use instead of the hub's."""
    pretrained: bool = True
    short_side: int | None = Field(512, ge=32)
    """Larger images are shrunk to this short side for training and prediction."""


class PixelOutput(NamedTuple):
    """The output of a per-pixel network."""

    logits: Tensor
    """(B, 1 + classes, H / stride, W / stride) in fp32. Row 0 is "unlabelled"."""


class Network(nn.Module, ABC):
    """Maps uint8 RGB images (B, 3, H, W) to its family's output.

    Its classifier has one row for "unlabelled", then one row a class in the order of learning.
    """

    family: ClassVar[str]
    backbone: nn.Module
    classifier: nn.Module

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def grow(self, count: int) -> None:
        """Add rows for `count` new classes."""

    @abstractmethod
    def label(self, image: Tensor, size: tuple[int, int], rows: Sequence[int]) -> Tensor:
        """Give each pixel of one image (3, h, w) the best of `rows`, as a position in `rows`.

        The result has the (height, width) of `size`.
        """
