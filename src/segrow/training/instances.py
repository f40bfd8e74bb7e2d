"""Learning to part a step's classes into objects, where its labels have instances.

The embedding is a linear discriminant, as in KISSME (Koestinger et al., 2012): the directions in
which nearby patches differ most between two objects of a class, and least within one.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from segrow.data.dataset import Dataset
from segrow.data.sample import Labels
from segrow.data.transforms import resize_ids, resize_sample
from segrow.inference.parting import (
    PATCH_PIXELS,
    Array,
    Evidence,
    Limits,
    Parting,
    as_panoptic,
    part,
)
from segrow.inference.pipeline import Pipeline
from segrow.inference.sizing import Sizing
from segrow.metrics.pq import PanopticQuality
from segrow.utils.errors import SegrowError
from segrow.utils.progress import log, track

MOST_PHOTOS, MOST_PATCHES = 240, 300_000
SHRINK = 2
"""Masks are compared at the working size divided by this."""
ANCHORS, MOST_CANDIDATES = 300, 1500
"""A photo gives up to this many pairs of each kind, with partners among that many patches."""
CHANNELS, RIDGE = 24, 0.2
CUTS = (1.8, 2.1, 2.5)
"""In root mean squares of the distance within an object."""
LEAST_GAIN = 1
"""The PQ by which clusters must beat connected parts, on photos that they were not fitted to."""
AREA_QUANTILE, AREA_LIMITS = 0.1, (0.25, 4)
"""An object needs half the area of that quantile of the true ones, within these patches."""
DOUBT_FACTOR, UNSEEN_DOUBT, MOST_SCORE = 4, 0.2, 0.8
"""It may be that many times as doubtful as a true one. Unseen objects are more doubtful than the
labelled ones, by the second number over their photos. No more than the third is ever asked."""


class Photo(NamedTuple):
    features: Array
    mask: Array
    confidence: Array
    truth: Labels


def learn_parting(pipeline: Pipeline, data: Dataset, sizing: Sizing, seed: int) -> Parting | None:
    """From the instances of `data`, which must show only the step's classes."""
    things = data.thing_classes
    if not things or not any(record.read_instances for record in data.records):
        return None
    try:
        photos = _predicted(pipeline, data.for_task("panoptic").spread(MOST_PHOTOS), sizing)
    except SegrowError as error:  # A semantic step has checked only the class masks.
        log.warning("Objects will be connected parts, since the instances are unsound: %s", error)
        return None
    classes = pipeline.card.classes
    plain = Parting(_limits(photos, classes, things))
    halves, rng = (photos[::2], photos[1::2]), np.random.default_rng(seed)
    scatters = [_scatter(half, things, rng) for half in halves]
    if not all(np.any(one) for pair in scatters for one in pair):
        return plain

    def quality(cut: float | None) -> float:
        metric = PanopticQuality(sorted(things))
        for half, fitted in zip(halves, crossed, strict=True):
            for features, mask, confidence, truth in half:
                embedding = fitted.embed(features.astype(np.float32)) if cut else None
                evidence = Evidence(SHRINK, [replace(fitted, cut=cut)], [embedding])
                metric.add(truth, as_panoptic(part(mask, confidence, classes, evidence), things))
        return (metric.scores(things).all or 0) - LEAST_GAIN * bool(cut)

    crossed = [replace(plain, projection=_projection(*pair)) for pair in scatters[::-1]]
    if not (cut := max((None, *CUTS), key=quality)):
        return plain
    within, between = (first + second for first, second in zip(*scatters, strict=True))
    return Parting(plain.classes, _projection(within, between), cut)


def _predicted(pipeline: Pipeline, data: Dataset, sizing: Sizing) -> list[Photo]:
    photos, room, as_it_is = [], MOST_PATCHES, replace(sizing, scale=1)
    pipeline = replace(pipeline, card=replace(pipeline.card, partings=()), host=None)
    own = [pipeline.card.classes.index(name) for name in data.thing_classes]
    for sample in track(data, len(data), "Learning to part objects"):
        sample = resize_sample(sample, sizing.working(sample.image.shape[:2]))
        found = pipeline.run(sample.image, as_it_is, with_features=True)
        assert found.features is not None
        size = [side // SHRINK for side in found.mask.shape]
        mask, confidence, ids = (
            resize_ids(one, tuple(size))
            for one in (found.mask, found.confidence, sample.labels.ids)
        )
        truth = replace(sample.labels, ids=ids)
        mask = np.where(np.isin(mask, own), mask, -1)
        photos.append(Photo(found.features.astype(np.float16), mask, confidence, truth))
        if (room := room - found.features[..., 0].size) < 0:
            break
    return photos


def _limits(
    photos: Sequence[Photo], classes: Sequence[str], things: frozenset[str]
) -> dict[str, Limits]:
    areas, doubts, shown = defaultdict(list), defaultdict(list), defaultdict(set)
    for number, (_, mask, confidence, truth) in enumerate(photos):
        for index, segment in enumerate(truth.segments):
            if segment.name in things and not segment.crowd and (own := truth.ids == index).any():
                shown[segment.name].add(number)
                areas[segment.name].append(own.sum() * SHRINK**2 / PATCH_PIXELS)
                if (found := own & (mask == classes.index(segment.name))).any():
                    doubts[segment.name].append(1 - confidence[found].mean())

    def limits(name: str) -> Limits:
        area = np.clip(np.quantile(areas[name], AREA_QUANTILE) / 2, *AREA_LIMITS)
        doubt = np.median(doubts[name] or 1) + UNSEEN_DOUBT / len(shown[name])
        score = np.clip(1 - DOUBT_FACTOR * doubt, 0, MOST_SCORE)
        return Limits(round(float(area), 3), round(float(score), 3))

    return {name: limits(name) for name in sorted(areas)}


def _scatter(
    photos: Sequence[Photo], things: frozenset[str], rng: np.random.Generator
) -> tuple[Array, Array]:
    """The mean outer products of the differences within objects, and between those of a class."""
    differences: tuple[list[Array], list[Array]] = [], []
    for features, _, _, truth in photos:
        ids = resize_ids(truth.ids, features.shape[:2])
        is_object = [one.name in things and not one.crowd for one in truth.segments]
        places = np.argwhere(np.array([*is_object, False, False])[ids])
        places = rng.permutation(places)[:MOST_CANDIDATES]
        if len(places) < 2:
            continue
        own, points = ids[*places.T], np.hstack([features[*places.T], places], dtype=np.float32)
        names = np.unique([one.name for one in truth.segments], return_inverse=True)[1][own]
        chances = np.bincount(own)[own] ** -0.5  # Large objects must not drown the small ones.
        anchors = rng.choice(len(own), min(ANCHORS, len(own)), p=chances / chances.sum())
        apart = np.abs(places[anchors, None] - places).max(axis=2)
        same, noise = own[anchors, None] == own, rng.exponential(size=apart.shape)
        kinds = (same & (apart > 0), 1), (~same & (names[anchors, None] == names), 2)
        for found, (allowed, power) in zip(differences, kinds, strict=True):
            partners = np.where(allowed, noise * apart**power, np.inf).argmin(axis=1)
            found.append((points[anchors] - points[partners])[allowed.any(axis=1)])
    within, between = (np.concatenate(one or [np.zeros((0, 1))]) for one in differences)
    return within.T @ within / max(len(within), 1), between.T @ between / max(len(between), 1)


def _projection(within: Array, between: Array) -> list[list[float]]:
    """(features + 2, CHANNELS), scaled so that pairs within an object lie about 1 apart."""
    size, (within, between) = len(within), (one.astype(np.float64) for one in (within, between))
    ridge = np.r_[np.full(size - 2, RIDGE * within.diagonal()[:-2].mean()), 0, 0] + 1e-3
    best = (max(0, size - CHANNELS), size - 1)
    ratios, vectors = scipy.linalg.eigh(between, within + np.diag(ridge), subset_by_index=best)
    vectors *= np.sqrt(1 - 1 / ratios.clip(min=1 + 1e-6))
    rows: list[list[float]] = (
        (vectors / np.sqrt(np.trace(vectors.T @ within @ vectors))).round(6).tolist()
    )
    return rows
