"""What the formats with one mask file an image share: pairing files by stem."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from segrow.data.dataset import Dataset, Record
from segrow.data.images import IMAGE_SUFFIXES, Colour, find_images, read_image
from segrow.data.mask_files import ARRAY_SUFFIX, pages_of, read_mask_file
from segrow.data.names import BACKGROUND
from segrow.data.readers.class_lists import ClassList
from segrow.data.readers.mending import mending_advice
from segrow.data.readers.stems import pair_stems
from segrow.data.sample import Labels, values_in
from segrow.utils.errors import SegrowError, counted, listed
from segrow.utils.files import digest

Opener = Callable[[], Dataset]


@dataclass(frozen=True)
class MaskCode:
    """How a format's masks are to be read."""

    meanings: Mapping[int, str | None]
    """Each mask value's class, or None for ignore."""
    colours: Mapping[Colour, int] | None = None
    forgives_specks: bool = False
    """Whether a few pixels of unknown colours are ignored."""
    class_list: ClassList | None = field(default=None, repr=False)
    """The user's own, which a message may tell them how to mend."""
    problems: Sequence[str] = field(default=(), repr=False)
    """What leaves the meanings in doubt."""

    def read(self, path: Path, names: Mapping[str, str], page: int | None = None) -> Labels:
        meanings = {
            value: name and names.get(name, BACKGROUND) for value, name in self.meanings.items()
        }
        specks = max(self.meanings) if self.forgives_specks else None
        mask = read_mask_file(path, self.colours, specks, page)
        try:
            return Labels.from_mask(mask, meanings, path)
        except SegrowError as error:
            if not self.class_list:
                raise
            raise SegrowError(
                f"{error} {mending_advice(self.class_list, values_in(mask))}"
            ) from None

    def dataset(
        self, name: object, pairs: Mapping[str, tuple[Path, Path]], problems: Iterable[str] = ()
    ) -> Dataset:
        """The data set of `pairs`, which maps ids to an image file and a mask file."""
        code = digest(repr(self))
        records, problems = [], [*problems]
        for id, (image, mask) in pairs.items():
            pages, sources = pages_of(image), (image, mask, code)
            if pages == [None]:
                photo, labels = partial(read_image, image), partial(self.read, mask)
                records.append(Record(id, str(image), photo, labels, sources=sources))
            elif pages == pages_of(mask):
                records += [self._frame(id, page, *sources) for page in range(len(pages))]
            else:
                problems.append(f"{image} has {len(pages)} pages, and {mask} must have as many.")
        names = {name: name for name in self.meanings.values() if name and name != BACKGROUND}
        has_background = BACKGROUND in self.meanings.values()
        data = Dataset(str(name), records, names, has_background, [*self.problems, *problems])
        table = {self.meanings.get(value): colour for colour, value in (self.colours or {}).items()}
        return replace(data, file_colours={name: table[name] for name in names if name in table})

    def _frame(self, id: str, page: int, image: Path, mask: Path, code: str) -> Record:
        """One page of a stack, named as a video's frame is."""
        photo, labels = partial(read_image, image, page=page), partial(self.read, mask, page=page)
        sources = (image, mask, code, f"page {page}")
        return Record(f"{id}/{page:06}", str(image), photo, labels, sources=sources)

    def pair_folders(
        self, images: Path, masks: Path, image_suffix: str = "", mask_suffix: str = ""
    ) -> Dataset:
        """The data set of every image below `images`, each of which must have a mask."""
        return self.pair(images, by_stem(images, image_suffix), by_stem(masks, mask_suffix), masks)

    def pair(
        self, name: Path, images: Mapping[str, Path], masks: Mapping[str, Path], where: Path
    ) -> Dataset:
        pairs = paired(images, masks)
        lacking = [
            f"{path} has no mask in {where}." for id, path in images.items() if id not in pairs
        ]
        used = {mask for _, mask in pairs.values()}
        spare = [path.name for path in masks.values() if path not in used]
        note = f"{where}: left out {counted(len(spare), 'mask')} with no image: {listed(spare)}."
        return replace(self.dataset(name, pairs, lacking), notes=[note] if spare else [])


def paired(images: Mapping[str, Path], masks: Mapping[str, Path]) -> dict[str, tuple[Path, Path]]:
    return {id: (images[id], masks[mask]) for id, mask in pair_stems(images, masks).items()}


def masks_by_stem(folder: Path) -> dict[str, Path]:
    """The mask files by stem, with NumPy arrays where there is no image."""
    return by_stem(folder, types=(ARRAY_SUFFIX,)) | by_stem(folder)


def by_stem(
    folder: Path, suffix: str = "", types: tuple[str, ...] = IMAGE_SUFFIXES
) -> dict[str, Path]:
    """The images below `folder` whose stems end in `suffix`, by relative path without it."""
    files: dict[str, Path] = {}
    for path in find_images(folder, types) if folder.is_dir() else ():
        if path.stem.endswith(suffix):
            stem = path.relative_to(folder).with_suffix("").as_posix().removesuffix(suffix)
            # macOS and Linux can store the same accented name differently.
            first = files.setdefault(unicodedata.normalize("NFC", stem), path)
            if first != path:
                raise SegrowError(f"{first} and {path} have the same stem. Rename one.")
    return files
