"""Pictures of what a method keeps, and of how SimCIS's queries come about."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.cluster.vq import kmeans2
from torch.nn import functional

from segrow.data.dataset import evenly_spaced
from segrow.data.images import Pixels
from segrow.data.sample import Sample
from segrow.data.transforms import resize_ids, resize_image, resize_sample
from segrow.inference.colours import class_colours
from segrow.inference.pictures import fitted, small_overlay
from segrow.methods import all_components
from segrow.methods.base import SELECTED
from segrow.methods.image_memory import ImageMemory
from segrow.methods.pseudo import pseudo_labelled
from segrow.methods.saf.foreground_replay import Saf, centroid, mix
from segrow.models.folder import ModelState
from segrow.models.mask2former.inference import class_probabilities
from segrow.models.mask2former.network import Mask2Former
from segrow.models.mask2former.simcis_decoder import SimcisDecoder
from segrow.models.segmenter import Segmenter
from segrow.report.page import PICTURE_SIDE, Gallery

MOST_STORED, CLUSTERS, SIMILARITY_MAPS = 12, 8, 2


def galleries(state: ModelState, samples: Sequence[Sample]) -> Iterator[Gallery]:
    segmenter = state.segmenter
    for name, kind in all_components().items():
        if name in state.memory and issubclass(kind, ImageMemory):
            memory = kind(kind.settings_type())  # type: ignore[arg-type]
            memory.remember(state.memory[name])
            yield from _stored(memory, segmenter, samples)
    if samples and segmenter.network.settings.family == SELECTED:
        pictures = [one for sample in samples for one in _selection(segmenter, sample.image)]
        words = (
            "Queries start from the marked cells, which are coloured by class and large if sure. "
            "Clusters of the cells' features follow, then each cell's likeness to the best queries."
        )
        yield Gallery("How queries are selected", words, pictures)


def _stored(
    memory: ImageMemory, segmenter: Segmenter, samples: Sequence[Sample]
) -> Iterator[Gallery]:
    stored = memory.stored
    shown = [stored[index] for index in evenly_spaced(len(stored), MOST_STORED)]
    parts = (one.unpack() for one in shown)
    pictures = [(", ".join(part.labels.areas()), _small(part.image)) for part in parts]
    yield Gallery("The replay memory", f"{len(shown)} of its {len(stored)} images.", pictures)
    if isinstance(memory, Saf) and shown and samples:
        own = [resize_sample(s, segmenter.network.working_size(s.image)) for s in samples]
        known = [replace(s, labels=s.labels.relabel({})) for s in own]
        mixed = []
        for sample, cutout in zip(pseudo_labelled(known, segmenter), shown, strict=False):
            target = centroid(sample.labels, memory.contents.anchor)
            mixed.append((sample.id, _small(mix(sample, cutout, target).image)))
        yield Gallery("Mixed samples", "Stored foreground, pasted as SAF pastes it.", mixed)


def _selection(segmenter: Segmenter, image: Pixels) -> Iterator[tuple[str, Image.Image]]:
    """SimCIS's Figures 2 and 3."""
    network = segmenter.part(Mask2Former)
    (window, working), size = segmenter.pipeline().prepared(image), fitted(image, PICTURE_SIDE)
    padded = tuple(round(size[axis] * window.shape[axis] / working[axis]) for axis in (0, 1))
    batch = torch.from_numpy(window).permute(2, 0, 1)[None].to(segmenter.device)
    output, photo = segmenter.run(batch), resize_image(image, size)
    scores, rows = class_probabilities(output, 0).max(dim=1)
    names, classes = list(segmenter.rows), segmenter.predicted_classes
    colours = dict(zip(classes, class_colours(classes), strict=True))

    marked = Image.fromarray(photo)
    places = output.inputs.anchors[output.selected[0], :2].cpu().numpy() * padded[::-1]
    for (x, y), score, row in zip(places.tolist(), scores.tolist(), rows.tolist(), strict=True):
        radius = 6 if score > network.threshold else 2
        ImageDraw.Draw(marked).circle((x, y), radius, colours.get(names[row], "grey"), "white")
    yield "selected cells", marked

    def as_map(values: np.ndarray) -> np.ndarray:
        return resize_ids(values.reshape(output.inputs.sizes[-1]), padded)[: size[0], : size[1]]

    with torch.no_grad(), segmenter.arithmetic():
        every = segmenter.part(SimcisDecoder).features_at(output.inputs)[0]
    finest = every[-output.inputs.values[-1].shape[1] :]
    cells, queries = (
        functional.normalize(t.float(), dim=1).cpu().numpy() for t in (finest, output.queries[0])
    )
    _, clusters = kmeans2(cells, min(CLUSTERS, len(cells)), minit="points", seed=0, missing="warn")
    yield "feature clusters", small_overlay(photo, as_map(clusters), ["-"] * CLUSTERS, PICTURE_SIDE)
    for query in scores.argsort(descending=True)[:SIMILARITY_MAPS].tolist():
        likeness = (255 * (cells @ queries[query]).clip(0, 1)).astype(np.uint8)
        heat = cv2.applyColorMap(as_map(likeness).copy(), cv2.COLORMAP_INFERNO)[..., ::-1].copy()
        yield (
            f"like a query of {names[rows[query]]}",
            Image.fromarray(cv2.addWeighted(photo, 0.3, heat, 0.7, 0)),
        )


def _small(image: Pixels) -> Image.Image:
    return Image.fromarray(resize_image(image, fitted(image, PICTURE_SIDE)))
