"""What the formats with one mask file an image share: pairing files by stem."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset, Record
from segrow.data.images import Colour, find_images, read_image, read_mask
from segrow.data.names import BACKGROUND
from segrow.data.sample import Labels
from segrow.errors import SegrowError
from segrow.files import visible_entries

Opener = Callable[[], Dataset]


@dataclass(frozen=True)
class MaskCode:
    """How a format's masks are to be read."""

    meanings: Mapping[int, str | None]
    """Each mask value's class, or None for ignore."""
    colours: Mapping[Colour, int] | None = None

    def read(self, path: Path, names: Mapping[str, str]) -> Labels:
        meanings = {
            value: name and names.get(name, BACKGROUND) for value, name in self.meanings.items()
        }
        return Labels.from_mask(read_mask(path, self.colours), meanings, path)

    def dataset(
        self, name: object, pairs: Mapping[str, tuple[Path, Path]], problems: Iterable[str] = ()
    ) -> Dataset:
        """The data set of `pairs`, which maps ids to an image file and a mask file."""
        records = [
            Record(id, str(image), partial(read_image, image), partial(self.read, mask))
            for id, (image, mask) in pairs.items()
        ]
        names = {name: name for name in self.meanings.values() if name and name != BACKGROUND}
        return Dataset(str(name), records, names, BACKGROUND in self.meanings.values(), [*problems])

    def pair_folders(
        self, images: Path, masks: Path, image_suffix: str = "", mask_suffix: str = ""
    ) -> Dataset:
        """The data set of every image below `images`, each of which must have a mask."""
        image_files, mask_files = by_stem(images, image_suffix), by_stem(masks, mask_suffix)
        problems = [
            f"{path} has no mask in {masks}."
            for id, path in image_files.items()
            if id not in mask_files
        ]
        return self.dataset(images, paired(image_files, mask_files), problems)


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
