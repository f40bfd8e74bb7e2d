"""Writing a folder of predictions."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from segrow.data.images import is_plain_photo
from segrow.data.prediction_folders import CLASS_LIST, GEOTIFF, LEGEND, PANOPTIC
from segrow.inference import coco
from segrow.inference.annotations import FORMATS, IMAGES
from segrow.inference.batching import batched
from segrow.inference.card import ModelCard, Options
from segrow.inference.counts import Counts
from segrow.inference.frames import Frame, Frames
from segrow.inference.geotiff import write_geotiff
from segrow.inference.objects import objects_of
from segrow.inference.pictures import legend
from segrow.inference.pipeline import Pipeline
from segrow.inference.plans import MASKS, Plan
from segrow.inference.prediction import Prediction
from segrow.inference.videos import OverlayVideo
from segrow.utils.errors import SegrowError, counted, unknown
from segrow.utils.files import digest, read_json, write_json
from segrow.utils.progress import track
from segrow.utils.workspace import claimed
from segrow.utils.workspace.folders import current


def write_predictions(
    pipeline: Pipeline,
    model: str,
    files: Mapping[str, Path],
    out: Path,
    form: str,
    *,
    overwrite: bool,
) -> int:
    """Write all of the predictions or none. Earlier masks with the same `model` digest stay."""
    if form not in (MASKS, *FORMATS):
        raise unknown("format", form, (MASKS, *FORMATS))
    if (pipeline.options, form) != (Options(), MASKS):
        model = digest([model, pipeline.options.model_dump(), form])
    card, frames = pipeline.card, Frames(files, pipeline.card.photos)
    plan = Plan.of(frames, out, model, form, is_panoptic=card.task == "panoptic")
    check, ours = partial(plan.check, overwrite=overwrite), bool(plan.folder.index())
    with claimed(out, overwrite=overwrite, ours=ours, check=check), plan.folder.staged() as stage:
        kept, masks = plan.kept(), {name: list[str]() for name in files}
        writer = (MaskWriter if form == MASKS else AnnotationWriter)(stage, card, plan, files)
        writer.keep(out, {mask for source in kept.values() for mask in source.masks})
        # One image is written while the network works on the next.
        with ThreadPoolExecutor(1) as pool:
            writing: Future[None] = pool.submit(lambda: None)
            for frame in track(batched(frames, pipeline), frames.stated_count(), "Predicting"):
                found = pipeline.predict(frame.image)
                writing.result()
                writing = pool.submit(writer.add, frame, found)
                masks[frame.source].append(frame.name)
            writing.result()
        writer.finish()
        sources = {n: plan.sources[n].model_copy(update={"masks": own}) for n, own in masks.items()}
        index = {
            "task": card.task,
            "classes": card.classes,
            "base": card.base,
            "model": plan.model,
            "sources": {name: source.model_dump() for name, source in (kept | sources).items()},
        }
        plan.folder.commit(stage, index, plan.files_of(kept))
    count = sum(map(len, masks.values()))
    written = f"{counted(count, 'mask')} to {out / MASKS}" if form == MASKS else str(out)
    frames.raise_losses(f"Wrote {written} for all the rest.")
    return count


class Writer(ABC):
    """Fills a staging folder. Every format gets the spreadsheets."""

    def __init__(self, stage: Path, card: ModelCard, plan: Plan, files: Mapping[str, Path]) -> None:
        self._stage, self._card, self._plan, self._files = stage, card, plan, files
        self._counts = Counts(card.classes)

    def keep(self, out: Path, names: Collection[str]) -> None:
        """Take over what the shared files in `out` say of the images with these `names`."""
        if names:
            self._counts.keep(out, names)

    @abstractmethod
    def add(self, frame: Frame, found: Prediction) -> None:
        self._counts.add(frame.name, found)

    def finish(self) -> None:
        self._counts.write(self._stage)


class MaskWriter(Writer):
    """Masks and overlays, and for a panoptic model COCO's panoptic form."""

    def __init__(self, stage: Path, card: ModelCard, plan: Plan, files: Mapping[str, Path]) -> None:
        super().__init__(stage, card, plan, files)
        self._document = coco.PanopticDocument(card.classes, card.things, card.category_ids)
        self._video: tuple[str, OverlayVideo] | None = None

    def keep(self, out: Path, names: Collection[str]) -> None:
        super().keep(out, names)
        if self._plan.is_panoptic and names and current(out / PANOPTIC).exists():
            self._document.keep(read_json(current(out / PANOPTIC)), names)

    def add(self, frame: Frame, found: Prediction) -> None:
        super().add(frame, found)
        stage, name, file = self._stage, frame.name, self._files[frame.source]
        _save(mask := found.mask_image(), stage / MASKS / f"{name}.png")
        if self._plan.sources[frame.source].is_geotiff:
            write_geotiff(stage / GEOTIFF / f"{name}.tif", mask, file)
        if found.panoptic:
            photo = name + (file.suffix if name == frame.source else ".png")
            _save(
                self._document.add(name, photo, found.panoptic), stage / "panoptic" / f"{name}.png"
            )
        if self._video and self._video[0] != frame.source:
            self._finish_video()
        overlay, overlays = found.overlay(), stage / "overlays"
        if not frame.rate:
            _save(overlay, overlays / f"{name}.jpg", quality=90)
            return
        if not self._video:
            video = OverlayVideo(overlays / f"{frame.source}.mp4", frame.rate, overlay.size)
            self._video = frame.source, video
        self._video[1].add(overlay)

    def finish(self) -> None:
        super().finish()
        self._finish_video()
        if self._plan.is_panoptic:
            write_json(self._stage / PANOPTIC, self._document.as_json())
        classes = self._card.classes
        (self._stage / CLASS_LIST).write_text("\n".join([*classes, ""]), encoding="utf-8")
        legend(classes, colours=self._card.palette).save(self._stage / LEGEND)

    def _finish_video(self) -> None:
        if self._video:
            self._video[1].finish()
        self._video = None


class AnnotationWriter(Writer):
    """A data set for a labelling tool: copies of the photos, and their objects."""

    def __init__(self, stage: Path, card: ModelCard, plan: Plan, files: Mapping[str, Path]) -> None:
        super().__init__(stage, card, plan, files)
        self._annotations, self._names = FORMATS[plan.form](stage, card), set[str]()

    def add(self, frame: Frame, found: Prediction) -> None:
        super().add(frame, found)
        file = self._files[frame.source]
        if frame.name in self._names:
            raise SegrowError(f"Two of the files would both give {frame.name}. Rename one.")
        self._names.add(frame.name)
        # Tools differ on orientation, depth and format, so any other photo is saved as it was seen.
        is_copied = frame.name == frame.source and is_plain_photo(file, self._card.photos)
        photo = PurePosixPath(frame.name + (file.suffix if is_copied else ".png"))
        if is_copied:
            shutil.copyfile(file, _free(self._stage / IMAGES / photo))
        else:
            _save(Image.fromarray(frame.image), self._stage / IMAGES / photo)
        height, width = found.mask.shape
        self._annotations.add(photo, (height, width), objects_of(found.parts))

    def finish(self) -> None:
        super().finish()
        self._annotations.finish()


def _save(picture: Image.Image, path: Path, **options: Any) -> None:
    picture.save(_free(path), **options)


def _free(path: Path) -> Path:
    # A photo may have the name of a video's frame, and a disk may not tell A from a.
    if path.exists():
        raise SegrowError(f"Two of the files would both give {path.name}. Rename one.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
