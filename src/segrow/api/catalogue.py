"""`list`: the models, methods and recipes that there are."""

from segrow.benchmarking.recipes import recipe_names
from segrow.methods import methods_for
from segrow.models import ARCHITECTURES
from segrow.training.config import StepConfig
from segrow.utils.errors import SegrowError


def catalogue() -> dict[str, object]:
    """Every model with its methods, and every recipe, as `list --json` prints them."""
    models = {}
    for model, architecture in ARCHITECTURES.items():
        usual = StepConfig.resolve({"model": model}, first=True)
        methods = [name for name in methods_for(usual.network.family) if _fits(model, name)]
        models[model] = {
            "tasks": architecture.tasks,
            "default": usual.method_name,
            "methods": methods,
        }
    return {"models": models, "recipes": recipe_names()}


def _fits(model: str, method: str) -> bool:
    try:
        StepConfig.resolve({"model": model, "method": method}, first=True)
    except SegrowError:
        return False
    return True
