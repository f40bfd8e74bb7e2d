"""What a run of `predict` will replace and keep in its folder, settled before it starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from segrow.data.images import find_images
from segrow.data.prediction_folders import (
    CLASS_LIST,
    COUNTS,
    GEOTIFF,
    INDEX,
    LEGEND,
    OBJECTS,
    PANOPTIC,
    PICTURE_FOLDERS,
)
from segrow.data.readers.predictions import Source
from segrow.inference.annotations import FORMATS, IMAGES
from segrow.inference.frames import Frames, frame_name
from segrow.inference.geotiff import place_tags
from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import file_digest
from segrow.utils.workspace.checksums import not_replaced
from segrow.utils.workspace.folders import OutputFolder

MASKS = "masks"
"""The default format, and its folder."""


@dataclass(frozen=True)
class Plan:
    folder: OutputFolder
    model: str
    """A digest of all that decides the model's predictions."""
    form: str
    """`MASKS`, or one of the annotation formats."""
    is_panoptic: bool
    sources: Mapping[str, Source]
    """What is to be predicted, by name. A video's masks are those that are known to be its."""

    @classmethod
    def of(cls, frames: Frames, out: Path, model: str, form: str, *, is_panoptic: bool) -> "Plan":
        sources = {
            name: Source(
                path=_path_from(out, file),
                sha256=file_digest(file),
                is_video=name not in frames.page_counts,
                is_geotiff=frames.page_counts.get(name) == 1 and bool(place_tags(file)),
                masks=_expected_masks(name, frames.page_counts.get(name), out),
            )
            for name, file in frames.files.items()
        }
        return cls(OutputFolder(out, INDEX), model, form, is_panoptic, sources)

    def kept(self) -> dict[str, Source]:
        """The earlier sources whose predictions stay: the same model's, under other names."""
        index = self.folder.index()
        taken = {*self.sources, *(mask for one in self.sources.values() for mask in one.masks)}
        return {
            name: source
            for name, source in (
                self._earlier() if (index.get("model"), self.form) == (self.model, MASKS) else {}
            ).items()
            if taken.isdisjoint([name, *source.masks])
        }

    def files_of(self, sources: Mapping[str, Source]) -> set[str]:
        files: set[str] = set()
        for name, source in sources.items():
            files |= {f"masks/{mask}.png" for mask in source.masks}
            files |= {f"panoptic/{mask}.png" for mask in source.masks if self.is_panoptic}
            files |= {f"{GEOTIFF}/{name}.tif"} if source.is_geotiff else set()
            stills = {f"overlays/{mask}.jpg" for mask in source.masks}
            files |= {f"overlays/{name}.mp4"} if source.is_video else stills
        return files

    def check(self, *, overwrite: bool) -> None:
        out, index, kept = self.folder.path, self.folder.index(), self.kept()
        replaced = self.folder.written().keys() - self.files_of(kept)
        if self.form == MASKS:
            own = [CLASS_LIST, LEGEND, *[PANOPTIC] * self.is_panoptic, *self.files_of(self.sources)]
        else:
            photos = (
                f"{IMAGES}/{name}{Path(one.path).suffix}" for name, one in self.sources.items()
            )
            own = [*FORMATS[self.form].files, *photos]
        self.folder.check([OBJECTS, COUNTS, *own, *replaced])
        # These would be read as predictions, and a new classes.txt would rename their values.
        if not index and (out / "masks").is_dir() and any(find_images(out / "masks")):
            raise not_replaced([out / "masks"])
        if overwrite or not index:
            return
        if index.get("model") != self.model:
            raise SegrowError(
                f"{out} holds another model's predictions, or ones with other options. "
                "Choose another folder, or pass --overwrite to replace them all."
            )
        others = [
            f"{name} (of {source.path})"
            for name, source in self._earlier().items()
            if name not in kept
            and not (name in self.sources and self.sources[name].sha256 == source.sha256)
        ]
        if others and self.form != MASKS:
            raise SegrowError(
                f"{out} holds annotations of other photos, and --format does not add to them. "
                "Predict all in one command, choose another folder, or pass --overwrite."
            )
        if others:
            raise SegrowError(
                f"{out} holds predictions of other files under the same names: {listed(others)}. "
                "Predict all in one command, choose another folder, or pass --overwrite."
            )

    def _earlier(self) -> dict[str, Source]:
        sources = self.folder.index().get("sources", {})
        return {name: Source.model_validate(source) for name, source in sources.items()}


def _expected_masks(name: str, pages: int | None, out: Path) -> list[str]:
    if pages:
        return [name] if pages == 1 else [frame_name(name, number) for number in range(pages)]
    # Only decoding tells a video's length, so any file with a frame's name may be in its way.
    files = (file for folder in PICTURE_FOLDERS for file in (out / folder / name).glob("*.png"))
    numbers = {int(file.stem) for file in files if file.stem.isdecimal()}
    return [frame_name(name, number) for number in sorted({0, *numbers})]


def _path_from(out: Path, file: Path) -> str:
    """The path of `file`, relative to `out` if it can be, so that both can move together."""
    start, end = out.resolve(), file.resolve()
    return Path(os.path.relpath(end, start) if start.anchor == end.anchor else end).as_posix()
