"""The steps around a network, whichever runtime computes it: resize, tile, decide, paste."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import USUAL_RENDERING, Pixels
from segrow.data.names import BACKGROUND
from segrow.data.rendering import Rendering
from segrow.data.runs import look_up
from segrow.data.sample import Labels, Segment, Task
from segrow.data.transforms import resize_ids, resize_image
from segrow.inference.host import Host
from segrow.inference.prediction import UNASSIGNED, Prediction
from segrow.inference.sizing import Size, Sizing, segmented_size

Array = NDArray[Any]


@dataclass(frozen=True)
class ModelCard:
    """All that prediction needs to know of a model, apart from its network."""

    classes: tuple[str, ...]
    positions: tuple[int, ...]
    """For each map of class scores, its class's position in `classes`."""
    sizing: Sizing
    task: Task = "semantic"
    things: tuple[str, ...] = ()
    photos: Rendering = USUAL_RENDERING
    base: tuple[str, ...] = ()
    """The classes of the first step."""
    category_ids: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Pipeline:
    """A model as prediction sees it. Its two functions take a window (h, w, 3) of whole cells."""

    card: ModelCard
    class_scores: Callable[[Pixels, Array, Array], Array]
    """Given the rows and columns of the core's cells, gives (classes, y, x) at any resolution."""
    segments: Callable[[Pixels, Array], Iterable[Array]]
    """Given a map (y, x) of padding, gives ids of that size, and each id's position and score."""
    host: Host | None = None
    """It names the pixels that the network leaves as background."""

    def predict(self, image: Pixels) -> Prediction:
        classes = list(self.card.classes)
        if self.card.task == "semantic":
            return Prediction(image, self.segment(image), classes)
        found, rest = self.find_segments(image), 0 if BACKGROUND in classes else UNASSIGNED
        values = [classes.index(segment.name) for segment in found.segments]
        return Prediction(image, found.paint(values, unlabelled=rest, ignore=rest), classes, found)

    def segment(self, image: Pixels) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in the card's classes."""
        sizing, size = self.card.sizing, image.shape[:2]
        (photo, working), mask = self.prepared(image), np.empty(size, np.int16)
        for tile in sizing.grid(working).tiles():
            window = photo[tuple(span.seen(sizing.cell) for span in tile)]
            scores = self.class_scores(window, *(np.r_[span.core_of_seen()] for span in tile))
            down, across = sizing.place(tile, working, size)
            best = best_of(scores, (down.stop - down.start, across.stop - across.start))
            mask[down, across] = best[: size[0] - down.start, : size[1] - across.start]
        own = look_up(np.array(self.card.positions, np.int16), mask)
        return np.where(own > 0, own, self.host.segment(image)) if self.host else own

    def find_segments(self, image: Pixels) -> Labels:
        """Panoptic segments: one for each object, and one for each class of stuff."""
        card, (photo, working) = self.card, self.prepared(image)
        height, width = size = segmented_size(image.shape[:2])
        down, across = card.sizing.place(card.sizing.grid(working).tile(0), working, size)
        padding = np.ones((down.stop, across.stop), bool)
        padding[:height, :width] = False
        ids, positions, scores = self.segments(photo, padding)
        ids = resize_ids(ids[:height, :width].astype(np.int16), image.shape[:2])
        names = np.array([*card.classes, BACKGROUND])[positions].tolist()
        segments = (Segment(n, score=s) for n, s in zip(names, scores.tolist(), strict=True))
        known = {name: name for name in card.classes if name != BACKGROUND}
        return Labels(ids, tuple(segments), frozenset(known)).relabel(known).joined(card.things)

    def prepared(self, image: Pixels) -> tuple[Pixels, Size]:
        """The photo at its working size and padded to whole cells, and that size unpadded."""
        working = self.card.sizing.working(image.shape[:2])
        below, right = (-side % self.card.sizing.cell for side in working)
        resized = resize_image(image, working)
        return np.pad(resized, ((0, below), (0, right), (0, 0)), "edge"), working


def best_of(scores: Iterable[Array], size: Size) -> NDArray[np.int16]:
    """The arg-max of maps (h, w) that are resized bilinearly, one at a time to save memory."""
    top, best = np.full(size, -np.inf, np.float32), np.zeros(size, np.int16)
    for index, coarse in enumerate(scores if all(size) else ()):
        fine = cv2.resize(coarse, size[::-1])
        np.copyto(best, index, where=fine > top)
        np.maximum(top, fine, out=top)
    return best
