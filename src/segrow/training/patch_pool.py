"""A step's labelled patches, in a temporary file, so that memory does not grow with the data."""

import math
import tempfile
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from segrow.data.sample import Sample
from segrow.data.transforms import resize_sample
from segrow.inference.sizing import SLACK
from segrow.methods.base import IGNORED_ROW
from segrow.models.dino.network import REACH, Dino, DinoSettings
from segrow.models.segmenter import Segmenter
from segrow.utils.errors import SegrowError
from segrow.utils.progress import read_ahead, track

MOST_PATCHES = 250_000
"""The most patches in a pool, a gigabyte with DINOv2-S. Each image gives an equal share."""
SMALLEST_PATCH = 14
PIXELS_SAMPLED = 16
RAREST_SHARE = 1e-4


class PatchPool:
    def __init__(
        self,
        samples: Sequence[Sample],
        segmenter: Segmenter,
        rng: np.random.Generator,
        most: int | None = None,
    ) -> None:
        self._network, self._segmenter = segmenter.part(Dino), segmenter
        patch, channels = self._network.patch, self._network.channels
        self._layout = np.dtype(
            [
                ("feature", np.int16, channels),  # The bits of bf16, which NumPy lacks.
                ("photo", np.uint8, 3 * (patch + 2 * REACH) ** 2),
                ("rows", np.int16, patch**2),
                ("labelled", np.bool_, len(segmenter.rows)),
            ]
        )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        places = np.linspace(0, patch**2 - 1, PIXELS_SAMPLED).round().astype(int)
        sampled_rows, stands_for, share = [], [], (most or MOST_PATCHES) / len(samples)
        loaded = read_ahead(samples.__getitem__, range(len(samples)), 1)
        for sample in track(loaded, len(samples), "Extracting features"):
            records = self._records(sample)
            sampled = records["rows"][:, places]
            # Sparse labels, such as scribbles, may fall between the places.
            missed = (sampled == IGNORED_ROW).all(axis=1)
            sampled[missed, 0] = records["rows"][missed].max(axis=1)
            wanted = rarity(sampled, np.ones(len(sampled)), 0.5)
            chance = (wanted * share / max(wanted.sum(), 1e-9)).clip(max=1)
            kept = rng.random(len(records)) < chance
            self._write(records[kept])
            sampled_rows.append(sampled[kept])
            stands_for.append(1 / chance[kept])
        self._sampled_rows, self._stands_for = (
            np.concatenate(sampled_rows),
            np.concatenate(stands_for),
        )

    def __len__(self) -> int:
        return len(self._sampled_rows)

    def weights(self, power: float) -> NDArray[np.float64]:
        """How often to draw each patch, favouring rare classes by their share to minus `power`."""
        return np.asarray(rarity(self._sampled_rows, self._stands_for, power) * self._stands_for)

    def read(self, indices: NDArray[np.int64]) -> np.ndarray:
        records, size = np.empty(len(indices), self._layout), self._layout.itemsize
        target = records.view(np.uint8).data
        with self._lock:
            for position, index in enumerate(indices.tolist()):
                self._file.raw.seek(index * size)
                self._file.raw.readinto(target[position * size : (position + 1) * size])
        return records

    def _records(self, sample: Sample) -> np.ndarray:
        segmenter, patch, rows = self._segmenter, self._network.patch, self._segmenter.rows
        if any(side % patch for side in sample.labels.ids.shape):
            sample = resize_sample(sample, self._network.working_size(sample.image))
        own = [rows[segment.name] for segment in sample.labels.segments]
        truth = torch.from_numpy(sample.labels.paint(own, unlabelled=0, ignore=IGNORED_ROW))
        truth = truth.unfold(0, patch, patch).unfold(1, patch, patch)
        records, side = np.empty(truth.shape[:2], self._layout), patch + 2 * REACH
        records["rows"] = truth.flatten(2)
        records["labelled"] = [name in sample.labels.labelled for name in rows]
        image = torch.from_numpy(sample.image).permute(2, 0, 1).to(segmenter.device)
        with segmenter.arithmetic():
            for (down, across), features, photo in self._network.tiles(image):
                part = records[down.core(1), across.core(1)]
                part["feature"] = features.bfloat16().view(torch.int16).cpu()
                squares = photo.unfold(1, side, patch).unfold(2, side, patch)
                part["photo"] = squares.permute(1, 2, 0, 3, 4).flatten(2).cpu()
        return records.ravel()

    def _write(self, records: np.ndarray) -> None:
        try:
            self._file.write(records.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise SegrowError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or name another folder in TMPDIR."
            ) from None


def most_pooled(sizes: Sequence[tuple[int, int]], settings: DinoSettings, most: int | None) -> int:
    """An upper bound on the patches in the pool of images of these (height, width)."""
    short_side = settings.short_side or math.inf
    pixels = (math.prod(size) * min(1, short_side / min(size)) ** 2 for size in sizes)
    total = sum(SLACK * max(count / SMALLEST_PATCH**2, settings.patches) for count in pixels)
    return min(math.ceil(total), most or MOST_PATCHES)


def rarity(rows: np.ndarray, counts: np.ndarray, power: float) -> NDArray[np.float64]:
    """The mean of share^-power over each patch's `rows` (N, n). A patch counts `counts` times."""
    shifted = rows - IGNORED_ROW
    totals = np.bincount(shifted.ravel(), counts.repeat(rows.shape[1]), minlength=1)
    weights = (totals / max(totals.sum(), 1)).clip(min=RAREST_SHARE) ** -power
    weights[0] = 0
    return np.asarray(weights.take(shifted).mean(axis=1))
