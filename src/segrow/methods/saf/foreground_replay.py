"""SAF: spatial-adaptive replay of foreground classes. Equation numbers are the paper's."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from segrow.data.names import respell
from segrow.data.sample import IGNORE, UNLABELLED, Labels, Sample
from segrow.data.transforms import resize_ids
from segrow.methods.base import Step
from segrow.methods.image_memory import ImageMemory, MemorySettings
from segrow.methods.saf.scenery import find_scenery
from segrow.methods.stored_image import StoredImage
from segrow.utils.progress import log
from segrow.utils.settings import Names

Point = tuple[float, float]


class SafSettings(MemorySettings):
    alpha: float = Field(1, ge=0)
    """The weight of the mixed images' loss (Eq. 14)."""
    align: bool = True
    foreground: Names | None = None
    """The classes to store. By default, all but the first step's scenery."""
    anchor: str | None = None
    """The class to align frames by. By default, the scenery at the bottom of the frames."""

    def named_classes(self) -> list[str]:
        return [*(self.foreground or ()), *filter(None, [self.anchor])]


class Saf(ImageMemory):
    name = "saf"
    settings_type = SafSettings
    settings: SafSettings

    def begin_step(self, step: Step) -> None:
        self._cutouts, self._centroids = self.stored, dict[str, Point | None]()
        self._settle_anchor(step)

    def companion_weight(self) -> float:
        return self.settings.alpha if self._cutouts else 0

    def companion(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """SAF Eq. 5: `sample` with one stored cut-out pasted on it."""
        cutout = self._cutouts[rng.integers(len(self._cutouts))]
        if self.settings.align and sample.id not in self._centroids:
            self._centroids[sample.id] = centroid(sample.labels, self.contents.anchor)
        return mix(sample, cutout, self._centroids.get(sample.id))

    def end_step(self, step: Step, samples: Sequence[Sample]) -> None:
        scenery = find_scenery(step.samples)
        self._settle_anchor(step, scenery.ground)
        foreground = self._foreground(step, scenery.classes)

        def pack(index: int) -> StoredImage | None:
            cutout = cut_out(step.samples[index], foreground)
            if (cutout.labels.ids == IGNORE).all():
                return None
            stored = StoredImage.pack(cutout, self.settings.quality)
            stored.centroid = centroid(samples[index].labels, self.contents.anchor)
            return stored

        self.store(step, pack if foreground else lambda index: None)

    def _foreground(self, step: Step, scenery: frozenset[str]) -> list[str]:
        if self.settings.foreground is not None:
            listed = respell(self.settings.foreground, step.classes)
            return [name for name in step.classes if name in listed]
        # Images that were picked for a class fill up with it, which says nothing of later ones.
        if step.teacher:
            scenery &= set(step.teacher.classes)
        elif scenery.issuperset(step.classes) and step.student.has_background:
            scenery = frozenset()
        foreground = [name for name in step.classes if name not in scenery]
        log.info("SAF's foreground classes: %s.", ", ".join(foreground) or "none")
        return foreground

    def _settle_anchor(self, step: Step, found: str | None = None) -> None:
        asked = self.settings.anchor and respell([self.settings.anchor], step.student.classes)[0]
        anchor = asked or self.contents.anchor or found
        if anchor != self.contents.anchor:
            for cutout in self.stored:  # Their centroids are of another class.
                cutout.centroid = None
        self.contents.anchor = anchor


def cut_out(sample: Sample, foreground: Collection[str]) -> Sample:
    """Eq. 3 and 4: black and IGNORE wherever the label is not one of `foreground`."""
    labels = sample.labels.relabel({name: name for name in foreground})
    ids = np.where(labels.ids == UNLABELLED, IGNORE, labels.ids)
    return Sample(sample.id, sample.image * (ids >= 0)[..., None], replace(labels, ids=ids))


def centroid(labels: Labels, anchor: str | None) -> Point | None:
    """Eq. 7 and 8: the (x, y) centroid of the convex hull of the anchor class, if it has area."""
    mask = labels.mask_of([anchor] if anchor else []).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    moments = cv2.moments(cv2.convexHull(np.concatenate(contours)))
    area = moments["m00"]
    return (moments["m10"] / area, moments["m01"] / area) if area else None


def mix(sample: Sample, stored: StoredImage, target: Point | None) -> Sample:
    """Eq. 9 to 12: paste `stored`, moved so that its centroid falls on `target`.

    Without both centroids it is pasted in place.
    """
    shift = np.zeros(2)
    if target and stored.centroid:
        stretch = np.array(sample.labels.ids.shape) / stored.frame
        shift = np.array(target[::-1]) - np.array(stored.centroid[::-1]) * stretch
    return paste(sample, stored.unpack(), stored.frame, stored.corner, shift=shift)


def paste(
    sample: Sample,
    cutout: Sample,
    its_frame: Sequence[int],
    its_corner: Sequence[int],
    *,
    shift: ArrayLike = 0,
    zoom: float = 1,
    mirrored: bool = False,
) -> Sample:
    """Paste `cutout` where it was in its own frame. What leaves the frame is cut.

    `shift` is (down, right). The zoom and the mirror are about the frame's centre.
    """
    pixels, ids, frame = cutout.image, cutout.labels.ids, np.array(sample.labels.ids.shape)
    # Positions follow each axis of the frame, but objects keep their proportions.
    stretch = frame / its_frame
    centre = (np.array(its_corner) + np.array(ids.shape) / 2) * stretch + shift
    centre += (centre - frame / 2) * (zoom - 1)
    if mirrored:
        pixels, ids, centre[1] = pixels[:, ::-1], ids[:, ::-1], frame[1] - centre[1]
    size = np.round(np.array(ids.shape) * np.sqrt(stretch.prod()) * zoom).clip(min=1).astype(int)
    if tuple(size) != ids.shape:
        pixels, ids = (resize_ids(part, tuple(size.tolist())) for part in (pixels, ids))

    corner = np.floor(centre - size / 2 + 0.5).astype(int)
    start, end = corner.clip(0, frame), (corner + size).clip(0, frame)
    inside = tuple(map(slice, start, end))
    visible = tuple(map(slice, start - corner, end - corner))
    pasted = ids[visible] >= 0
    image, mixed_ids = sample.image.copy(), sample.labels.ids.copy()
    np.copyto(image[inside], pixels[visible], where=pasted[..., None])
    np.copyto(mixed_ids[inside], ids[visible] + len(sample.labels.segments), where=pasted)
    segments = (*sample.labels.segments, *cutout.labels.segments)
    return Sample(sample.id, image, replace(sample.labels, ids=mixed_ids, segments=segments))
