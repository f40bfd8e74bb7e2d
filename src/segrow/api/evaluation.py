"""`evaluate`, apart from the rest of the API so that scoring predictions does not load torch."""

from collections.abc import Sequence

from segrow.data.loading import Data, Renames, find_task, open_for_scoring
from segrow.inference.scoring import score_folder
from segrow.metrics.scores import Scores
from segrow.utils.files import PathLike
from segrow.utils.hub import found_or_fetched
from segrow.utils.workspace.folders import current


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
) -> Scores:
    """Score a model folder, or a folder of predictions that segrow or another tool wrote."""
    path = found_or_fetched(path)
    if current(path / "manifest.json").exists():
        from segrow.api.model import load

        model = load(path, device=device, weights=weights, bands=bands)
        return model.evaluate(data, map=map, split=split, task=task)
    return score_folder(path, open_for_scoring(data, split, map, ()), find_task(task))
