"""PASCAL VOC's XML, as labelImg and Roboflow write it too: a file of boxes for each photo."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from segrow.data import rle
from segrow.data.dataset import Dataset
from segrow.data.images import find_images, read_image, upright_size
from segrow.data.readers.pairs import Opener
from segrow.data.readers.places import ImageIndex, by_split, glimpse, home_of, split_named
from segrow.data.readers.shapes import Drawing, Shape, drawn_dataset, drawn_record, only_boxes
from segrow.utils.errors import SegrowError
from segrow.utils.files import read_text

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find_splits(root: Path) -> dict[str, Opener]:
    found = find_images(root, (".xml",)) if root.is_dir() else [root]
    files = [path for path in found if path.suffix.lower() == ".xml" and _is_voc(glimpse(path))]
    splits = _listed_splits(root, files) or by_split(files, root, by_folder=root.is_dir())
    return {name: partial(_open, root, paths) for name, paths in splits.items()}


def _is_voc(start: str) -> bool:
    return "<annotation>" in start or "<annotation " in start


def _listed_splits(root: Path, files: Sequence[Path]) -> Mapping[str, list[Path]]:
    splits = {}
    for path in sorted(root.glob("ImageSets/Main/*.txt")):
        if split := split_named(path.stem.lower()):
            stems = {line.strip() for line in read_text(path).splitlines()}
            splits[split] = [file for file in files if file.stem in stems]
    return {name: paths for name, paths in splits.items() if paths}


def _open(root: Path, paths: Sequence[Path]) -> Dataset:
    index, records, problems, classes = ImageIndex(home_of(root)), [], [], dict[str, None]()
    for path in paths:
        try:
            document = fromstring(read_text(path).lstrip())
            photo, shapes = _find_photo(index, path, document), [*_shapes(document, path)]
        except ParseError as error:
            problems.append(f"{path} is not valid XML: {error}.")
        except SegrowError as error:
            problems.append(str(error))
        else:
            classes |= dict.fromkeys(shape.name for shape in shapes if shape.name)
            read, image = partial(_drawing, document, path, photo), partial(read_image, photo)
            records.append(drawn_record(index.id_of(photo), photo, image, read, photo, path))
    notes = index.unlisted_notes([Path(r.origin) for r in records], "XML file", is_alone=False)
    data = drawn_dataset(root, records, sorted(classes), problems, notes)
    return replace(data, refusal=only_boxes(f"{root} holds only boxes, in VOC's XML."))


def _find_photo(index: ImageIndex, path: Path, document: Element) -> Path:
    """People rename a photo and its XML together, which leaves the name inside stale."""
    named = (document.findtext("filename") or path.stem).strip()
    for own in (path.stem + Path(named).suffix, path.stem):
        with suppress(SegrowError):
            return index.find(f"JPEGImages/{own}", path)  # Its mask may have the same name.
    return index.find(named, path)


def _drawing(document: Element, path: Path, photo: Path) -> Drawing:
    sides = [(document.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    stated = [int(side) for side in sides if side.isdecimal() and int(side)]
    size = (stated[0], stated[1]) if len(stated) == 2 else upright_size(photo)
    return Drawing(size, [*_shapes(document, path)], str(path))


def _shapes(document: Element, path: Path) -> Iterator[Shape]:
    for found in document.iterfind("object"):
        if not (name := (found.findtext("name") or "").strip()):
            raise SegrowError(f"{path} has an object with no name.")
        yield Shape(name, partial(_draw, found), rough_kind="box", is_box=True)


def _draw(found: Element, size: rle.Size) -> rle.Region:
    """VOC counts pixels from 1, and a box includes its last ones."""
    left, top, right, bottom = (float(found.findtext(f"bndbox/{key}") or "") for key in CORNERS)
    return rle.box_around([(left - 1, top - 1), (right, bottom)], size)
