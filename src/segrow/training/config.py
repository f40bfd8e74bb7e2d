"""The settings of one training step, resolved from defaults, presets and the user's choices."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, create_model, field_validator

from segrow.data.names import find_classes
from segrow.data.sample import Task
from segrow.methods import (
    BEST_METHODS,
    Method,
    all_components,
    best_method,
    default_model,
    find_method,
    method_defaults,
    tuned,
)
from segrow.methods.base import Component
from segrow.models import Architecture, find_architecture
from segrow.models.network import NetworkSettings
from segrow.models.precision import Precision
from segrow.utils.distributed import process_group
from segrow.utils.errors import SegrowError
from segrow.utils.settings import Settings, Tree, merge, validate

LARGEST_AUTOMATIC_CROP = 256
STAGES = ("first", "later")


class TrainingSettings(Settings):
    """Fields without a default take one from the architecture."""

    task: Task = "semantic"
    seed: int = Field(0, ge=0, lt=2**32)
    domain: str = Field("", exclude_if=lambda name: not name)
    """Names the kind of the step's images, such as `night`. `graft` keeps each kind in memory."""
    iterations: PositiveInt | None = None
    """The number of updates. By default enough for `epochs`, and at least `fewest_iterations`."""
    fewest_iterations: PositiveInt = 120
    epochs: PositiveFloat
    batch_size: PositiveInt
    crop: int | None = Field(None, ge=48, le=4096)
    """The side of a training crop. By default 256, or the images' usual short side if less."""
    scale: float | None = Field(None, gt=0, le=16, exclude_if=lambda scale: scale is None)
    """The factor by which photos are resized. By default the network's own sizing decides, unless
    that would shrink a class's objects below a patch."""
    scales: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)
    augmentation: Literal["usual", "mask2former"] = Field(
        "usual", exclude_if=lambda kind: kind == "usual"
    )
    """With `mask2former`, as in its code: the short side is the crop times one of the tenths within
    `scales`, colours vary as SSD's do whatever the jitters are, and padding is below and right."""
    jitter: float = Field(0.3, ge=0, lt=1)
    """How far brightness and contrast vary."""
    colour_jitter: float = Field(0, ge=0, le=1)
    """How far saturation and hue vary."""
    balance: float = Field(0, ge=0, le=1)
    """Weights each class's pixels by its share of the batch to the power of minus this."""
    oversampling: float = Field(0, ge=0, le=1)
    """Patches are drawn by their classes' shares of the data to the power of minus this."""
    dropout: float = Field(0, ge=0, lt=1)
    """The share of a patch's feature that is dropped in training."""
    distinct_patches: PositiveInt | None = Field(None, exclude_if=lambda count: count is None)
    """The most patches that a dino model trains on. By default 250,000."""
    trial_share: float = Field(0, ge=0, le=0.5)
    """The share of the photos that each trial of `learn` leaves out, if no split is held out."""
    class_weight: PositiveFloat | None = None
    """The weight of a query network's class loss. By default 4 for selected queries, else 2."""
    optimizer: Literal["adamw", "sgd", "nesterov"] = "adamw"
    learning_rate: PositiveFloat
    backbone_rate: float = Field(1, ge=0)
    """The backbone's learning rate, as a multiple of `learning_rate`."""
    classifier_rate: PositiveFloat = 1
    weight_decay: float = Field(1e-4, ge=0)
    decay_vectors: bool | Literal["biases"] = True
    """Whether weight decay also applies to norms, biases and embeddings. With `biases`, as in
    Mask2Former's code, it spares only the norms and the query decoder's embeddings."""
    clip_norm: PositiveFloat | None = None
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the iterations over which the learning rate rises."""
    drops: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()
    """Shares of the iterations at which the rate falls tenfold. With none, the schedule is poly."""
    freeze_batch_norm: bool = False
    device: str = "auto"
    devices: int | None = Field(None, ge=1, le=64)
    """Processes on this host, which share each batch. By default one, or what torchrun started."""
    recompute: bool = False
    """Save memory by computing a Mask2Former's backbone and encoder again for the gradient."""
    compile: bool = False
    """Train the network through `torch.compile`."""
    precision: Precision = "auto"

    @field_validator("scales")
    @classmethod
    def _ordered(cls, scales: tuple[float, float]) -> tuple[float, float]:
        if scales[0] > scales[1]:
            raise ValueError("the smaller scale comes first")
        return scales


@dataclass(frozen=True)
class StepConfig:
    model: str
    architecture: Architecture
    network: NetworkSettings
    method_name: str
    method: Method
    sections: Mapping[str, Settings]
    """Each component's settings, by its name."""
    training: TrainingSettings

    @classmethod
    def resolve(
        cls,
        given: Mapping[str, Any],
        *,
        first: bool,
        preset: Callable[[str], Tree] = lambda family: {},
    ) -> "StepConfig":
        """Check `given` and fill in the rest.

        From the weakest: the defaults and their tuning, a recipe's `preset` for the network's
        family, `given`, and the settings that define the method.
        """
        tree = merge(given)
        asked = tree.pop("method", None)
        model = str(tree.pop("model", default_model(tree.get("task"), [str(asked)])))
        architecture = find_architecture(model)

        def layered(*layers: Mapping[str, Any]) -> Tree:
            layers = (architecture.defaults, *layers)
            staged = (for_stage(merge(layer), first=first) for layer in layers)
            return merge(*staged, tree)

        # The method depends on the network's family, and may change that to a related one.
        usual = _family(architecture, layered(preset("")))
        method_name = str(asked or best_method(model, usual))
        family = _family(architecture, layered(method_defaults(method_name, usual), preset("")))
        # A family that does not exist comes from a bad setting, which validation names.
        method = find_method(method_name, family) if family in BEST_METHODS else Method()
        chosen = layered(
            architecture.by_family.get(family, {}),
            *(one for kind in method.components for one in tuned(kind.tuning, model, family)),
            method.defaults,
            *tuned(method.tuning, model, family),
            preset(family),
        )
        chosen = merge(chosen, for_stage(merge(method.settings), first=first))
        values = dict(validate(_schema(architecture), chosen, ("model", "method")))
        network = values["network"]
        used = {kind.name: values[kind.name] for kind in method.components}
        training = TrainingSettings(**{key: values[key] for key in TrainingSettings.model_fields})
        if training.task not in architecture.tasks:
            raise SegrowError(f"{model} cannot tell objects apart. Choose another model.")
        return cls(model, architecture, network, method_name, method, used, training)

    def components(self) -> list[Component]:
        return [kind(self.sections[kind.name]) for kind in self.method.components]

    def check_classes(self, known: Sequence[str]) -> None:
        """Refuse settings that name a class outside `known`."""
        for name, section in self.sections.items():
            find_classes(section.named_classes(), known, f"the {name} settings")

    def sized_for(self, sizes: Sequence[tuple[int, int]]) -> "StepConfig":
        """Settle the iterations and the crop for images of these (height, width).

        The batch grows until the processes can share it evenly.
        """
        training = self.training
        batch_size = math.ceil(training.batch_size / process_group().size) * process_group().size
        iterations = math.ceil(training.epochs * len(sizes) / batch_size)
        usual_side = median_low(min(size) for size in sizes)
        side = min(usual_side, self.network.short_side or usual_side, LARGEST_AUTOMATIC_CROP)
        return self.with_training(
            batch_size=batch_size,
            iterations=training.iterations or max(iterations, training.fewest_iterations),
            crop=training.crop or max(64, side // 32 * 32),
        )

    def with_training(self, **changes: Any) -> "StepConfig":
        return replace(self, training=self.training.model_copy(update=changes))

    def as_json(self) -> Tree:
        """All that decides the step's result, apart from the network's own settings."""
        sections = {
            name: section.model_dump(mode="json") for name, section in self.sections.items()
        }
        return self.training.model_dump(mode="json", exclude={"device", "devices"}) | sections


def _family(architecture: Architecture, settings: Tree) -> str:
    network = settings["network"] if isinstance(settings["network"], Mapping) else {}
    return architecture.settings.model_construct(**network).family


def _schema(architecture: Architecture) -> type[TrainingSettings]:
    """The training settings, with a section for the network and one for each component."""
    kinds = {name: kind.settings_type for name, kind in all_components().items()}
    fields: Any = {name: (kind, kind()) for name, kind in kinds.items()}
    network = (architecture.settings, ...)
    return create_model("Step", __base__=TrainingSettings, network=network, **fields)


def for_stage(tree: Mapping[str, Any], *, first: bool) -> Tree:
    """The settings of every step, under those in the section `first` or `later`."""
    stage = STAGES[not first]
    if not isinstance(tree.get(stage, {}), Mapping):
        raise SegrowError(f"'{stage}' is a section. Write {stage}.iterations=100, for one.")
    return merge({k: value for k, value in tree.items() if k not in STAGES}, tree.get(stage, {}))
