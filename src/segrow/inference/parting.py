"""From a class mask to objects: connected parts, or clusters of a learned embedding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.names import BACKGROUND
from segrow.data.rle import Region
from segrow.data.sample import MOST_SEGMENTS, UNLABELLED, Labels, Segment, values_in

Array = NDArray[Any]

PATCH_PIXELS = 14**2
"""Areas are counted in these pixels of the working size, for every family."""
REACH = 3
"""In patches. Parts of a class that lie over twice this far apart are never one object."""
GAP = 0.3
"""It is added to the distance between two patches that lie in different connected parts."""
CRACK = 3
"""In pixels of the working size. Where instances were learned, parts this near are one."""
MOST_CLUSTERED = 400
LEAST_CLUSTER = 0.1
"""A cluster under this share of the largest one beside it is shared among the others."""


@dataclass(frozen=True)
class Limits:
    """What a part of a class's mask needs to count as an object."""

    area: float = 1
    """In patches."""
    score: float = 0


@dataclass(frozen=True)
class Parting:
    """What one step learned from its instances."""

    classes: dict[str, Limits]
    projection: list[list[float]] = field(default_factory=list, repr=False)
    """From a patch's feature, row and column to an embedding in which an object's lie close."""
    cut: float | None = None
    """Clusters of a greater mean distance are different objects. None means connected parts."""

    @cached_property
    def _matrix(self) -> Array:
        return np.array(self.projection, np.float32)

    def embed(self, features: Array, top: int = 0, left: int = 0) -> Array:
        """Embed features (rows, columns, channels), whose first patch is at (top, left)."""
        places = np.moveaxis(np.indices(features.shape[:2], np.float32), 0, 2) + np.r_[top, left]
        return np.asarray(features @ self._matrix[:-2] + places @ self._matrix[-2:], np.float32)


class Evidence(NamedTuple):
    """What tells one image's objects apart, beside its mask."""

    scale: float = 1
    partings: Sequence[Parting] = ()
    embeddings: Sequence[Array | None] = ()
    """For each parting that has a cut, (rows, columns, channels) over the whole image."""

    def rule(self, name: str) -> tuple[Limits, float | None, Array | None]:
        """The limits, cut and embedding of the last step that had instances of a class."""
        for parting, embedding in zip(self.partings[::-1], self.embeddings[::-1], strict=True):
            if name in parting.classes:
                return parting.classes[name], parting.cut, embedding
        return Limits(), None, None


def part(mask: Array, confidence: Array, classes: Sequence[str], evidence: Evidence) -> Labels:
    """Segments that cover every class's pixels. Those of no object are one crowd a class."""
    ids, segments = np.full(mask.shape, UNLABELLED, np.int16), list[Segment]()
    for value in values_in(mask):
        if value < 0 or (name := classes[value]) == BACKGROUND:
            continue
        (limits, cut, embedding), region = evidence.rule(name), Region.of(mask == value)
        is_learned = any(name in parting.classes for parting in evidence.partings)
        bridge = np.ones((1 + is_learned * round(CRACK / evidence.scale),) * 2, np.uint8)
        _, numbers = cv2.connectedComponents(cv2.dilate(region.mask.view(np.uint8), bridge))
        if cut and embedding is not None:
            numbers = _clustered(region, numbers, mask.shape, embedding, cut)
        own, sure = numbers[region.mask].astype(np.intp), region.within(confidence)[region.mask]
        areas, sums = np.bincount(own), np.bincount(own, sure)
        is_large = areas * evidence.scale**2 >= limits.area * PATCH_PIXELS
        kept = np.flatnonzero(is_large & (sums >= limits.score * areas) & (areas > 0))
        kept = kept[np.argsort(-areas[kept])][
            : max(0, MOST_SEGMENTS - len(classes) - len(segments))
        ]
        table = np.full(len(areas), len(segments) + len(kept), np.int16)
        table[kept] = len(segments) + np.arange(len(kept))
        region.within(ids)[region.mask] = table[own]
        segments += [Segment(name, score=float(sums[one] / areas[one])) for one in kept]
        if rest := areas.sum() - areas[kept].sum():
            segments.append(Segment(name, True, float(np.delete(sums, kept).sum() / rest)))
    return Labels(ids, tuple(segments), frozenset(classes) - {BACKGROUND})


def as_panoptic(parts: Labels, things: Sequence[str] | frozenset[str]) -> Labels:
    """The objects of `things` without the crowds, and all parts of each other class as one."""
    kept = [not (one.crowd and one.name in things) for one in parts.segments]
    positions = np.where(kept, np.arange(len(kept)), UNLABELLED)
    ids = parts.paint(positions, unlabelled=UNLABELLED, ignore=UNLABELLED)
    segments = tuple(replace(one, crowd=False) for one in parts.segments)
    return Labels(ids, segments, parts.labelled).joined(things)


def without_specks(ids: Array, least_area: int) -> tuple[Array, Array] | None:
    """For each pixel the nearest one outside all small connected parts, if there are any such."""
    from scipy import ndimage  # Slow to import, and most predictions do without it.

    specks = np.zeros(ids.shape, bool)
    for value in values_in(ids):
        _, numbers, stats, _ = cv2.connectedComponentsWithStats((ids == value).view(np.uint8))
        specks |= (stats[:, cv2.CC_STAT_AREA] < least_area)[numbers] & (numbers > 0)
    if specks.all() or not specks.any():
        return None
    found: Any = ndimage.distance_transform_edt(specks, return_distances=False, return_indices=True)
    return found[0], found[1]


def _clustered(
    region: Region, numbers: Array, size: Sequence[int], embedding: Array, cut: float
) -> Array:
    """New `numbers` for a class's region. Parts that no patch is near keep theirs."""
    ys, xs = region.mask.nonzero()
    own, result, count = numbers[ys, xs], numbers.copy(), numbers.max() + 1
    steps = np.divide(embedding.shape[:2], size)[:, None]
    places = (np.stack([ys + region.top, xs + region.left]) + 0.5) * steps
    cells = tuple(places.astype(np.intp))
    # A patch belongs to the connected part that holds the pixel at its centre.
    central = (np.abs(places % 1 - 0.5) <= steps / 2).all(axis=0)
    parts = np.zeros(embedding.shape[:2], np.int32)
    parts[cells[0][central], cells[1][central]] = own[central]
    for group in _groups(parts):
        inside, centres = group[cells], _centres(embedding, parts * group, cut)
        nearest = np.zeros(inside.sum(), np.int32)
        if len(centres) > 1:
            nearest = _nearest(embedding, centres, places[:, inside] - 0.5)
        result[ys[inside], xs[inside]], count = count + nearest, count + len(centres)
    return result


def _groups(parts: Array) -> Iterator[Array]:
    near = cv2.dilate((parts > 0).view(np.uint8), np.ones((2 * REACH + 1,) * 2, np.uint8))
    count, numbers = cv2.connectedComponents(near)
    return (numbers == number for number in range(1, count))


def _centres(embedding: Array, parts: Array, cut: float) -> Array:
    """The mean embedding of each cluster among the patches that have a part, by average linkage."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import pdist

    every = np.count_nonzero(parts) // MOST_CLUSTERED + 1
    points, own = embedding[parts > 0][::every], parts[parts > 0][::every]
    if len(points) < 2:
        return points
    distances = pdist(points) + GAP * (pdist(own[:, None]) > 0)
    clusters = fcluster(linkage(distances, "average"), cut, "distance")
    sizes = np.bincount(clusters)
    large = np.flatnonzero(sizes >= LEAST_CLUSTER * sizes.max())
    return np.stack([points[clusters == one].mean(axis=0) for one in large])


def _nearest(embedding: Array, centres: Array, places: Array) -> Array:
    """For places (2, n) between the patches, the centre that is nearest to the embedding there."""
    from scipy.ndimage import map_coordinates

    least, nearest = np.full(places.shape[1], np.inf), np.zeros(places.shape[1], np.int32)
    for index, centre in enumerate(centres):
        coarse = np.square(embedding - centre).sum(axis=2)
        distances = map_coordinates(coarse, places, order=1, mode="nearest")
        nearest[distances < least] = index
        np.minimum(least, distances, out=least)
    return nearest
