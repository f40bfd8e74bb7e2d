"""Teach a segmentation model new classes, without the old data and without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segrow.adoption import Adopted, adopt
    from segrow.api import Model, load, train
    from segrow.data.readers import add_reader
    from segrow.data.sample import Sample
    from segrow.errors import SegrowError
    from segrow.evaluation import evaluate
    from segrow.evidence.pages import write_report
    from segrow.inspection import inspect
    from segrow.learner import Learner
    from segrow.methods import add_method
    from segrow.methods.component import Component
    from segrow.metrics.scores import Scores
    from segrow.predictions.prediction import Prediction
    from segrow.protocol.series import bench
    from segrow.settings import Settings
    from segrow.tour import demo

__all__ = [
    "Adopted",
    "Component",
    "Learner",
    "Model",
    "Prediction",
    "Sample",
    "Scores",
    "SegrowError",
    "Settings",
    "add_method",
    "add_reader",
    "adopt",
    "bench",
    "demo",
    "evaluate",
    "inspect",
    "load",
    "train",
    "write_report",
]

# Names are imported on first use, so that `segrow --help` does not wait for torch.
_HOMES = {
    "Adopted": "adoption",
    "write_report": "evidence.pages",
    "adopt": "adoption",
    "Component": "methods.component",
    "Learner": "learner",
    "Settings": "settings",
    "add_method": "methods",
    "add_reader": "data.readers",
    "Prediction": "predictions.prediction",
    "Sample": "data.sample",
    "Scores": "metrics.scores",
    "SegrowError": "errors",
    "bench": "protocol.series",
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
