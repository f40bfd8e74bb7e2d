"""PASCAL VOC's layout: VOC itself with SBD's extra masks, and what CVAT and LabelMe export."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from segrow.data.dataset import Dataset
from segrow.data.images import IMAGE_SUFFIXES, read_image, read_object_mask, upright_size
from segrow.data.names import is_background, is_void
from segrow.data.readers.class_files import find_class_list, lacking_names
from segrow.data.readers.mask_codes import mask_code
from segrow.data.readers.pairs import MaskCode, Opener, by_stem, paired
from segrow.data.readers.places import SPLIT_NAMES, split_named, unlisted_note
from segrow.data.readers.shapes import Drawing, drawn_record, sift_bare
from segrow.data.sample import UNLABELLED, Labels, by_position, values_in
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_text, visible_entries

CLASSES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
CODE = MaskCode(by_position(CLASSES))
LIST_FOLDERS = ("ImageSets/Segmentation", "splits")
MASK_FOLDERS = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
"""A later one's mask wins."""
OWN_STEMS = re.compile(r"20(0[7-9]|1[0-2])_[0-9]{6}")


def find_splits(root: Path) -> dict[str, Opener]:
    if not any((root / folder).is_dir() for folder in MASK_FOLDERS):
        return {}
    lists = {
        split_named(path.stem.lower()) or path.stem.lower(): path
        for folder in LIST_FOLDERS
        if (root / folder).is_dir()
        for path in visible_entries(root / folder)
        if path.suffix.lower() == ".txt"
    }
    # Published results train on the augmented list.
    if "train_aug" in lists and (root / "SegmentationClassAug").is_dir():
        lists["train"] = lists["train_aug"]
    masks = {stem: p for folder in MASK_FOLDERS for stem, p in by_stem(root / folder).items()}
    code = cache(partial(_code, root, masks))
    if len(lists) == 1 and SPLIT_NAMES.isdisjoint(lists):  # CVAT calls it "default".
        lists = {"all": lists.popitem()[1]}
    files: Mapping[str, Path | None] = lists or {"all": None}
    return {name: partial(_open, root, path, masks, code) for name, path in files.items()}


def _code(root: Path, masks: Mapping[str, Path]) -> MaskCode:
    """The user's own names if there are any, and VOC's only for VOC."""
    place = root.resolve()
    has_own_stems = bool(masks) and all(map(OWN_STEMS.fullmatch, masks))
    own = find_class_list(root)
    if own is None and not has_own_stems and place.parent.name == "VOCdevkit":
        own = find_class_list(place.parent) or find_class_list(place.parents[1])
    # Lists for detection name VOC's classes without its background.
    first = own.names.get(0, "") if own else ""
    if own and (is_background(first) or is_void(first) or own.numbered or not has_own_stems):
        return mask_code(own, list(masks.values()))
    is_2007 = place.name == "VOC2007" and all(re.fullmatch("[0-9]{6}", stem) for stem in masks)
    if has_own_stems or is_2007 or place.parts[-2:] == ("VOCdevkit", "VOC2012"):
        return CODE
    raise lacking_names(root, list(masks.values()))


def _open(
    root: Path, list_file: Path | None, masks: Mapping[str, Path], get_code: Callable[[], MaskCode]
) -> Dataset:
    images = by_stem(root / "JPEGImages") or by_stem(root / "images")
    if not images:
        raise SegrowError(
            f"{root} has no photos in JPEGImages/. In CVAT, export with 'Save images'."
        )
    code, pairs, source = get_code(), paired(images, masks), list_file or root
    if list_file:
        lines = (line.strip(' \t,;"') for line in read_text(list_file).splitlines())
        stems = list(dict.fromkeys(_stem(line, images) for line in lines if line))
    else:
        used = {mask for _, mask in pairs.values()}
        stems = [*pairs, *(stem for stem, mask in masks.items() if mask not in used)]
    # CVAT lists a frame that has no shape, and may write no mask for it.
    is_cvat = (root / "labelmap.txt").is_file()
    bare = {
        stem: images[stem] for stem in stems if is_cvat and stem in images and stem not in pairs
    }
    problems = [
        f"{source} lists {stem}, which has no {'mask' if stem in images else 'image'}."
        for stem in stems
        if stem not in pairs and stem not in bare
    ]
    data = code.dataset(source, {stem: pairs[stem] for stem in stems if stem in pairs}, problems)
    if not list_file:
        data = replace(
            data,
            notes=unlisted_note(root, [p for s, p in images.items() if s not in pairs], "mask"),
        )
    if objects := by_stem(root / "SegmentationObjectPNG") | by_stem(root / "SegmentationObject"):
        official = {
            s: m for s, (_, m) in pairs.items() if m.relative_to(root).parts[0] != MASK_FOLDERS[0]
        }
        files = {
            stem: (mask, objects.get(stem, root / "SegmentationObject" / mask.name))
            for stem, mask in official.items()
        }
        data = data.with_instances(data.names, partial(_read_instances, code), files)
    return _with_bare(data, bare) if bare else data


def _with_bare(data: Dataset, photos: Mapping[str, Path]) -> Dataset:
    bare = [
        drawn_record(stem, photo, partial(read_image, photo), partial(_nothing, photo), photo)
        for stem, photo in photos.items()
    ]
    if not data.things:
        bare = [replace(record, read_instances=None) for record in bare]
    advice = "give it a mask that is all background"
    records, notes = sift_bare(data.name, [*data.records, *bare], bare, advice)
    return replace(data, records=records, notes=[*data.notes, *notes])


def _nothing(photo: Path) -> Drawing:
    return Drawing(upright_size(photo), [], str(photo))


def _read_instances(code: MaskCode, class_file: Path, object_file: Path) -> Labels:
    """Each object takes the class that most of its pixels have."""
    labels = code.read(class_file, {name: name for name in code.meanings.values() if name})
    objects = read_object_mask(object_file)
    if objects.shape != labels.ids.shape:
        raise SegrowError(f"{object_file} is not the size of {class_file}.")
    segments = {
        value: labels.segments[np.bincount(inside).argmax()]
        for value in values_in(objects)
        if value and len(inside := labels.ids[(objects == value) & (labels.ids >= 0)])
    }
    ignored = (labels.ids != UNLABELLED) & ~np.isin(objects, list(segments))
    return Labels.from_segments(objects, segments, labels.labelled, ignored)


def _stem(line: str, images: Mapping[str, Path]) -> str:
    """A line is a bare stem, a file name, or the paths of an image and its mask."""
    text = unicodedata.normalize("NFC", line.replace("\\", "/"))
    if "JPEGImages/" in text:
        return PurePosixPath(text.split()[0]).stem
    stem, _, suffix = text.rpartition(".")
    return stem if text not in images and f".{suffix.lower()}" in IMAGE_SUFFIXES else text
