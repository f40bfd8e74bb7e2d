"""What a step learned and what it did to the old classes, judged without any old data."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segrow.data.dataset import Dataset, evenly_spaced
from segrow.data.photo_sets import rendered
from segrow.data.runs import count_runs, runs_of
from segrow.data.sample import Sample
from segrow.methods.graft import Graft
from segrow.methods.graft.memory import FeatureMemory
from segrow.methods.graft.probes import probe_counts
from segrow.metrics.changes import expected_mask, true_mask
from segrow.metrics.ranges import FEWEST_PHOTOS, held_out_range, trial_range
from segrow.models.folder import ModelState, Review
from segrow.models.segmenter import Predictor, Segmenter
from segrow.training.scoring import score_model
from segrow.utils.distributed import process_group
from segrow.utils.progress import read_ahead, track

MOST_COMPARED = 16
FEWEST_PIXELS, FEWEST_FEATURES = 200, 5

Percentages = dict[str, float | None]
Counts = NDArray[np.float64]


class Trial(NamedTuple):
    """A model of the step, and the images to judge it on, with the step's labels alone."""

    state: ModelState
    data: Dataset


class Tally(NamedTuple):
    """Pixel counts of one image, or of several along a first axis."""

    after: Counts
    """(3, the step's classes): the pixels that the new model found, missed and wrongly claimed."""
    before: Counts
    """The old model's counts in the form of `after`, or zeros if it was not asked."""
    moves: Counts
    """(2, old classes): the pixels that the old model got right, and those that were lost."""
    colour: Counts
    """(4,): the sums of red, green and blue over the labelled pixels, and their number."""


def review_step(
    previous: ModelState | None,
    old: Predictor,
    state: ModelState,
    trials: Sequence[Trial],
    source: str,
) -> Review:
    """Review the last step of `state`. `source` says how the trials' images were chosen."""
    classes = state.steps[-1].classes
    # Trials that each leave out a few photos have not learned to part objects, so they give IoU.
    is_panoptic = state.segmenter.task == "panoptic" and len(trials) == 1
    known = [name for name in classes if name in old.predicted_classes]
    images = [(trial, index) for trial in trials for index in range(len(trial.data))]
    # A known class is scored before and after on the same images.
    compared = evenly_spaced(len(images), len(images) if known else MOST_COMPARED)
    places = compared if is_panoptic else range(len(images))
    found = process_group().map(partial(_tallies, images, set(compared), old, classes), places)
    tally = Tally(*map(np.stack, zip(*found, strict=True)))

    hits, missed, false = tally.after.transpose(1, 2, 0)
    photos = dict(zip(classes, (hits + missed > 0).sum(axis=1).tolist(), strict=True))
    learned, before = (_ious(classes, counts, photos) for counts in (tally.after, tally.before))
    if is_panoptic and trials[0].data.classes:
        learned = dict.fromkeys(classes) | score_model(*trials[0]).classes
    likely_range = trial_range if source == "trial" else held_out_range
    ranges = {
        name: likely_range(hits[k], missed[k], false[k])
        for k, name in enumerate(classes)
        if photos[name] >= FEWEST_PHOTOS and source != "training" and not is_panoptic
    }
    (had, lost), colour = tally.moves.sum(axis=0), tally.colour.sum(axis=0)
    colour = colour[:3] / max(colour[3], 1)
    return Review(
        source=source,
        images=len(images),
        metric="pq" if is_panoptic else "miou",
        learned={name: learned[name] for name in classes},
        ranges=ranges,
        photos=photos,
        was={} if is_panoptic else {name: before[name] for name in known},
        missed=_percentages(classes, (missed + false).sum(axis=1), missed.sum(axis=1), 1),
        moved=_percentages(old.predicted_classes, had, lost, FEWEST_PIXELS),
        moved_in_memory=_moves_in_memory(previous, state.segmenter, colour),
    )


def _tallies(
    images: Sequence[tuple[Trial, int]],
    compared: set[int],
    old: Predictor,
    classes: Sequence[str],
    places: Sequence[int],
) -> Iterator[Tally]:
    def read(place: int) -> Sample:
        (state, data), index = images[place]
        return rendered(data.subset([index]), state.segmenter.network.settings.photos)[0]

    samples = track(read_ahead(read, places, 1), len(places), "Reviewing")
    for sample, place in zip(samples, places, strict=True):
        new = images[place][0].state.segmenter
        yield _tally(sample, classes, old, new, with_old=place in compared)


def _tally(
    sample: Sample, classes: Sequence[str], old: Predictor, new: Segmenter, *, with_old: bool
) -> Tally:
    """Count one image. The old classes come first in the new model, so the masks' values agree."""
    names, labels, old_count = new.predicted_classes, sample.labels, len(old.predicted_classes)
    unlabelled, ignored = len(names), len(names) + 1
    values = [names.index(segment.name) for segment in labels.segments]
    masks = [model.segment(sample.image) for model in (new, old)[: 1 + with_old]]
    painted = labels.paint(values, unlabelled=unlabelled, ignore=ignored)
    expected = expected_mask(
        labels, names, true_mask(labels, names, has_background=True), masks[-1]
    )
    lengths, truth, after, before, expected = runs_of(painted, masks[0], masks[-1], expected)
    lengths = lengths * (truth != ignored)
    own = [names.index(name) for name in classes]
    looked_for = np.array([name in labels.labelled and name in classes for name in names])

    def count(mask: np.ndarray, where: np.ndarray) -> Counts:
        return np.asarray(count_runs(mask, lengths * where, ignored + 1), float)

    def outcomes(mask: np.ndarray) -> Counts:
        wrong = (mask != truth) & ((truth != unlabelled) | looked_for[mask])
        return np.stack(
            [count(truth, mask == truth), count(truth, mask != truth), count(mask, wrong)]
        )

    sound = with_old & (before == expected)
    moves = np.stack([count(before, sound), count(before, sound & (after != before))])
    pixels = sample.image[::8, ::8][painted[::8, ::8] < unlabelled]
    colour = np.append(pixels.sum(axis=0), len(pixels)).astype(float)
    was = outcomes(before)[:, own] * with_old
    return Tally(outcomes(after)[:, own], was, moves[:, :old_count], colour)


def _ious(classes: Sequence[str], counts: Counts, photos: dict[str, int]) -> Percentages:
    totals = counts.sum(axis=0)
    ious = _percentages(classes, totals.sum(axis=0), totals[0], 1)
    return {name: iou if photos[name] else None for name, iou in ious.items()}


def _moves_in_memory(old: ModelState | None, new: Segmenter, colour: Counts) -> Percentages:
    if not old or Graft.name not in old.memory:
        return {}
    had, lost = probe_counts(FeatureMemory.load(old.memory[Graft.name]), old.segmenter, new, colour)
    return _percentages(old.segmenter.own_classes, had, lost, FEWEST_FEATURES)


def _percentages(
    classes: Sequence[str], wholes: np.ndarray, parts: np.ndarray, fewest: int
) -> Percentages:
    return {
        name: float(100 * part / whole) if whole >= fewest else None
        for name, whole, part in zip(classes, wholes, parts, strict=True)
    }
