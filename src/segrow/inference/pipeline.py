"""The steps around a network, whichever runtime computes it: resize, tile, decide, paste."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segrow.data.decoding import MOST_PIXELS
from segrow.data.images import Pixels
from segrow.data.names import BACKGROUND, find_classes
from segrow.data.sample import UNLABELLED, Labels, Segment
from segrow.data.transforms import resize_ids, resize_image
from segrow.inference import scales
from segrow.inference.card import ModelCard, Options
from segrow.inference.decision import decide
from segrow.inference.host import Host
from segrow.inference.parting import Array, Evidence, as_panoptic, without_specks
from segrow.inference.prediction import UNASSIGNED, Prediction
from segrow.inference.sizing import Size, Sizing, Span, segmented_size
from segrow.utils.errors import SegrowError
from segrow.utils.progress import log, track
from segrow.utils.settings import validate

MANY_TILES = 12
"""From this many, one photo gets a progress bar of its own."""


class Pass(NamedTuple):
    """What one pass of the network over a photo gives."""

    mask: NDArray[np.int16]
    confidence: NDArray[np.float32]
    """Of each pixel's class, or else of the one class that was asked for."""
    evidence: Evidence
    sizing: Sizing
    features: Array | None
    """(rows, columns, channels), if they were asked for."""


@dataclass(frozen=True)
class Pipeline:
    """A model as prediction sees it. Its two functions take a window (h, w, 3) of whole cells."""

    card: ModelCard
    class_scores: Callable[[Pixels, Array, Array], Sequence[Array]]
    """Given the rows and columns of the core's cells, gives its scores (classes, y, x) at any
    resolution. If the network tiles, its features (rows, columns, channels) follow."""
    segments: Callable[[Pixels, Array], Sequence[Array]]
    """Given a map (y, x) of padding, gives ids of that size, and each id's position and score."""
    host: Host | None = None
    """It names the pixels that the network leaves as background."""
    foresee: Callable[[Pixels], None] | None = None
    """If batches pay, it is shown the windows (n, h, w, 3) that the network will be asked for."""
    options: Options = field(default_factory=Options)

    def asked(self, given: Mapping[str, Any]) -> "Pipeline":
        """A copy with these fields of `Options`, which must fit the model."""
        options, card = (
            validate(Options, {k: v for k, v in given.items() if v is not None}),
            self.card,
        )
        frozen = self.host.predicted_classes if self.host else ()
        own = [name for name in card.classes if name not in (BACKGROUND, *frozen)]
        names = find_classes([*options.threshold], own, "the classes that can have a threshold")
        if set(names) == set(card.classes) and not card.finds_segments:
            raise SegrowError("Leave one class without a threshold, for pixels that reach none.")
        if options.scale and card.sizing.square:
            raise SegrowError("This model sees every photo at one size, so it takes no scale.")
        threshold = dict(zip(names, options.threshold.values(), strict=True))
        return replace(self, options=options.model_copy(update={"threshold": threshold}))

    def predict(self, image: Pixels) -> Prediction:
        card = self.card
        if card.finds_segments:
            return self._from_segments(image)
        mask, confidence, evidence, sizing, _ = self._best_pass(image)
        if self.options.min_area and (nearest := without_specks(mask, self.options.min_area)):
            mask, confidence = mask[nearest], np.where(mask[nearest] == mask, confidence, 0)
        found = Prediction(
            image,
            mask,
            list(card.classes),
            confidence=confidence,
            colours=card.palette,
            evidence=evidence,
            recompute=partial(self._probability, image, sizing),
        )
        if card.task == "semantic":
            return found
        panoptic = as_panoptic(found.parts, card.things)
        return replace(found, mask=self._painted(panoptic), panoptic=panoptic)

    def segment(self, image: Pixels) -> NDArray[np.int16]:
        """Each pixel's best class, as a position in the card's classes."""
        return self._best_pass(image).mask

    def prepared(self, image: Pixels, sizing: Sizing | None = None) -> tuple[Pixels, Size]:
        """The photo at its working size and padded to whole cells, and that size unpadded."""
        sizing = sizing or self.card.sizing
        working = sizing.working(image.shape[:2])
        if sizing.scale and working[0] * working[1] > 2 * MOST_PIXELS:
            raise SegrowError(f"At the scale {sizing.scale:g}, the photo would be too large.")
        below, right = (-side % sizing.cell for side in working)
        resized = resize_image(image, working)
        padded = np.pad(resized, ((0, below), (0, right), (0, 0)), "edge")
        if sizing.fill:
            padded[working[0] :], padded[:, working[1] :] = sizing.fill, sizing.fill
        return padded, working

    def features(self, photo: Pixels) -> Array:
        """(rows, columns, channels) of a photo at its working size, from a network that tiles."""
        tiles = [outputs[1] for _, outputs in self._tiles(photo, self.card.sizing)]
        return _stitched(tiles, self.card.sizing.grid(photo.shape[:2]).across)

    def _best_pass(self, image: Pixels) -> Pass:
        """At the scale that was asked for, or that training used, or else that fits the photo."""
        card, side = self.card, scales.side_of(image.shape)
        view, first = scales.view_for(side, card.views), card.views[0] if card.views else None

        def at(scale: float | None, *, keep: bool = False) -> Pass:
            return self.run(image, replace(card.sizing, scale=scale), with_features=keep)

        if given := self.options.scale or (view.scale if view and view.is_scaled else None):
            return at(given)
        if view or not first or not first.roughness or side < first.largest:
            found = at(None)
            if not view and found.evidence.scale < 1 / 3:
                _say(image.shape[:2], round(found.evidence.scale, 2), "to the model's usual size")
            return found
        found, reason = at(first.working / side, keep=True), "since it fits as one scene"
        assert found.features is not None
        if scales.roughness_of(found.features) > scales.ROUGHER * first.roughness:
            scale = scales.fitting_scale(image, first, card.sizing.cell, self.features)
            # A ViT's features depend on what else it sees, so tiles are shaped like its photos.
            rows, columns = (max(count, scales.SMALLEST_CORE) for count in first.cells)
            found = self.run(image, replace(card.sizing, scale=scale, core=(rows, columns)))
            reason = "at which its tiles fit what the model knows"
        _say(image.shape[:2], round(found.evidence.scale, 2), reason)
        return found

    def _tiles(
        self, photo: Pixels, sizing: Sizing
    ) -> Iterator[tuple[tuple[Span, Span], Sequence[Array]]]:
        tiles = sizing.grid(photo.shape[:2]).tiles()
        for tile in track(tiles, len(tiles), "Tiles") if len(tiles) >= MANY_TILES else tiles:
            window = photo[tuple(span.seen(sizing.cell) for span in tile)]
            yield tile, self.class_scores(window, *(np.r_[span.core_of_seen()] for span in tile))

    def run(
        self,
        image: Pixels,
        sizing: Sizing,
        wanted: int | None = None,
        *,
        with_features: bool = False,
    ) -> Pass:
        """One pass at a given sizing. `wanted` is a class's position, for its probability."""
        card, size, (photo, working) = self.card, image.shape[:2], self.prepared(image, sizing)
        mask, confidence = np.empty(size, np.int16), np.empty(size, np.float32)
        grid, kept = sizing.grid(working), []
        embeddings = [
            np.empty((*grid[:2], len(one.projection[0])), np.float32) if one.cut else None
            for one in card.partings
        ]
        thresholds = {card.classes.index(n): least for n, least in self.options.threshold.items()}
        asked = [] if wanted is None else [wanted]
        for tile, (scores, *features) in self._tiles(photo, sizing):
            down, across = place = sizing.place(tile, working, size)
            if all(padded := (down.stop - down.start, across.stop - across.start)):
                found = decide(scores, padded, card.positions, card.scores, thresholds, asked)
                sure = found.confidence if wanted is None else found.probabilities[wanted]
                inside = np.s_[: size[0] - down.start, : size[1] - across.start]
                mask[place], confidence[place] = found.mask[inside], sure[inside]
            for parting, embedding in zip(card.partings, embeddings, strict=True):
                if embedding is not None:
                    own = parting.embed(features[0], tile[0].start, tile[1].start)
                    embedding[tile[0].core(1), tile[1].core(1)] = own
            kept += features * with_features
        if self.host and wanted is None:
            mask = np.where(mask > 0, mask, self.host.segment(image))
        evidence = Evidence(
            scales.side_of(working) / scales.side_of(size), card.partings, embeddings
        )
        return Pass(
            mask, confidence, evidence, sizing, _stitched(kept, grid.across) if kept else None
        )

    def _probability(self, image: Pixels, sizing: Sizing, position: int) -> NDArray[np.float32]:
        if self.host and position < len(self.host.predicted_classes):
            # A host gives labels alone, so its class gets all that the network leaves to it.
            left = self.run(image, sizing, 0).confidence
            return np.where(self.host.segment(image) == position, left, np.float32(0))
        return self.run(image, sizing, position).confidence

    def _from_segments(self, image: Pixels) -> Prediction:
        """The prediction of a network that finds segments, each of which has one probability."""
        card, options = self.card, self.options
        sizing = replace(card.sizing, scale=options.scale)
        photo, working = self.prepared(image, sizing)
        height, width = size = segmented_size(image.shape[:2])
        down, across = sizing.place(sizing.grid(working).tile(0), working, size)
        padding = np.ones((down.stop, across.stop), bool)
        padding[:height, :width] = False
        ids, positions, scores = self.segments(photo, padding)
        ids = resize_ids(ids[:height, :width].astype(np.int16), image.shape[:2])
        if options.min_area and (nearest := without_specks(ids, options.min_area)):
            ids = ids[nearest]
        names = np.array([*card.classes, BACKGROUND])[positions].tolist()
        segments = tuple(
            Segment(name if score >= options.threshold.get(name, 0) else BACKGROUND, score=score)
            for name, score in zip(names, scores.tolist(), strict=True)
        )
        known = {name: name for name in card.classes if name != BACKGROUND}
        found = Labels(ids, segments, frozenset(known)).relabel(known).joined(card.things)
        sure = np.append(scores, 0)[ids]
        confidence = np.where(
            found.ids == UNLABELLED, (1 - sure) * (BACKGROUND in card.classes), sure
        )
        return Prediction(
            image,
            self._painted(found),
            list(card.classes),
            found,
            confidence=confidence.astype(np.float32),
            colours=card.palette,
            evidence=Evidence(scales.side_of(working) / scales.side_of(image.shape)),
        )

    def _painted(self, found: Labels) -> NDArray[np.int16]:
        rest = 0 if BACKGROUND in self.card.classes else UNASSIGNED
        values = [self.card.classes.index(segment.name) for segment in found.segments]
        return found.paint(values, unlabelled=rest, ignore=rest)


def _stitched(tiles: list[Array], across: int) -> Array:
    rows = (tiles[start : start + across] for start in range(0, len(tiles), across))
    return np.concatenate([np.concatenate(row, axis=1) for row in rows])


@lru_cache(64)
def _say(size: tuple[int, int], scale: float, reason: str) -> None:
    """Name a scale that the user may not expect, once for all photos of a size."""
    message = "A photo of %dx%d is seen at the scale %g, %s. --scale sets another."
    log.warning(message, size[1], size[0], scale, reason)
