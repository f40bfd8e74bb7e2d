"""The work behind the page: preparing photos, refitting, proposing, ranking and estimating."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice

from segrow.api.model import Model
from segrow.inference.prediction import Prediction
from segrow.labelling.drafts import Item
from segrow.labelling.photos import Photos
from segrow.labelling.project import Finished, Project
from segrow.labelling.prompts import Outliner
from segrow.labelling.refits import Refits, model_view
from segrow.labelling.sam import Point, Promptable
from segrow.labelling.suggestions import doubt, proposals
from segrow.labelling.turns import StoppedError, Turns, Urgency
from segrow.models.feature_cache import cached_features
from segrow.models.folder import Review
from segrow.utils.errors import SegrowError, first_line
from segrow.utils.progress import hushed, log

POOL, POOL_KEPT = 24, 18
"""Photos that are ranked at a time, and how many of the best stay in the pool after a refit."""
PREPARED_AHEAD, MOST_PREPARED = 2, 8

Job = Callable[[], None]


@dataclass
class Prepared:
    """A photo that is ready for clicks."""

    outliner: Outliner
    proposals: list[Item] = field(default_factory=list)
    ever_proposed: dict[str, Item] = field(default_factory=dict)
    proposed_by: object = None
    """The fit and the classes that the proposals came from."""


class Assistant:
    """Three threads, each of which does the first job that the present state calls for."""

    def __init__(
        self,
        photos: Photos,
        project: Project,
        sam: Promptable,
        refits: Refits,
        model: Model | None,
        *,
        estimates: bool = True,
    ) -> None:
        self._photos, self._project, self._sam, self._refits = photos, project, sam, refits
        self.changed, self.version, self.turns = threading.Condition(), 0, Turns()
        self.current: str | None = None
        self.prepared: dict[str, Prepared] = {}
        self.unreadable: dict[str, str] = {}
        self.problem: str | None = None
        self.review: Review | None = None
        self._start = self._model = model if refits.grows_model else None
        self._fits = self._reviewed = 0
        self._in_hand: set[str] = set()
        self._expected: str | None = None
        self._fitted: list[Finished] = []
        # Keys are hashes, so their order is a shuffle: neighbours in a video would be alike.
        self._waiting = deque(sorted(photos.names.keys() - project.drafts.keys()))
        self._pool: dict[str, tuple[object, float]] = {}
        """For each photo, the `_teaching` under which it was last judged, and the doubt then."""
        self._busy: set[Urgency] = set()
        self._stopped = False
        self._model_view = lru_cache(POOL + MOST_PREPARED)(
            lambda key: model_view(photos.read(key).image)
        )
        self._planners = {
            Urgency.CURRENT_PHOTO: self._job_for_current,
            Urgency.NEXT_PHOTOS: self._job_for_next,
            **({Urgency.ESTIMATE: self._job_for_estimate} if estimates else {}),
        }
        self._threads = [
            threading.Thread(target=self._work, args=[urgency], daemon=True)
            for urgency in self._planners
        ]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """For a change of state, which then wakes the threads and the pages that wait."""
        with self.changed:
            yield
            self.version += 1
            self.changed.notify_all()

    def stop(self) -> None:
        with self.changing():
            self._stopped = True
        self.turns.stop()
        for thread in self._threads:
            thread.join()

    @property
    def is_learning(self) -> bool:
        return self._fitted != list(self._project.finished.values())

    @property
    def is_estimating(self) -> bool:
        return Urgency.ESTIMATE in self._planners and self._reviewed != self._fits

    def is_proposing(self, key: str) -> bool:
        """Whether newer proposals for a photo are on their way."""
        is_stale = key not in self.prepared or self._lacks_proposals(key)
        return key == self.current and (self.is_learning or is_stale)

    def wait_until_idle(self) -> None:
        with self.changed:
            self.changed.wait_for(
                lambda: not (self._busy or any(plan() for plan in self._planners.values()))
            )

    def wait_for(self, key: str) -> Prepared:
        """Make a photo the current one, and wait until it is ready."""
        with self.changed:
            while key not in self.prepared:
                if key in self.unreadable or self._stopped:
                    raise SegrowError(self.unreadable.get(key, "The server is stopping."))
                self.focus(key)
                self.changed.wait(1)
            return self.prepared[key]

    def focus(self, key: str) -> None:
        if key != self.current:
            with self.changing():
                self.current = key

    def offer(self) -> str | None:
        """The photo that would teach most, among those that are ready if any is."""
        with self.changed:
            key = max(
                self._ranked(),
                key=lambda k: (k in self.prepared, k in self._in_hand),
                default=None,
            )
            if key:  # If it is passed over, it comes again after all the others.
                del self._pool[key]
                self._waiting.append(key)
            return key

    def predict(self, model: Model, key: str) -> Prediction:
        with cached_features():
            return model.predict(self._model_view(key))

    def _work(self, urgency: Urgency) -> None:
        plan = self._planners[urgency]
        with hushed(), suppress(StoppedError):
            while True:
                with self.changed:
                    while not (self._stopped or (job := plan())):
                        self.changed.wait()
                    if self._stopped:
                        return
                    self._busy.add(urgency)
                with self.turns.taken(urgency):
                    while job:  # Less urgent work is not let in between two jobs.
                        job()
                        with self.changed:
                            job = None if self._stopped else plan()
                with self.changed:
                    self._busy.discard(urgency)
                    self.changed.notify_all()

    def _job_for_current(self) -> Job | None:
        key = None if self.current in self.unreadable else self.current
        # The thread that works ahead may be halfway through this photo, and is left to finish.
        is_taken = key in self._in_hand
        if key and key not in self.prepared:
            return None if is_taken else partial(self._prepare, key)
        if self.is_learning:
            return partial(self._refit, list(self._project.finished.values()), self._project.shown)
        if not key or is_taken:
            return None
        if self._lacks_proposals(key):
            return partial(self._propose, key)
        return None if key == self._expected else partial(self._expect, key)

    def _job_for_next(self) -> Job | None:
        if not (ranked := self._ranked()):
            return None
        if self.prepared.keys().isdisjoint(ranked):
            return partial(self._prepare, ranked[0])
        for key in ranked if self._model else ():  # Before a first fit, it caches their features.
            if self._pool[key][0] != self._teaching:
                return partial(self._judge, key)
        for key in ranked[:PREPARED_AHEAD]:
            if key not in self.prepared:
                return partial(self._prepare, key)
        return partial(self._propose, ranked[0]) if self._lacks_proposals(ranked[0]) else None

    def _job_for_estimate(self) -> Job | None:
        return self._estimate if self.is_estimating and not self.is_learning else None

    def _ranked(self) -> list[str]:
        """Tops the pool up with photos that nobody has touched, and gives it best first."""

        def is_fresh(key: str) -> bool:
            return key not in self._project.drafts and key not in self.unreadable

        self._pool = {k: v for k, v in self._pool.items() if is_fresh(k) and k != self.current}
        for _ in range(len(self._waiting)):
            if len(self._pool) == POOL:
                break
            if (key := self._waiting.popleft()) == self.current:
                self._waiting.append(key)
            elif is_fresh(key):
                self._pool[key] = (None, 0)
        return sorted(self._pool, key=lambda key: -self._pool[key][1])

    @property
    def _teaching(self) -> tuple[int, list[str]]:
        """What proposals and doubts depend on: the fit, and the classes."""
        return self._fits, self._project.classes

    def _knows_a_class(self) -> bool:
        return bool(self._model and {*self._model.classes} & {*self._project.classes})

    def _lacks_proposals(self, key: str) -> bool:
        return self.prepared[key].proposed_by != self._teaching

    @contextmanager
    def reading(self, key: str) -> Iterator[None]:
        """A photo that fails is left out, and the work goes on."""
        try:
            yield
        except Exception as error:
            with self.changing():
                self.unreadable[key] = _message(error)
                self.prepared.pop(key, None)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem = _message(error)

    @contextmanager
    def _handling(self, key: str) -> Iterator[None]:
        self._in_hand.add(key)
        with self.reading(key):
            yield
        with self.changed:
            self._in_hand.discard(key)
            self.changed.notify_all()

    def _prepare(self, key: str) -> None:
        with self._handling(key):
            photo = self._photos.read(key)
            outliner = Outliner(self._sam, self._sam.embed(photo.image), photo.canvas)
            if not self.prepared:  # The first prompt takes twice as long, so it is not the user's.
                outliner.at_points([Point(0, 0)])
            with self.changing():
                self.prepared.setdefault(key, Prepared(outliner))
                needed = {key, self.current, *self._ranked()[:PREPARED_AHEAD]}
                spare = (one for one in self.prepared if one not in needed)
                for one in list(islice(spare, max(0, len(self.prepared) - MOST_PREPARED))):
                    del self.prepared[one]

    def _propose(self, key: str) -> None:
        with self.changed:
            model, (fits, classes) = self._model, self._teaching
            prepared, is_known = self.prepared.get(key), self._knows_a_class()
        if not prepared:
            return
        with self._handling(key):
            found = []
            if model and is_known:
                found = proposals(self.predict(model, key), classes, prepared.outliner)
            with self.changing():
                if (fits, classes) == self._teaching or not prepared.proposals:
                    prepared.proposals, prepared.proposed_by = found, (fits, classes)
                    prepared.ever_proposed |= {item.id: item for item in found}

    def _judge(self, key: str) -> None:
        with self.changed:
            model, teaching = self._model, self._teaching
        with self._handling(key), cached_features():
            image = self._model_view(key)
            score = doubt(model, image, self._project.classes) if model else 0
            with self.changed:
                if key in self._pool:
                    self._pool[key] = teaching, score

    def _expect(self, key: str) -> None:
        self._expected = key
        with self._fitting():
            self._refits.expect(self._model_view(key))

    def _refit(self, finished: list[Finished], classes: list[str]) -> None:
        model, self.problem = self._model, None
        with self._fitting():
            model = self._refits.fit(finished, classes) or self._start
        with self.changing():
            self._model, self._fitted, self._fits = model, finished, self._fits + 1
            for key in self._ranked()[POOL_KEPT:]:
                del self._pool[key]
                self._waiting.append(key)

    def _estimate(self) -> None:
        fits, model = self._fits, None
        with self._fitting():
            model = self._refits.fit_again(review=True)
        with self.changing():
            self.review, self._reviewed = model.review if model else None, fits


def _message(error: Exception) -> str:
    """For the page. The terminal gets it too, with its traceback if it is no fault of the input."""
    is_input = isinstance(error, SegrowError | OSError)
    with hushed(False):
        log.warning("%s", error, exc_info=None if is_input else error)
    return str(error) if is_input else first_line(error)
