"""Writing a folder of predictions."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from segrow.data.prediction_folders import CLASS_LIST, LEGEND, PANOPTIC
from segrow.inference import coco
from segrow.inference.frames import Frame, Frames
from segrow.inference.pictures import legend
from segrow.inference.pipeline import Pipeline
from segrow.inference.plans import Plan
from segrow.inference.prediction import Prediction
from segrow.inference.videos import OverlayVideo
from segrow.utils.errors import SegrowError, counted
from segrow.utils.files import read_json, write_json
from segrow.utils.progress import track
from segrow.utils.workspace import claimed
from segrow.utils.workspace.folders import current


def write_predictions(
    pipeline: Pipeline, digest: str, files: Mapping[str, Path], out: Path, *, overwrite: bool
) -> int:
    """Write all of the predictions or none. Those of a model with the same `digest` stay."""
    card, classes = pipeline.card, list(pipeline.card.classes)
    frames, is_panoptic = Frames(files, card.photos), card.task != "semantic"
    plan = Plan.of(frames, out, digest, is_panoptic=is_panoptic)
    check, ours = partial(plan.check, overwrite=overwrite), bool(plan.folder.index())
    with claimed(out, overwrite=overwrite, ours=ours, check=check), plan.folder.staged() as stage:
        kept, sources, count = plan.kept(), {}, 0
        document = coco.PanopticDocument(classes, card.things, card.category_ids)
        if is_panoptic and kept and current(out / PANOPTIC).exists():
            names = {mask for source in kept.values() for mask in source.masks}
            document.keep(read_json(current(out / PANOPTIC)), names)
        tracked = track(frames, frames.stated_count(), "Predicting")
        for name, own in groupby(tracked, lambda frame: frame.source):
            masks = []
            for frame, found in _write_pictures(pipeline, own, stage):
                masks.append(frame.name)
                if found.panoptic:
                    photo = frame.name + (files[name].suffix if frame.name == name else ".png")
                    png = document.add(frame.name, photo, found.panoptic)
                    _save(png, stage / "panoptic" / f"{frame.name}.png")
            sources[name] = plan.sources[name].model_copy(update={"masks": masks})
            count += len(masks)
        if is_panoptic:
            write_json(stage / PANOPTIC, document.as_json())
        (stage / CLASS_LIST).write_text("\n".join([*classes, ""]), encoding="utf-8")
        legend(classes).save(stage / LEGEND)
        index = {
            "task": card.task,
            "classes": classes,
            "base": list(card.base),
            "model": plan.model,
            "sources": {name: source.model_dump() for name, source in (kept | sources).items()},
        }
        plan.folder.commit(stage, index, plan.files_of(kept))
    frames.raise_losses(f"Wrote {counted(count, 'mask')} to {out / 'masks'} for all the rest.")
    return count


def _write_pictures(
    pipeline: Pipeline, frames: Iterable[Frame], stage: Path
) -> Iterator[tuple[Frame, Prediction]]:
    """Predict the frames of one file, and write their masks and overlays."""
    video = None
    for frame in frames:
        prediction = pipeline.predict(frame.image)
        _save(prediction.mask_image(), stage / "masks" / f"{frame.name}.png")
        overlay, overlays = prediction.overlay(), stage / "overlays"
        if frame.rate:
            video = video or OverlayVideo(
                overlays / f"{frame.source}.mp4", frame.rate, overlay.size
            )
            video.add(overlay)
        else:
            _save(overlay, overlays / f"{frame.name}.jpg", quality=90)
        yield frame, prediction
    if video:
        video.finish()


def _save(picture: Image.Image, path: Path, **options: Any) -> None:
    # A photo may have the name of a video's frame, and a disk may not tell A from a.
    if path.exists():
        raise SegrowError(f"Two of the files would both give {path.name}. Rename one.")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
