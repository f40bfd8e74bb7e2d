"""The default method and its references, on four kinds of photo and from 1 to 40 photos a class.

python benchmarks/grid.py SHARED OUT, where SHARED holds data/ and recipes/. Finished cells are kept
in OUT, so the same command goes on, and options that narrow the grid may be run side by side.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from segrow.benchmarking.domains import RunData
from segrow.benchmarking.jobs import plan_jobs, resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.data.names import BACKGROUND
from segrow.metrics.miou import ConfusionMatrix
from segrow.metrics.scores import mean
from segrow.metrics.tables import as_text, figure
from segrow.models.feature_cache import cached_features
from segrow.models.folder import load_state, save_state
from segrow.training.step import run_step
from segrow.utils.settings import parse_assignments

SETS = {
    "camvid": ("camvid", "camvid-7-1"),
    "voc-15-5": ("voc-mini", "voc-15-5"),
    "voc-15-1": ("voc-mini", "voc-15-1"),
    "clothing": ("clothing", "clothing-5-1.yaml"),
    "facades": ("facades", "facades-4-1.yaml"),
}
METHODS = ("graft", "alone", "mib", "joint")
MOST_SHOTS = 40
BAND = 0.02
"""The width of boundary IoU's band as a share of the diagonal, as Cheng et al. (2021) have it."""
COLUMNS = ("all", "base", "base lost", "new", "new boundary")


class Grid:
    """One data set's cells. Every draw starts from the same step 1."""

    def __init__(self, name, options):
        folder, recipe = SETS[name]
        self.recipe = find_recipe(
            options.shared / "recipes" / recipe if recipe.endswith(".yaml") else recipe
        )
        self.settings, self.out = parse_assignments(options.set), options.out / name
        self.first = options.out / f"{folder}-step-1"
        data = options.shared / "data" / folder
        self.data = RunData.open(data, {}, options.holdout, "semantic")
        self.training, self.held_out = self.data.training, self.data.held_out
        self.base = [BACKGROUND, *self.jobs("graft", MOST_SHOTS, 0)[0].planned.classes]

    def jobs(self, method, shots, draw):
        scenario = self.recipe.scenario_with({"shots": shots})
        plan = scenario.plan(self.data, draw)
        configs = resolve_configs(self.recipe, self.settings | {"seed": draw}, method)
        return plan_jobs(self.out, plan, configs, self.data)

    def run(self, previous, job, **options):
        data = self.training.subset(job.planned.images)
        return run_step(previous, data, job.planned.classes, job.config, **options)

    def step_1(self):
        if not self.first.exists():
            save_state(self.run(None, self.jobs("graft", MOST_SHOTS, 0)[0]), self.first)
        return load_state(self.first)

    def models(self, method, shots, draw):
        """One model, but for `alone` one for each later step."""
        if method == "step-1":
            return [self.step_1().segmenter]
        if method == "joint":
            return [self.run(None, *self.jobs(method, shots, draw), remember=False).segmenter]
        jobs = self.jobs(method.replace("alone", "finetune"), shots, draw)[1:]
        if method.startswith("alone"):
            return [self.alone(job, method, draw) for job in jobs]
        state = self.step_1()
        for job in jobs:
            state = self.run(state, job)
        return [state.segmenter]

    def alone(self, job, method, draw):
        """What `segrow train` makes of a step's photos."""
        given = self.settings | {"seed": draw}
        config, _ = resolve_configs(self.recipe, given, method.replace("alone", "finetune"))
        config = config.sized_for([self.data.summaries[i].size for i in job.planned.images])
        data = self.training.subset(job.planned.images).with_background()
        return run_step(None, data, job.planned.classes, config).segmenter

    def fill(self, cells):
        """Train the cells that are missing, and score them in one pass over the images."""
        cells = [cell for cell in cells if not self.file(*cell).exists()]
        tallies = {
            cell: [
                Tally(model, self.held_out, alone=cell[0].startswith("alone"))
                for model in self.models(*cell)
            ]
            for cell in cells
        }
        with cached_features():
            for sample in self.held_out if cells else ():
                for tally in (tally for own in tallies.values() for tally in own):
                    tally.add(sample)
        self.out.mkdir(parents=True, exist_ok=True)
        for cell, own in tallies.items():
            parts = [tally.scores(self.base) for tally in own]
            scores = {key: {n: s for p in parts for n, s in p[key].items()} for key in parts[0]}
            self.file(*cell).write_text(json.dumps(scores))

    def file(self, method, shots, draw):
        return self.out / f"{method} {shots} {draw}.json"

    def row(self, method, shots, draws):
        """The means of COLUMNS over the draws that are finished, after how many those are."""
        files = [file for draw in range(draws) if (file := self.file(method, shots, draw)).exists()]
        rows = [self.summary(json.loads(file.read_text()), method) for file in files]
        return len(files), *(figure(mean(column)) for column in zip(*rows, strict=True))

    def summary(self, scores, method):
        new, boundary = (
            mean(score for name, score in scores[key].items() if name not in self.base)
            for key in ("iou", "boundary")
        )
        if method.startswith("alone"):
            return None, None, None, new, boundary
        start = json.loads(self.file("step-1", MOST_SHOTS, 0).read_text())["without later"]
        lost = fmean(start.values()) - fmean(scores["without later"].values())
        base = mean(score for name, score in scores["iou"].items() if name in self.base)
        return mean(scores["iou"].values()), base, lost, new, boundary


class Tally:
    """One model's counts of pixels: all of them, and those near a boundary."""

    def __init__(self, model, data, *, alone):
        self.model, self.classes = model, model.predicted_classes
        # A head trained alone is scored on its classes against all else.
        data = data.only(model.classes).with_background() if alone else data
        self.names = {name: name for name in data.classes}
        self.matrix = ConfusionMatrix(
            self.classes, data.classes, has_background=data.has_background
        )
        self.near = np.zeros((3, len(self.classes)))

    def add(self, sample):
        mask, labels = self.model.segment(sample.image), sample.labels.relabel(self.names)
        self.matrix.add(labels, mask)
        other = len(self.classes)
        places = [
            self.classes.index(s.name) if s.name in self.classes else other for s in labels.segments
        ]
        truth = labels.paint(places, unlabelled=other, ignore=other + 1)
        ours, theirs = (band(part) & (truth <= other) for part in (mask, truth))
        for row, found in enumerate(
            [mask[ours], truth[theirs], mask[ours & theirs & (mask == truth)]]
        ):
            self.near[row] += np.bincount(found, minlength=other + 1)[:other]

    def scores(self, base):
        (ours, theirs, both), iou = self.near, self.matrix.iou()
        boundary = dict(zip(self.classes, 100 * both / (ours + theirs - both).clip(1), strict=True))
        self.matrix.counts[[k for k, n in enumerate(self.matrix.classes) if n not in base]] = 0
        kept = {name: score for name, score in self.matrix.iou().items() if name in base}
        return {"iou": iou, "boundary": boundary, "without later": kept}


def band(mask):
    """The pixels near another class, or near the image's edge."""
    window = np.ones((2 * max(1, round(BAND * np.hypot(*mask.shape))) + 1,) * 2, np.uint8)
    low = cv2.erode(mask, window, borderType=cv2.BORDER_CONSTANT, borderValue=-1)
    return low != cv2.dilate(mask, window)


def parse_options(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shared", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="each may add @KEY=VALUE")
    parser.add_argument("--shots", nargs="+", type=int, default=[1, 3, 10, MOST_SHOTS])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--holdout", type=int, help="score on one Nth of the training split")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--print-only", action="store_true", help="fill no missing cell")
    parser.set_defaults(**defaults)
    return parser.parse_args()


def main():
    options = parse_options(__doc__)
    table = [("set", "photos", "method", "draws", *COLUMNS)]
    for name in options.sets:
        grid = Grid(name, options)
        # `joint` sees every photo, and the run in five steps is there to compare with it.
        rows = [
            (method, shots)
            for shots, method in product(options.shots, options.methods)
            if shots == MOST_SHOTS or (method != "joint" and name != "voc-15-1")
        ]
        for method in () if options.print_only else options.methods:
            cells = [(*row, d) for row in rows if row[0] == method for d in range(options.draws)]
            grid.fill([("step-1", MOST_SHOTS, 0), *cells])
        for method, shots in rows:
            if (found := grid.row(method, shots, options.draws))[0]:
                photos = "all" if method == "joint" else str(shots)
                table.append((name, photos, method, *map(str, found)))
    print(as_text(table))


if __name__ == "__main__":
    main()
