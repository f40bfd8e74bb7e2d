"""What the formats with one mask file an image share: pairing files by stem."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset, Record
from segrow.data.images import Colour, find_images, read_image, read_mask
from segrow.data.names import BACKGROUND
from segrow.data.readers.places import SPLIT_NAMES
from segrow.data.sample import Labels, by_position
from segrow.errors import SegrowError
from segrow.files import digest, visible_entries

Opener = Callable[[], Dataset]

VOID_NAMES = ("void", "ignore", "ignored", "unlabeled", "unlabelled")
MASK_SUFFIXES = ("_L", "_mask")


@dataclass(frozen=True)
class MaskCode:
    """How a format's masks are to be read."""

    meanings: Mapping[int, str | None]
    """Each mask value's class, or None for ignore."""
    colours: Mapping[Colour, int] | None = None
    forgives_specks: bool = False
    """Whether a few pixels of unknown colours are ignored."""

    @classmethod
    def of_colours(cls, table: Sequence[tuple[str, Colour | None]]) -> "MaskCode":
        """A mask of numbers holds positions in `table`."""
        meanings = by_position([name for name, _ in table])
        void = {value: None for value, name in meanings.items() if str(name).lower() in VOID_NAMES}
        colours = {colour: value for value, (_, colour) in enumerate(table) if colour}
        return cls(meanings | void, colours)

    def read(self, path: Path, names: Mapping[str, str]) -> Labels:
        meanings = {
            value: name and names.get(name, BACKGROUND) for value, name in self.meanings.items()
        }
        specks = max(self.meanings) if self.forgives_specks else None
        return Labels.from_mask(read_mask(path, self.colours, specks), meanings, path)

    def dataset(
        self, name: object, pairs: Mapping[str, tuple[Path, Path]], problems: Iterable[str] = ()
    ) -> Dataset:
        """The data set of `pairs`, which maps ids to an image file and a mask file."""
        code = digest(repr(self))
        records = [
            Record(
                id,
                str(image),
                partial(read_image, image),
                partial(self.read, mask),
                sources=(image, mask, code),
            )
            for id, (image, mask) in pairs.items()
        ]
        names = {name: name for name in self.meanings.values() if name and name != BACKGROUND}
        return Dataset(str(name), records, names, BACKGROUND in self.meanings.values(), [*problems])

    def pair_folders(
        self, images: Path, masks: Path, image_suffix: str = "", mask_suffix: str = ""
    ) -> Dataset:
        """The data set of every image below `images`, each of which must have a mask."""
        image_files, mask_files = by_stem(images, image_suffix), by_stem(masks, mask_suffix)
        for suffix in MASK_SUFFIXES:
            if image_files.keys().isdisjoint(mask_files) and (others := by_stem(masks, suffix)):
                mask_files = others
        return self.pair(images, image_files, mask_files, masks)

    def pair(
        self, name: Path, images: Mapping[str, Path], masks: Mapping[str, Path], where: Path
    ) -> Dataset:
        lacking = [
            f"{path} has no mask in {where}." for id, path in images.items() if id not in masks
        ]
        spare = [
            f"{path} has no image, and is left out."
            for id, path in masks.items()
            if id not in images
        ]
        return replace(self.dataset(name, paired(images, masks), lacking), notes=spare)


def folder_splits(
    root: Path, images: str, masks: str, make_code: Callable[[list[Path]], MaskCode]
) -> dict[str, Opener]:
    """For images/ and masks/ with split folders below them, above them, or not at all.

    `make_code` is given the folders of masks.
    """
    if (root / images).is_dir() and (root / masks).is_dir():
        names = sub_folders(root / images)
        places = {name.lower(): (root / images / name, root / masks / name) for name in names}
        if SPLIT_NAMES.isdisjoint(places):
            places = {"all": (root / images, root / masks)}
    else:
        names = [
            n for n in (sub_folders(root) if root.is_dir() else ()) if n.lower() in SPLIT_NAMES
        ]
        places = {name.lower(): (root / name / images, root / name / masks) for name in names}
    places = {name: pair for name, pair in places.items() if all(map(Path.is_dir, pair))}
    if not places:
        return {}
    code = make_code([folder for _, folder in places.values()])
    return {name: partial(code.pair_folders, *pair) for name, pair in places.items()}


def paired(images: Mapping[str, Path], masks: Mapping[str, Path]) -> dict[str, tuple[Path, Path]]:
    return {id: (image, masks[id]) for id, image in images.items() if id in masks}


def by_stem(folder: Path, suffix: str = "") -> dict[str, Path]:
    """The images below `folder` whose stems end in `suffix`, by relative path without it."""
    files: dict[str, Path] = {}
    for path in find_images(folder) if folder.is_dir() else ():
        if path.stem.endswith(suffix):
            stem = path.relative_to(folder).with_suffix("").as_posix().removesuffix(suffix)
            # macOS and Linux can store the same accented name differently.
            first = files.setdefault(unicodedata.normalize("NFC", stem), path)
            if first != path:
                raise SegrowError(f"{first} and {path} have the same stem. Rename one.")
    return files


def sub_folders(folder: Path) -> list[str]:
    return [entry.name for entry in visible_entries(folder) if entry.is_dir()]
