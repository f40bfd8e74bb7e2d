"""`inspect`: what segrow understands of a data set or a model, and all that is wrong with it."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from segrow.data.copies import shared_note, shared_with
from segrow.data.dataset import Dataset
from segrow.data.readers import recognise
from segrow.data.readers.places import HELD_OUT_SPLITS, TRAINING_SPLITS
from segrow.data.scan import scan
from segrow.data.summaries import ImageSummary
from segrow.report.contact_sheet import contact_sheet, telling_images
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, cache_folder, existing, path_key
from segrow.utils.workspace.checksums import PICTURE_SUFFIXES, check_file, write_picture
from segrow.utils.workspace.folders import current

MODEL_FILES = ("manifest.json", "weights.safetensors")


def inspect(
    path: PathLike, *, out: PathLike | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Describe a data set or a model folder, in the form of `inspect --json`.

    For data, a contact sheet of overlays is written to `out`, or else to the cache folder.
    """
    root = existing(path)
    if all(current(root / name).exists() for name in MODEL_FILES):
        return _describe_model(root)
    sheet_file = _sheet_file(root, out, overwrite)
    name, openers = recognise(root)
    problems: dict[str, list[str]] = {split: [] for split in openers}
    notes: list[str] = []
    opened, splits, pictured = {}, {}, {}
    for split, opener in openers.items():
        data, entries = _scan(opener, problems[split])
        if data is not None:
            opened[split] = data
            empty = f"{data.name} holds no labelled images in the split {split}."
            notes += [*data.notes, *[empty] * (not len(data))]
            splits[split] = _count(data, list(entries.values()))
            pictured[split] = data.subset(telling_images(entries))
    needed, shared_notes = _needed_splits(opened, problems)
    first = splits.get(needed[0], {"classes": {}})
    is_labelled = any(counts["pixels"] for counts in first["classes"].values())
    if not (is_labelled or problems[needed[0]]):
        problems[needed[0]].append(f"No pixel in the split {needed[0]} has a class.")
    found = [problem for own in problems.values() for problem in own]
    sheet = contact_sheet(pictured)
    if sheet and out:
        write_picture(sheet_file, sheet)
    elif sheet:
        sheet_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        sheet.save(sheet_file, quality=90)
    return {
        "format": name,
        "problems": [*dict.fromkeys([*found, *shared_notes, *notes])],
        "usable": not any(problems[split] for split in needed),
        "splits": splits,
        "contact_sheet": str(sheet_file) if sheet else None,
    }


def _sheet_file(root: Path, out: PathLike | None, overwrite: bool) -> Path:
    if out is None:
        return cache_folder() / "segrow-sheets" / f"{path_key(root.resolve())}.jpg"
    return check_file(out, PICTURE_SUFFIXES, overwrite=overwrite)


def _scan(
    opener: Callable[[], Dataset], problems: list[str]
) -> tuple[Dataset | None, dict[int, ImageSummary]]:
    """The split, and its sound images by position."""
    try:
        data = opener()
    except SegrowError as error:
        problems.append(str(error))
        return None, {}
    found = scan(data, objects=True)
    problems += [*data.problems, *(result for result in found if isinstance(result, str))]
    return data, {i: result for i, result in enumerate(found) if isinstance(result, ImageSummary)}


def _needed_splits(
    opened: Mapping[str, Dataset], problems: Mapping[str, list[str]]
) -> tuple[list[str], list[str]]:
    """The splits that `train` would read, its own first, and notes on photos that they share."""
    own = next((name for name in TRAINING_SPLITS if name in problems), None)
    if own is None:
        return list(problems), []
    notes, scored = [], []
    for name in (name for name in HELD_OUT_SPLITS if name in problems):
        data = opened.get(name)
        shared = shared_with(data, opened[own]) if data and own in opened else []
        if data and shared:
            notes.append(f"{shared_note(data, shared)}, and will not be scored.")
        if data is None or data.problems or len(shared) < len(data):
            scored.append(name)
    return [own, *scored[:1]], notes


def _count(data: Dataset, entries: list[ImageSummary]) -> dict[str, Any]:
    images, pixels, segments = Counter[str](), Counter[str](), Counter[str]()
    for entry in entries:
        images.update(entry.classes)
        pixels.update(entry.pixels)
        segments.update(entry.segments)
    return {
        "images": len(data),
        "ignored_pixels": sum(entry.ignored for entry in entries),
        "unlabelled_pixels": sum(entry.unlabelled for entry in entries),
        "classes": {
            name: {"images": images[name], "pixels": pixels[name], "segments": segments[name]}
            for name in data.classes
        },
    }


def _describe_model(folder: Path) -> dict[str, Any]:
    from segrow.models.folder import check_folder  # Looking at data must not wait for torch.

    manifest = check_folder(folder)
    learned = [entry for entry in manifest.classes if not entry.dropped]
    return {
        "format": "segrow-model",
        "problems": [],
        **manifest.model_dump(mode="json", exclude={"sha256", "classes"}),
        "classes": [entry.model_dump(exclude={"dropped"}) for entry in learned],
    }
