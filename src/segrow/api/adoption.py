"""`adopt`: start from a segmenter that was made elsewhere."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from segrow.api.model import Classes, Model, teach
from segrow.data.images import Source, read_image
from segrow.data.loading import Data, Renames, open_data
from segrow.data.readers.places import TRAINING_SPLITS
from segrow.inference.host import Host
from segrow.inference.prediction import Prediction
from segrow.methods.base import PATCH
from segrow.models.folder import HOST, is_model
from segrow.report.contact_sheet import prediction_sheet
from segrow.training.config import StepConfig
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import PathLike
from segrow.utils.hub import found_or_fetched
from segrow.utils.settings import merge
from segrow.utils.workspace import check_outside

PREVIEWED = 8
SCHEDULE = {"fewest_iterations": 400, "epochs": 16, "batch_size": 4, "trial_share": 0.2}
"""The new head has only to tell the new classes from all else."""


class Adopted:
    """A frozen segmenter that `learn` grafts new classes onto."""

    def __init__(self, host: Host, source: Path | None = None) -> None:
        self._host, self._sources = host, [source.resolve()] if source else []

    @property
    def classes(self) -> list[str]:
        return list(self._host.predicted_classes)

    def predict(self, image: Source) -> Prediction:
        pixels = read_image(image)
        mask = self._host.segment(pixels)
        return Prediction(pixels, mask, self.classes, confidence=np.ones(mask.shape, np.float32))

    def preview(self, data: Data, *, split: str | None = None) -> Image.Image:
        """Draw the model's predictions on a few images, to check classes and preprocessing."""
        chosen = open_data(data, split, TRAINING_SPLITS).spread(PREVIEWED).records
        found = {record.id: self.predict(record.read_image()) for record in chosen}
        return prediction_sheet(
            {id: (one.image, one.mask) for id, one in found.items()}, self.classes
        )

    def learn(
        self,
        data: Data,
        *,
        classes: Classes = None,
        map: Renames = None,
        split: str | None = None,
        check: Data | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> Model:
        """Add classes as `Model.learn` does. A pixel keeps its class unless a new one claims it."""
        check_outside(out, self._sources)
        config = StepConfig.resolve(merge(SCHEDULE, settings), first=True)
        if config.network.family != PATCH:
            raise SegrowError("Classes are grafted onto an adopted model by a dino model.")
        return teach(self._host, data, config, classes, map, split, check, out, overwrite)

    def __repr__(self) -> str:
        return f"<segrow.Adopted: {listed(self.classes)}>"


def adopt(
    source: PathLike, classes: PathLike | Sequence[str] | None = None, **preprocessing: Any
) -> Adopted:
    """A transformers segmenter, by folder or hub name, or an ONNX file.

    An ONNX file needs `classes`, a list or its file, and `mean` and `deviation`. `channels`,
    `size` and `white` are optional.
    """
    from segrow.models.onnx.sources import read_host  # ONNX is an optional extra.

    names = Path(classes) if isinstance(classes, str | os.PathLike) else classes
    path = found_or_fetched(source)
    # A segrow model's own host would be replaced with the rest of its folder.
    return Adopted(
        read_host(path, names, preprocessing),
        path.parent if path.name == HOST and is_model(path.parent) else path,
    )
