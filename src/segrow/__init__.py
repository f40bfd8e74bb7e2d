"""Teach a segmentation model new classes, without the old data and without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segrow.api import Model, load, train
    from segrow.data.sample import Sample
    from segrow.errors import SegrowError
    from segrow.evaluation import evaluate
    from segrow.inspection import inspect
    from segrow.metrics.scores import Scores
    from segrow.predictions.prediction import Prediction
    from segrow.protocol.run import bench
    from segrow.tour import demo

__all__ = [
    "Model",
    "Prediction",
    "Sample",
    "Scores",
    "SegrowError",
    "bench",
    "demo",
    "evaluate",
    "inspect",
    "load",
    "train",
]

# Names are imported on first use, so that `segrow --help` does not wait for torch.
_HOMES = {
    "Prediction": "predictions.prediction",
    "Sample": "data.sample",
    "Scores": "metrics.scores",
    "SegrowError": "errors",
    "bench": "protocol.run",
    "demo": "tour",
    "evaluate": "evaluation",
    "inspect": "inspection",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'segrow' has no attribute '{name}'")
    return getattr(import_module(f"segrow.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
