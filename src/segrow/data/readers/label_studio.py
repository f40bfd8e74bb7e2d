"""Label Studio's JSON and JSON-MIN exports, beside the images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, RootModel, ValidationError

from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, read_image, upright_size
from segrow.data.readers.label_studio_regions import Region
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, by_split, home_of, json_files, split_of
from segrow.data.readers.shapes import Drawing, drawn_dataset, drawn_record, only_boxes, rough_notes
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import check_document, read_document

KEYS = (
    "from_name|model_version|file_upload|was_cancelled|lead_time|"
    "(polygon|brush|bitmask|vector|ellipse|rectangle)labels"
)
FORMAT = "Label Studio JSON"


class Result(BaseModel):
    id: str | int | None = None
    original_height: int | None = None
    original_width: int | None = None
    value: dict[str, Any] = {}


class Annotation(BaseModel):
    result: list[Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class Task(BaseModel):
    model_config = ConfigDict(extra="allow")

    data: dict[str, Any] | None = None
    """The task's inputs. JSON-MIN has none, and puts them and the regions in the task itself."""
    annotations: list[Annotation] = []
    predictions: Any = None

    def reference(self) -> str:
        texts = (v for v in (self.data or self.model_extra or {}).values() if isinstance(v, str))
        paths = (unquote(re.sub(r"^.*\?d=|[?&].*", "", text)) for text in texts)
        return next((path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)), "no image")

    def field(self, key: str) -> Any:
        return (self.model_extra or {}).get(key)

    def values(self) -> list[Any] | None:
        """The regions of the annotation marked as ground truth, or else of the newest, or None."""
        if self.data is None:
            lists = (v for v in (self.model_extra or {}).values() if isinstance(v, list))
            values = [item for items in lists for item in items if isinstance(item, dict)]
            return values if values or self.field("annotation_id") else None
        done = [annotation for annotation in self.annotations if not annotation.was_cancelled]
        # A file for import has no such key. In an export, a prediction is a task still to be done.
        if "annotations" not in self.model_fields_set and isinstance(self.predictions, list):
            with suppress(ValidationError):
                done = [Annotation.model_validate(one) for one in self.predictions]
        if not done:
            return None
        chosen = max(reversed(done), key=lambda one: (one.ground_truth, one.updated_at or ""))
        merged: dict[object, dict[str, Any]] = {}
        for index, result in enumerate(chosen.result):
            size = result.model_dump(
                include={"original_height", "original_width"}, exclude_none=True
            )
            merged.setdefault(result.id or (index,), {}).update(result.value | size)
        return list(merged.values())


def find_splits(root: Path) -> dict[str, Opener]:
    splits = by_split(json_files(root, KEYS), root)
    return {name: partial(_open, root, paths, len(splits) == 1) for name, paths in splits.items()}


def _open(root: Path, paths: Sequence[Path], is_alone: bool) -> Dataset:
    index = ImageIndex(home_of(root))
    records, problems, notes, photos, every = [], [], [], [], list[Region]()
    for path in paths:
        hints, undone, regions = (
            [split_of(path.absolute(), index.root.absolute())],
            0,
            list[Region](),
        )
        for task in _tasks(path):
            values = task.values()
            own = [check_document(value, Region, path, FORMAT) for value in values or ()]
            regions += own
            undone += values is None
            try:
                photos.append(file := index.find(task.reference(), path, hints))
            except SegrowError as error:
                problems += [str(error)] * (values is not None)
                continue
            if values is not None:
                read = partial(_drawing, file, [region for region in own if region.is_drawn], path)
                photo = partial(read_image, file)
                records.append(drawn_record(index.id_of(file), file, photo, read, file, path))
        drawn = [region for region in regions if region.is_drawn]
        if undone:
            notes.append(f"{path}: left out {counted(undone, 'task')} with no annotation.")
        if skipped := sum(bool(region.name) for region in regions if not region.is_drawn):
            notes.append(f"{path}: skipped {counted(skipped, 'region')} with no area.")
        notes += rough_notes(path, [region.rough_kind for region in drawn])
        every += drawn
    refusal = None
    if every and all(region.width or region.rough_kind for region in every):
        kinds = listed(sorted({region.rough_kind or "boxes" for region in every}))
        refusal = only_boxes(f"{paths[0]} holds only {kinds}.")
    classes = sorted({region.name for region in every if region.name})
    notes += index.unlisted_notes(photos, "task", is_alone)
    return replace(drawn_dataset(root, records, classes, problems, notes), refusal=refusal)


def _tasks(path: Path) -> list[Task]:
    """JSON-MIN repeats a task for each of its annotations, of which the newest is kept."""
    found = read_document(path, RootModel[list[Task] | Task], FORMAT).root
    tasks: dict[object, Task] = {}
    for position, task in enumerate(found if isinstance(found, list) else [found]):
        is_row = task.data is None and task.field("id") is not None
        key = (str(task.field("id")), task.reference()) if is_row else position
        rivals = [task, tasks.get(key, task)]
        tasks[key] = max(rivals, key=lambda one: str(one.field("updated_at") or ""))
    return list(tasks.values())


def _drawing(file: Path, regions: Sequence[Region], path: Path) -> Drawing:
    sizes = ((r.original_height, r.original_width) for r in regions if r.rle or r.image_data)
    size = next(((h, w) for h, w in sizes if h and w), None) or upright_size(file)
    return Drawing(size, [region.shape(path) for region in regions], f"{file.name} in {path}")
