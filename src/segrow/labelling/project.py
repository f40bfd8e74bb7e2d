"""What the page writes: a data set of the finished photos, and hidden in it, every draft."""

import re
import shutil
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image
from pydantic import BaseModel

from segrow.data.names import BACKGROUND, is_void, name_key, respell
from segrow.inference.colours import class_colours
from segrow.labelling.drafts import IGNORED, Draft
from segrow.labelling.photos import Photos
from segrow.utils.errors import SegrowError
from segrow.utils.files import digest, read_document, write_whole
from segrow.utils.workspace.folders import OutputFolder

HIDDEN, NOTES, CLASS_LIST = ".segrow-label", "project.json", "classes.txt"
LONGEST_NAME, LONGEST_STEM, MOST_CLASSES = 60, 180, IGNORED - 1
PLAIN_NAME = re.compile(r"[^\W\d_]+([ _-][^\W\d_]+)*")
"""A list of such names cannot be taken for a table."""


class Notes(BaseModel):
    classes: list[str] = []
    saved: str | None = None
    """The digest of the manifest of the model that was saved last, which may be replaced."""


class Finished(NamedTuple):
    """One photo of the data set."""

    photo: Path
    mask: Path
    stamp: str
    """Changes when the mask or its classes do."""


class Project:
    """Its dictionaries are replaced and never changed, so other threads may read them."""

    def __init__(self, path: Path, photos: Photos) -> None:
        self.path, self._photos, self._hidden = path, photos, path / HIDDEN
        self._folder, self.notes = OutputFolder(path), Notes()
        if (self._hidden / NOTES).exists():
            self.notes = read_document(self._hidden / NOTES, Notes, "a labelling project")
        files = self._hidden.glob("photo-*.json")
        found = {f.stem[6:]: read_document(f, Draft, "a photo's draft") for f in files}
        self.drafts = dict(sorted(found.items(), key=lambda pair: pair[1].number))
        self.finished: dict[str, Finished] = {}
        self.values: dict[int, int] = {}
        """The mask value of each label that a finished photo shows."""
        self._export(self.drafts, self.classes)  # A kill may have come between the two writes.

    @property
    def classes(self) -> list[str]:
        return self.notes.classes

    @property
    def shown(self) -> list[str]:
        """The classes of the data set, from the mask value 1."""
        return [self.classes[label] for label in self.values]

    def draft(self, key: str) -> Draft:
        """That of a photo, or a blank one."""
        if key in self.drafts:
            return self.drafts[key]
        photo, name = self._photos.read(key), self._photos.names[key]
        # In a sub-folder, a word such as `val` would make a split.
        stem = "_".join(PurePosixPath(name).with_suffix("").parts)
        stem = readable(stem).encode()[-LONGEST_STEM:].decode(errors="ignore").lstrip(".")
        if not stem or _file_key(stem) in (_file_key(one.stem) for one in self.drafts.values()):
            stem = f"{stem}_{key}"
        number = len(self.drafts)
        return Draft(
            name=readable(name), stem=stem, number=number, size=photo.size, canvas=photo.canvas
        )

    def keep(self, key: str, draft: Draft) -> None:
        """Write a draft, and the data set if that changes. If it cannot, nothing changes."""
        drafts, before = self.drafts | {key: draft}, self.drafts.get(key)
        self._write(f"photo-{key}.json", draft)
        try:
            if key in self.finished or draft.last.status == "finished":
                self._export(drafts, self.classes)
        except SegrowError:
            self._write(f"photo-{key}.json", before or draft.model_copy(update={"edits": []}))
            raise
        self.drafts = drafts

    def name_class(self, name: str, known: Sequence[str], label: int | None = None) -> int:
        """Add a class, spelt as in `known`, or rename the one at `label`. Returns its label."""
        name = " ".join(name.split())
        if not (name.isprintable() and 0 < len(name) <= LONGEST_NAME) or name[-1] in ',;"':
            raise SegrowError(
                f'A class name has 1 to {LONGEST_NAME} characters, and does not end in , ; or ".'
            )
        (name,), keys = respell([name], known), [name_key(one) for one in self.classes]
        if name == BACKGROUND or is_void(name):
            raise SegrowError(f"'{name}' is the word for what has no class. Choose another name.")
        if name_key(name) in keys and keys.index(name_key(name)) != label:
            if label is None:
                return keys.index(name_key(name))
            raise SegrowError(f"There is a class '{name}' already.")
        label = len(keys) if label is None else label
        if label >= MOST_CLASSES:
            raise SegrowError(f"The page takes {MOST_CLASSES} classes at most.")
        classes = [*self.classes[:label], name, *self.classes[label + 1 :]]
        self._export(self.drafts, classes)
        self.note(classes=classes)
        return label

    def note(self, **changes: object) -> None:
        notes = self.notes.model_copy(update=changes)
        self._write(NOTES, notes)
        self.notes = notes

    def _write(self, name: str, document: BaseModel) -> None:
        self._hidden.mkdir(parents=True, exist_ok=True)
        write_whole(self._hidden / name, document.model_dump_json().encode())

    def _export(self, drafts: Mapping[str, Draft], classes: Sequence[str]) -> None:
        """Make images/, masks/ and classes.txt those of the finished drafts."""
        done = {key: draft for key, draft in drafts.items() if draft.last.status == "finished"}
        labels = sorted({item.label for draft in done.values() for item in draft.objects})
        values = {label: value for value, label in enumerate(labels, 1)}
        names, written = [BACKGROUND, *(classes[label] for label in labels)], self._folder.written()
        stamps = self._folder.index().get("stamps", {})
        wanted = {_mask_name(draft): _stamp(draft, values) for draft in done.values()}
        wanted |= {_photo_name(draft): key for key, draft in done.items()}
        if done:
            undecided = any(draft.last.undecided for draft in done.values())
            wanted[CLASS_LIST] = _class_list(names, with_ignore=undecided and len(names) < 3)
        kept = {
            name
            for name in written.keys() & wanted.keys()
            if stamps.get(name) == wanted[name] and (self.path / name).exists()
        }
        if kept != wanted.keys() | written.keys():
            with self._folder.staged() as stage:
                for folder in ("images", "masks"):
                    (stage / folder).mkdir()
                for key, draft in done.items():
                    if _photo_name(draft) not in kept:
                        shutil.copyfile(self._photos.file(key), stage / _photo_name(draft))
                    if _mask_name(draft) not in kept:
                        _mask_picture(draft, values, names).save(stage / _mask_name(draft))
                if done and CLASS_LIST not in kept:
                    (stage / CLASS_LIST).write_text(wanted[CLASS_LIST], "utf-8")
                self._folder.commit(stage, {"stamps": wanted}, kept)
        self.values = values
        self.finished = {
            key: Finished(
                self.path / _photo_name(draft),
                self.path / _mask_name(draft),
                digest([wanted[_mask_name(draft)], names]),
            )
            for key, draft in done.items()
        }


def is_project(path: Path) -> bool:
    return (path / HIDDEN).is_dir()


def readable(name: str) -> str:
    """A file's name, whose bytes need not be UTF-8, as text."""
    return name.encode(errors="replace").decode()


def _file_key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()


def _photo_name(draft: Draft) -> str:
    return f"images/{draft.stem}{PurePosixPath(draft.name).suffix}"


def _mask_name(draft: Draft) -> str:
    return f"masks/{draft.stem}.png"


def _stamp(draft: Draft, values: Mapping[int, int]) -> str:
    objects = [(item.counts, values[item.label]) for item in draft.objects]
    undecided = [item.id for item in draft.last.undecided]
    return digest([objects, undecided, draft.was_checked_for(values)])[:16]


def _class_list(names: Sequence[str], *, with_ignore: bool) -> str:
    """In a set of one class, 255 might be that class painted white, unless a line says not."""
    is_plain = all(map(PLAIN_NAME.fullmatch, names))
    lines = [name if is_plain else f"{value} = {name}" for value, name in enumerate(names)]
    return "\n".join([*lines, *[f"{IGNORED} = ignore"] * with_ignore, ""])


def _mask_picture(draft: Draft, values: Mapping[int, int], names: Sequence[str]) -> Image.Image:
    """With a palette, so that a picture viewer shows more than black."""
    picture, colours = Image.fromarray(draft.mask(values)), class_colours(names)
    colours += [(255, 255, 255)] * (IGNORED + 1 - len(colours))
    picture.putpalette([part for colour in colours for part in colour])
    return picture
