"""The two spreadsheets of a folder of predictions: every object, and each image's counts."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from segrow.data.names import BACKGROUND
from segrow.data.prediction_folders import COUNTS, OBJECTS
from segrow.data.runs import count_runs, runs_of
from segrow.inference.prediction import Prediction
from segrow.metrics.tables import as_csv, as_plain_cell


class Counts:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = [name for name in classes if name != BACKGROUND]
        columns = (f"{name} {measure}" for name in self._classes for measure in ("count", "area"))
        self._tables: dict[str, list[list[object]]] = {
            OBJECTS: [["image", "class", "score", "area", "x0", "y0", "x1", "y1"]],
            COUNTS: [["image", *columns]],
        }

    def keep(self, folder: Path, names: Collection[str]) -> None:
        """Take over the rows of the images with these `names` from an earlier run."""
        cells = set(map(as_plain_cell, names))
        for file, table in self._tables.items():
            if (folder / file).exists():
                text = (folder / file).read_bytes().decode("utf-8-sig")
                _, *rows = csv.reader(io.StringIO(text, newline=""))
                table += ([*row] for row in rows if row[0] in cells)

    def add(self, name: str, found: Prediction) -> None:
        self._tables[OBJECTS] += (
            [name, one.name, f"{one.score:.4f}", one.area, *one.box] for one in found.objects
        )
        counts, (lengths, values) = Counter(one.name for one in found.objects), runs_of(found.mask)
        pixels = count_runs(values.astype(np.intp) + 1, lengths, len(found.classes) + 1)[1:]
        areas = dict(zip(found.classes, pixels.tolist(), strict=True))
        cells = (cell for one in self._classes for cell in (counts[one], areas[one]))
        self._tables[COUNTS].append([name, *cells])

    def write(self, folder: Path) -> None:
        for file, table in self._tables.items():
            (folder / file).write_bytes(as_csv(table).encode(errors="replace"))
