"""Writing a folder of predictions."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from segrow.data.images import find_images, read_image
from segrow.engine.state import ModelState
from segrow.errors import SegrowError
from segrow.files import PathLike, existing, read_json, staged, write_json
from segrow.predictions import NOTE, PANOPTIC, coco
from segrow.predictions.prediction import Prediction
from segrow.progress import read_ahead, track
from segrow.report.pictures import legend
from segrow.workspace import claimed

PICTURE_FOLDERS = ("masks", "overlays", "panoptic")


def name_images(paths: Sequence[PathLike], out: Path | None = None) -> dict[str, Path]:
    """The images in `paths` by output name: the stem, under as many folders as tell it apart."""
    written = [(out / name).resolve() for name in (*PICTURE_FOLDERS, "legend.png") if out]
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
    state: ModelState, files: Mapping[str, Path], out: Path, *, overwrite: bool
) -> None:
    """Write all of the predictions or none. Earlier ones of the same classes are added to."""
    segmenter, classes = state.segmenter, list(state.segmenter.predicted_classes)
    note = {"task": segmenter.task, "classes": classes, "base": sorted(state.base_classes)}
    earlier = read_json(out / NOTE) if (out / NOTE).exists() else None
    kept = (
        read_json(out / PANOPTIC)["annotations"]
        if earlier == note and (out / PANOPTIC).exists()
        else []
    )
    annotations = {entry["file_name"]: entry for entry in kept}
    with claimed(out, overwrite=overwrite, ours=earlier == note), staged(out) as stage:
        images = track(read_ahead(read_image, [*files.values()], 1), len(files), "Predicting")
        for image, name in zip(images, files, strict=True):
            prediction = Prediction.of(segmenter, image)
            _save(prediction.mask_image(), stage / "masks" / f"{name}.png")
            _save(prediction.overlay(), stage / "overlays" / f"{name}.jpg", quality=90)
            if prediction.panoptic:
                png, annotations[f"{name}.png"] = coco.encode(name, prediction.panoptic, classes)
                _save(png, stage / "panoptic" / f"{name}.png")
        if annotations:
            categories = coco.categories(classes, segmenter.things)
            document = {"annotations": list(annotations.values()), "categories": categories}
            write_json(stage / PANOPTIC, document)
        (stage / "classes.txt").write_text("\n".join([*classes, ""]), encoding="utf-8")
        legend(classes).save(stage / "legend.png")
        write_json(stage / NOTE, note)
        if earlier and earlier != note:
            _remove_predictions(out)


def _remove_predictions(out: Path) -> None:
    """Masks of other classes would be misread through the new classes.txt."""
    (out / PANOPTIC).unlink(missing_ok=True)
    for folder in filter(Path.is_dir, (out / name for name in PICTURE_FOLDERS)):
        for file in [*find_images(folder)]:
            file.unlink()


def _save(picture: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
