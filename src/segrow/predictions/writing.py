"""Writing a folder of predictions."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image

from segrow.data.images import find_images
from segrow.engine.state import ModelState
from segrow.files import read_json, staged, write_json
from segrow.predictions import NOTE, PANOPTIC, PICTURE_FOLDERS, coco
from segrow.predictions.frames import SUFFIXES, OverlayFilms, count_frames, frames
from segrow.predictions.prediction import Prediction
from segrow.progress import track
from segrow.report.pictures import legend
from segrow.workspace import claimed


def write_predictions(
    state: ModelState, files: Mapping[str, Path], out: Path, *, overwrite: bool
) -> int:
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
    with (
        claimed(out, overwrite=overwrite, ours=earlier == note),
        staged(out) as stage,
        closing(OverlayFilms(stage / "overlays")) as films,
    ):
        count = 0
        for frame in track(frames(files), count_frames(files), "Predicting"):
            prediction, name, count = Prediction.of(segmenter, frame.image), frame.name, count + 1
            _save(prediction.mask_image(), stage / "masks" / f"{name}.png")
            if frame.rate:
                films.add(frame, prediction.overlay())
            else:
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
    return count


def _remove_predictions(out: Path) -> None:
    """Masks of other classes would be misread through the new classes.txt."""
    (out / PANOPTIC).unlink(missing_ok=True)
    for folder in filter(Path.is_dir, (out / name for name in PICTURE_FOLDERS)):
        for file in [*find_images(folder, SUFFIXES)]:
            file.unlink()


def _save(picture: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
