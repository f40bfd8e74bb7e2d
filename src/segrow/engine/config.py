"""The settings of one training step, resolved from defaults, presets and the user's choices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, create_model, field_validator

from segrow.data.names import find_classes
from segrow.methods import Method, all_components, find_method
from segrow.models import DEFAULT_ARCHITECTURE, Architecture, find_architecture
from segrow.models.network import NetworkSettings
from segrow.models.precision import Precision
from segrow.settings import Settings, Tree, merge, validate

LARGEST_AUTOMATIC_CROP = 256
FIRST_STEP = {"learning_rate": 2e-3, "freeze_batch_norm": False, "epochs": 30}
LATER_STEPS = {"learning_rate": 1e-3, "freeze_batch_norm": True, "epochs": 20}
FEWEST_AUTOMATIC_ITERATIONS = 150


class TrainingSettings(Settings):
    task: Literal["semantic"] = "semantic"
    seed: int = Field(0, ge=0, lt=2**32)
    iterations: PositiveInt | None = None
    """By default, enough for `epochs`."""
    epochs: PositiveFloat
    batch_size: PositiveInt = 4
    crop: int | None = Field(None, ge=48, le=4096)
    """By default 256, or the images' usual short side if that is less."""
    scales: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)
    jitter: float = Field(0.3, ge=0, lt=1)
    """How far brightness and contrast vary."""
    balance: float = Field(0, ge=0, le=1)
    """Weights each class's pixels by its share of the batch to the power of minus this."""
    optimizer: Literal["adamw", "sgd", "nesterov"] = "adamw"
    learning_rate: PositiveFloat
    backbone_rate: float = Field(0.1, ge=0)
    """The backbone's learning rate, as a share of `learning_rate`."""
    classifier_rate: PositiveFloat = 10
    weight_decay: float = Field(1e-4, ge=0)
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the iterations over which the learning rate rises."""
    freeze_batch_norm: bool
    device: str = "auto"
    devices: Literal[1] = 1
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
    def resolve(cls, given: Mapping[str, Any], *, first: bool) -> "StepConfig":
        """Check `given` and fill in the rest. A method's own settings win over `given`."""
        tree = merge(given)
        model = str(tree.pop("model", DEFAULT_ARCHITECTURE))
        architecture = find_architecture(model)
        method_name = str(tree.pop("method", architecture.method))
        method = find_method(method_name, architecture.network.family)
        kinds = {name: kind.settings_type for name, kind in all_components().items()}
        fields: Any = {name: (kind, kind()) for name, kind in kinds.items()}
        schema = create_model(
            "Step", __base__=TrainingSettings, network=(architecture.settings, ...), **fields
        )
        defaults = FIRST_STEP if first else LATER_STEPS
        layers = merge(defaults, {"network": architecture.defaults}, tree, method.settings)
        values = dict(validate(schema, layers, elsewhere=("model", "method")))
        sections = {name: values.pop(name) for name in kinds}
        used = {kind.name: sections[kind.name] for kind in method.components}
        network = values.pop("network")
        training = TrainingSettings(**values)
        return cls(model, architecture, network, method_name, method, used, training)

    def check_classes(self, known: Sequence[str]) -> None:
        """Refuse settings that name a class outside `known`."""
        for name, section in self.sections.items():
            find_classes(section.named_classes(), known, f"the {name} settings")

    def sized_for(self, sizes: Sequence[tuple[int, int]]) -> "StepConfig":
        """Settle the iterations and the crop for images of these (height, width)."""
        training = self.training
        iterations = math.ceil(training.epochs * len(sizes) / training.batch_size)
        usual_side = median_low(min(size) for size in sizes)
        side = min(usual_side, self.network.short_side or usual_side, LARGEST_AUTOMATIC_CROP)
        return self.with_training(
            iterations=training.iterations or max(iterations, FEWEST_AUTOMATIC_ITERATIONS),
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
