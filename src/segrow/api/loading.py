"""`load` and `evaluate`, which import torch only for a model folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from segrow.api.predicting import ExportedModel
from segrow.data.loading import Data, Renames, find_task, open_for_scoring
from segrow.inference.scoring import score_folder
from segrow.metrics.scores import Scores
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike
from segrow.utils.hub import found_or_fetched
from segrow.utils.workspace.folders import current

if TYPE_CHECKING:
    from segrow.api.model import Model


def load(
    path: PathLike,
    *,
    device: str = "auto",
    weights: PathLike | None = None,
    bands: str | Sequence[int] | None = None,
) -> "Model | ExportedModel":
    """A model folder, an exported file, or a name like `owner/model` on the Hugging Face hub.

    `weights` is the new place of a folder's frozen backbone. `bands`, counted from 1, are those of
    a photo that it is to see as red, green and blue, in place of the ones that it was trained on.
    """
    if _is_exported(found := found_or_fetched(path)):
        if weights:
            raise SegrowError(f"{found} holds its backbone, so it takes no --weights.")
        return ExportedModel(found, device, bands)
    from segrow.api import model

    return model.load(found, device=device, weights=weights, bands=bands)


def evaluate(
    path: PathLike,
    data: Data,
    *,
    map: Renames = None,
    split: str | None = None,
    task: str | None = None,
    device: str = "auto",
    weights: PathLike | None = None,
    bands: str | Sequence[int] | None = None,
    **options: Any,
) -> Scores:
    """Score a model, or a folder of predictions that segrow or another tool wrote."""
    path = found_or_fetched(path)
    if _is_exported(path) or current(path / "manifest.json").exists():
        model = load(path, device=device, weights=weights, bands=bands)
        return model.evaluate(data, map=map, split=split, task=task, **options)
    if asked := [name.replace("_", "-") for name, value in options.items() if value]:
        raise SegrowError(f"--{asked[0]} needs a model, and {path} holds finished predictions.")
    return score_folder(path, open_for_scoring(data, split, map, ()), find_task(task))


def _is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and path.is_file()
