"""One run of the labelling page, apart from HTTP: what it shows, and what it may do."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from segrow.api.model import Model, load, train
from segrow.data.transforms import resize_image
from segrow.inference.pictures import as_jpeg
from segrow.labelling import views
from segrow.labelling.actions import Action, Context, undecided
from segrow.labelling.assistant import Assistant
from segrow.labelling.photos import Photos
from segrow.labelling.project import Project, is_project, readable
from segrow.labelling.refits import Refits
from segrow.labelling.sam import Promptable, load_sam
from segrow.labelling.turns import Urgency
from segrow.models.folder import MANIFEST, check_replaceable
from segrow.training.allocator import keeping_freed_memory, share_heap
from segrow.utils.errors import SegrowError
from segrow.utils.files import PathLike, existing, file_digest, visible_entries
from segrow.utils.hub import found_or_fetched
from segrow.utils.workspace import beside, check_outside, claimed
from segrow.utils.workspace.checksums import free_name

MOST_LISTED = 200
SECONDS_TO_DRAW = 0.06
"""After a click, the cores are left to the browser for this long."""

View = dict[str, Any]


@contextmanager
def open_session(
    photos: PathLike,
    out: PathLike,
    model: PathLike | Model | None = None,
    *,
    sam: PathLike | Promptable | None = None,
    estimates: bool = True,
    **settings: Any,
) -> Iterator["Session"]:
    """`settings` are those of `learn`, or without a model those of `train`."""
    root, folder, device = existing(photos), Path(out).expanduser(), settings.get("device", "auto")
    first, second = sorted([root.resolve(), folder.resolve()])
    if second.is_relative_to(first):
        raise SegrowError(f"--out must lie apart from {root}, which is never written to.")
    if folder.is_dir() and visible_entries(folder) and not is_project(folder):
        raise SegrowError(f"{folder} holds files that `label` did not write. Choose another --out.")
    share_heap()
    source = None
    if model is not None and not isinstance(model, Model):
        check_outside(folder, [source := found_or_fetched(model)])
        model = load(source, device=device)
    if model and model.task != "semantic":
        raise SegrowError("The page makes class masks, from which a panoptic model cannot learn.")
    with ExitStack() as held:
        held.enter_context(claimed(folder, overwrite=False, ours=True))
        held.enter_context(keeping_freed_memory())
        refits = Refits(model, settings)
        found = Photos(root, refits.rendering)
        project = Project(folder, found)
        network = load_sam(sam, device)
        assistant = Assistant(found, project, network, refits, model, estimates=estimates)
        held.callback(assistant.stop)
        yield Session(found, project, assistant, model, source, refits.grows_model, settings)


class Session:
    def __init__(
        self,
        photos: Photos,
        project: Project,
        assistant: Assistant,
        model: Model | None,
        source: Path | None,
        grows_model: bool,
        settings: Mapping[str, Any],
    ) -> None:
        """`source` is the folder of `model`, and `grows_model` as in `Refits`."""
        self.photos, self.project, self.assistant = photos, project, assistant
        self._model, self._source, self._grows_model = model, source, grows_model
        self._settings = settings
        self._writing, self._saving = threading.Lock(), False
        self._saved: tuple[object, str] | None = None
        """The finished photos at the last save, and the message on it."""

    def overview(self, after: int = -1, seconds: float = 0) -> View:
        """All but the photo. It waits up to `seconds` for a version later than `after`."""
        assistant, project = self.assistant, self.project
        with assistant.changed:
            assistant.changed.wait_for(lambda: assistant.version > after, seconds)
            version, review = assistant.version, assistant.review
        listed = [key for key in project.drafts if key in self.photos.names][-MOST_LISTED:]
        is_saved = self._saved and self._saved[0] == project.finished
        return {
            "version": version,
            "classes": views.classes(project, review),
            "taken": views.taken(review, project.classes) if self._grows_model else None,
            "known": self._model.classes if self._model else [],
            "stand_in": not self._grows_model,
            "photos": [self._entry(key) for key in listed],
            "finished": len(project.finished),
            "total": len(self.photos.names),
            "learning": assistant.is_learning,
            "estimating": assistant.is_estimating,
            "saving": self._saving,
            "can_save": bool(project.values),
            "saved": self._saved[1] if self._saved and is_saved else None,
            "problem": assistant.problem,
        }

    def find(self, text: str) -> list[View]:
        """The first photos whose names hold `text`."""
        keys = (k for k, name in self.photos.names.items() if text.casefold() in name.casefold())
        return [self._entry(key) for key in islice(keys, MOST_LISTED)]

    def open(self, key: str) -> View:
        self.project.draft(key)
        self.assistant.focus(key)
        return self.view(key)

    def open_next(self, after: str | None = None) -> View | None:
        """Work that was left open, or else the photo that would teach most. None at the end."""
        drafts = self.project.drafts
        left = [
            k for k in drafts if k in self.photos.names and self._status(k) in ("open", "check")
        ]
        later = [
            key for key in left if after not in drafts or drafts[key].number > drafts[after].number
        ]
        # A photo that was passed over is not offered at once again, unless there is no other.
        resumed = later if after is None or after in drafts else []
        for key in resumed or iter(self.assistant.offer, None):
            with self.assistant.reading(key):
                return self.open(key)
        return next((self.open(key) for key in left if key != after), None)

    def view(self, key: str) -> View:
        assistant = self.assistant
        with assistant.changed:
            version, prepared = assistant.version, assistant.prepared.get(key)
            proposing, proposed = (
                assistant.is_proposing(key),
                prepared.proposals if prepared else [],
            )
        draft = self.project.draft(key)
        return self._entry(key) | {
            "version": version,
            "height": draft.canvas[0],
            "width": draft.canvas[1],
            "ready": prepared is not None,
            "proposing": proposing,
            "problem": assistant.unreadable.get(key),
            "can_undo": bool(draft.edits),
            "can_redo": bool(draft.undone),
            "changed": [item.id for item in draft.last.items if not item.rejected],
            "objects": [views.shape(item, draft.canvas) for item in draft.objects],
            "proposals": [views.shape(item, draft.canvas) for item in undecided(draft, proposed)],
        }

    def picture(self, key: str) -> bytes:
        """The photo as a JPEG, upright and as the model sees it."""
        photo = self.photos.read(key)
        return as_jpeg(Image.fromarray(resize_image(photo.image, photo.canvas)))

    def old_classes(self, key: str) -> list[View]:
        """What the given model sees in a photo."""
        if not self._model:
            return []
        with self.assistant.turns.taken(Urgency.REQUEST):
            found = self.assistant.predict(self._model, key)
        return views.prediction(found, self.photos.read(key).canvas)

    def name_class(self, name: str, label: int | None = None) -> int:
        """Add a class, or rename the one at `label`. Returns its label."""
        if label is not None and label not in range(len(self.project.classes)):
            raise SegrowError("There is no such class.")
        with self._changing():
            return self.project.name_class(name, self._model.classes if self._model else (), label)

    def act(self, key: str, action: Action) -> View:
        """Apply an action to a photo, and write the result before it is shown."""
        assistant = self.assistant
        self.project.draft(key)
        assistant.focus(key)
        prepared = assistant.wait_for(key) if action.uses_sam else assistant.prepared.get(key)
        with assistant.turns.taken(Urgency.CLICK, SECONDS_TO_DRAW * action.uses_sam):
            with self._changing():
                draft = self.project.draft(key)
                context = Context(
                    draft,
                    len(self.project.classes),
                    prepared.proposals if prepared else [],
                    prepared.ever_proposed if prepared else {},
                    prepared.outliner if prepared else None,
                )
                if (changed := action.apply(context)) != draft:
                    self.project.keep(key, changed)
            return self.view(key)

    def save(self) -> Path:
        """Make the model as `learn` or `train` does from the data set, and write it beside that."""
        project = self.project
        with self._changing():
            if not project.values:
                raise SegrowError("Finish a photo that shows an object first.")
            self._saving = True
        try:
            out = self._model_folder()
            with self.assistant.turns.taken(Urgency.REQUEST):
                # Naming the classes says that a class which fills its photos is meant.
                learn = partial(self._model.learn, classes=project.shown) if self._model else train
                learn(project.path, **self._settings).save(out, overwrite=True)
            project.note(saved=file_digest(out / MANIFEST))
            self._saved = project.finished, f"Saved {readable(str(out))}"
        finally:
            with self.assistant.changing():
                self._saving = False
        return out

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._writing:
            if self._saving:
                raise SegrowError("Wait until the model is saved.")
            yield
        with self.assistant.changing():
            pass

    def _model_folder(self) -> Path:
        """DATA-model, unless anything but the model that was saved last has that name."""

        def is_free(folder: Path) -> bool:
            with suppress(SegrowError, OSError):
                if os.path.lexists(folder):
                    check_outside(folder, [self._source] if self._source else [])
                    check_replaceable(folder)
                    return file_digest(folder / MANIFEST) == self.project.notes.saved
                return True
            return False

        if not (usual := beside(self.project.path, "model")):
            raise SegrowError(f"The folder that holds {self.project.path} is read-only.")
        return free_name(usual, is_free)

    def _status(self, key: str) -> str:
        """A draft's, or "check" if a class came after it was finished, or "new"."""
        if not (draft := self.project.drafts.get(key)):
            return "new"
        is_stale = draft.last.status == "finished" and not draft.was_checked_for(
            self.project.values
        )
        return "check" if is_stale else draft.last.status

    def _entry(self, key: str) -> View:
        return {"key": key, "name": readable(self.photos.names[key]), "status": self._status(key)}
