"""Teach a segmentation model new classes, without the old data and without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segrow.api.adoption import Adopted, adopt
    from segrow.api.demo import demo
    from segrow.api.inspection import inspect
    from segrow.api.learner import Learner
    from segrow.api.loading import evaluate, load
    from segrow.api.model import Model, train
    from segrow.api.predicting import ExportedModel
    from segrow.benchmarking.series import bench
    from segrow.data.readers import add_reader
    from segrow.data.sample import Sample
    from segrow.inference.prediction import Prediction
    from segrow.methods import add_method
    from segrow.methods.base import Component
    from segrow.metrics.scores import Scores
    from segrow.report.writing import write_report
    from segrow.utils.errors import SegrowError
    from segrow.utils.settings import Settings

__all__ = [
    "Adopted",
    "Component",
    "ExportedModel",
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
_MODULES = {
    "Adopted": "api.adoption",
    "Component": "methods.base",
    "ExportedModel": "api.predicting",
    "Learner": "api.learner",
    "Model": "api.model",
    "Prediction": "inference.prediction",
    "Sample": "data.sample",
    "Scores": "metrics.scores",
    "SegrowError": "utils.errors",
    "Settings": "utils.settings",
    "add_method": "methods",
    "add_reader": "data.readers",
    "adopt": "api.adoption",
    "bench": "benchmarking.series",
    "demo": "api.demo",
    "evaluate": "api.loading",
    "inspect": "api.inspection",
    "load": "api.loading",
    "train": "api.model",
    "write_report": "report.writing",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'segrow' has no attribute '{name}'")
    return getattr(import_module(f"segrow.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
