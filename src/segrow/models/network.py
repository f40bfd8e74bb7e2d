"""The contract of a network, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from segrow.data.images import USUAL_RENDERING, Pixels
from segrow.data.rendering import Rendering
from segrow.data.sample import Labels, Task
from segrow.inference.card import Scores
from segrow.inference.sizing import Sizing
from segrow.utils.settings import Settings, Tree


class NetworkSettings(Settings):
    """What is fixed when a model is first trained."""

    trains_on: ClassVar[Literal["crops", "patches"]] = "crops"
    """What the network's training batches are made of."""

    backbone: str
    """The backbone's name in timm."""
    weights: str | None = None
    """A local file with the backbone's weights, to use instead of the hub's."""
    revision: str | None = Field(None, pattern=r"^\w[\w.-]*$")
    """The commit of the backbone's repository on the hub. Training records the one that it used."""
    pretrained: bool = True
    short_side: int | None = Field(512, ge=32)
    """Larger images are shrunk to this short side for training and prediction."""
    enlarge: bool = False
    """Also bring smaller images up to `short_side`."""
    photos: Rendering = USUAL_RENDERING
    """How deep photos, and those with other bands than red, green and blue, are read."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> Tree:
        """Runs and checkpoints hold digests of the dump, which unused keys must not change."""
        unused = {"revision": not self.revision, "photos": self.photos == USUAL_RENDERING}
        return {key: value for key, value in dump(self).items() if not unused.get(key)}

    @property
    def family(self) -> str:
        """Which methods fit the network."""
        return "per-pixel"

    @property
    def for_prediction(self) -> Tree:
        """The settings that training never reads."""
        return {}


class PixelOutput(NamedTuple):
    """The output of a per-pixel network."""

    logits: Tensor
    """(B, 1 + classes, H / stride, W / stride) in fp32. Row 0 is "unlabelled"."""


class ClassScores(NamedTuple):
    """What a network makes of the core of one image."""

    maps: Tensor
    """(rows, y, x), at any resolution."""
    features: Tensor | None = None
    """From a network that tiles: (rows, columns, channels), the later half the most abstract."""


class Segments(NamedTuple):
    """The segments of one image, which do not overlap."""

    ids: Tensor
    """(H, W): each pixel's position in `rows`, or UNLABELLED."""
    rows: Tensor
    """Each segment's row in the classifier, or 0 for one that was dropped."""
    scores: Tensor
    """The probability of each segment's class."""


class Network(nn.Module, ABC):
    """Maps uint8 RGB images (B, 3, H, W) to its family's output.

    Its classifier has one row for "unlabelled", then one row a class in the order of learning.
    """

    backbone: nn.Module
    stride: int
    """To predict, an image is padded to a multiple of this, as training crops are."""
    scores: Scores = "logits"
    finds_segments: bool = False
    """Whether it has `segments`. Otherwise the objects are found in its class mask."""
    input_side: int | None = None
    """If set, it takes whole images resized to a square of this side, and never crops."""
    recomputes: bool = False
    """Whether, in training, its large parts drop their activations until the backward pass."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.settings.short_side, self.settings.enlarge, self.input_side, self.stride)

    def working_size(self, image: Pixels) -> tuple[int, int]:
        """The (height, width) that `image` is resized to, for training and for prediction."""
        return self.sizing.working(image.shape[:2])

    def training_output(self, inputs: Any) -> Any:
        """The output on a training batch, whose form `settings.trains_on` names."""
        return self(inputs)

    def targets(self, labels: Labels, task: Task, things: frozenset[str]) -> Labels:
        """A crop's labels in the form that the network's loss takes."""
        return labels

    def distilled_parts(self) -> list[nn.Module]:
        """The modules whose outputs feature distillation compares, or for a ReLU its input."""
        return []

    def run_part(self, part: nn.Module, *inputs: Any) -> Any:
        if self.training and self.recomputes:
            return checkpoint(part, *inputs, use_reentrant=False, preserve_rng_state=False)
        return part(*inputs)

    @abstractmethod
    def class_parameters(self) -> list[nn.Parameter]:
        """The parameters of the classifier."""

    @abstractmethod
    def grow(self, count: int) -> None:
        """Add rows for `count` new classes."""

    def grow_to_fit(self, counts: Sequence[int], weights: Mapping[str, Tensor]) -> None:
        """Take the shape of stored `weights`, whose later steps added `counts` classes."""
        for count in counts:
            self.grow(count)

    @abstractmethod
    def class_scores(
        self, image: Tensor, core: Sequence[Tensor], rows: Sequence[int]
    ) -> ClassScores:
        """The scores of `rows` for an image (3, h, w) of whole cells.

        They cover the `core`'s rows and columns of cells, which are all unless `sizing` tiles.
        """

    def segments(self, image: Tensor, padding: Tensor) -> Segments:
        """The segments of an image (3, h, w), at the size of a map that marks its `padding`."""
        raise NotImplementedError


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw initial weights repeatably, without disturbing the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
