"""Predictions, and the folder form in which they are written and read back."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segrow.data.census import raise_problems
from segrow.data.dataset import Dataset
from segrow.data.images import Pixels, find_images, read_image, read_mask
from segrow.data.readers.pairs import by_stem
from segrow.data.readers.plain import read_classes
from segrow.data.sample import Sample, ignore_value
from segrow.errors import SegrowError
from segrow.files import PathLike, check_output, existing, read_json, staged, write_json
from segrow.progress import read_ahead, track
from segrow.report.pictures import legend, overlay

NOTE = "predictions.json"


@dataclass(frozen=True, eq=False)
class Prediction:
    image: Pixels
    mask: NDArray[np.int16]
    """(H, W): each pixel's position in `classes`."""
    classes: Sequence[str]

    def overlay(self) -> Image.Image:
        """The photo, tinted by class."""
        return overlay(self.image, self.mask, self.classes)

    def mask_image(self) -> Image.Image:
        """The mask in grey levels: 8 bits deep, or 16 for more than 255 classes."""
        depth = np.min_scalar_type(ignore_value(len(self.classes)))
        return Image.fromarray(self.mask.astype(depth))


def name_images(paths: Sequence[PathLike], out: Path | None = None) -> dict[str, Path]:
    """The images in `paths` by output name: the stem, under as many folders as tell it apart."""
    written = [(out / name).resolve() for name in ("masks", "overlays", "legend.png") if out]
    stems: dict[Path, Path] = {}
    for given in (Path(os.path.abspath(existing(path))) for path in paths):  # noqa: PTH100
        if given.is_file():
            stems[given] = Path(given.stem)
            continue
        found = [f for f in find_images(given) if not any(map(f.resolve().is_relative_to, written))]
        if not found:
            raise SegrowError(f"{given} holds no images.")
        stems |= {file: file.relative_to(given).with_suffix("") for file in found}
    if max(Counter(stems.values()).values(), default=0) > 1:
        root = os.path.commonpath([file.parent for file in stems])
        stems = {file: file.relative_to(root).with_suffix("") for file in stems}
    named: dict[str, Path] = {}
    for file, stem in stems.items():
        if named.setdefault(stem.as_posix(), file) != file:
            raise SegrowError(
                f"{named[stem.as_posix()]} and {file} have the same stem. Rename one."
            )
    return named


def write_predictions(
    predict: Callable[[Pixels], Prediction],
    files: Mapping[str, Path],
    classes: Sequence[str],
    base_classes: Collection[str],
    out: Path,
    *,
    overwrite: bool,
) -> None:
    """Write all of the predictions or none. Earlier ones of the same classes are added to."""
    note = {"classes": list(classes), "base": sorted(base_classes)}
    earlier = (out / NOTE).exists()
    check_output(out, overwrite=overwrite, ours=earlier and read_json(out / NOTE) == note)
    outdated = [*find_images(out)] if earlier and read_json(out / NOTE) != note else []
    with staged(out) as stage:
        images = track(read_ahead(read_image, [*files.values()], 1), len(files), "Predicting")
        for image, name in zip(images, files, strict=True):
            prediction = predict(image)
            _save(prediction.mask_image(), stage / "masks" / f"{name}.png")
            _save(prediction.overlay(), stage / "overlays" / f"{name}.jpg", quality=90)
        (stage / "classes.txt").write_text("\n".join([*classes, ""]), encoding="utf-8")
        legend(classes).save(stage / "legend.png")
        write_json(stage / NOTE, note)
        # Masks of other classes would be misread through the new classes.txt.
        for file in outdated:
            if file.relative_to(out).parts[0] in ("masks", "overlays"):
                file.unlink()


class PredictionFolder:
    """masks/ and classes.txt, from `predict` or from another tool."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "masks").is_dir():
            raise SegrowError(
                f"{folder} is neither a segrow model nor predictions (masks/ and classes.txt)."
            )
        self._folder = folder
        self.classes = read_classes(folder / "classes.txt")
        note = read_json(folder / NOTE) if (folder / NOTE).exists() else None
        self.base_classes = note.get("base") if isinstance(note, dict) else None

    def reader_for(self, data: Dataset) -> Callable[[Sample], NDArray[Any]]:
        """Pair each image with the mask whose name is the longest ending of the image's path."""
        masks = by_stem(self._folder / "masks")
        paths: dict[str, Path] = {}
        problems = []
        for record in data.records:
            parts = Path(unicodedata.normalize("NFC", record.origin)).with_suffix("").parts
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            if name := next((name for name in (*endings, record.id) if name in masks), None):
                paths[record.id] = masks.pop(name)
            else:
                problems.append(f"{self._folder / 'masks'} has no prediction for {record.origin}.")
        raise_problems(data, problems)
        return lambda sample: self._read(paths[sample.id], sample)

    def _read(self, path: Path, sample: Sample) -> NDArray[Any]:
        mask, count = read_mask(path), len(self.classes)
        if mask.shape != sample.labels.ids.shape:
            raise SegrowError(f"{path} is not the size of its image.")
        strays = ((mask < 0) | (mask >= count)) & (mask != ignore_value(count))
        if strays.any():
            raise SegrowError(f"{path} holds a value that no class has: {mask[strays][0]}.")
        return mask


def _save(picture: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
