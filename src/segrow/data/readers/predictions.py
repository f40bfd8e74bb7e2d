"""A folder that `predict` wrote, with the photos where they were then."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from segrow.data.dataset import Dataset, Record, read_filtered
from segrow.data.images import read_image, read_mask
from segrow.data.names import BACKGROUND
from segrow.data.prediction_folders import CLASS_LIST, INDEX, PANOPTIC, check_whole, read_index
from segrow.data.readers.class_lists import read_classes
from segrow.data.readers.coco_panoptic import PanopticFile
from segrow.data.sample import Labels, by_position
from segrow.utils.files import check_document


class Source(BaseModel):
    """A photo, video or file of pages that was predicted."""

    path: str
    """Relative to the folder of predictions, where the system allows that."""
    sha256: str
    is_video: bool = False
    is_geotiff: bool = False
    masks: list[str] = []
    """The names of its one mask, or of its frames'."""


class Index(BaseModel):
    sources: dict[str, Source]


def find_splits(root: Path) -> dict[str, Callable[[], Dataset]]:
    """A folder that has been given images/ is a data set of its own, for another reader."""
    folder = root.parent if root.name == PANOPTIC else root
    is_predicted = "sources" in read_index(folder) and not (root / "images").is_dir()
    return {"all": partial(_open, folder)} if is_predicted else {}


def _open(folder: Path) -> Dataset:
    check_whole(folder)
    index = check_document(read_index(folder), Index, folder / INDEX, "an index of predictions")
    classes = read_classes(folder / CLASS_LIST)
    has_segments = (folder / PANOPTIC).exists()
    panoptic = PanopticFile(folder / PANOPTIC, folder / "panoptic") if has_segments else None
    records, problems, notes = [], [], []
    for name, source in index.sources.items():
        photo = (folder / source.path).resolve()
        if source.is_video:
            notes.append(f"The frames of {photo} are left out, since a data set holds photos.")
        elif not photo.is_file():
            problems.append(f"{folder} holds predictions for {photo}, which is no longer there.")
        else:
            for page, id in enumerate(source.masks):
                pages: dict[str, Any] = {} if id == name else {"page": page}
                mask, segments = (
                    folder / "masks" / f"{id}.png",
                    panoptic and panoptic.readers.get(id),
                )
                labels = partial(read_filtered, partial(_read_labels, mask, classes))
                instances = partial(read_filtered, segments) if segments else None
                image = partial(read_image, photo, **pages)
                records.append(Record(id, str(photo), image, labels, instances))
    return Dataset(
        str(folder),
        records,
        {name: name for name in classes if name != BACKGROUND},
        BACKGROUND in classes,
        problems,
        frozenset(panoptic.things if panoptic else ()),
        notes,
        file_ids=panoptic.category_ids if panoptic else {},
    )


def _read_labels(mask: Path, classes: list[str]) -> Labels:
    return Labels.from_mask(read_mask(mask), by_position(classes), mask)
