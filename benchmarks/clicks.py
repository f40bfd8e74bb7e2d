"""What clicks and boxes teach, against true masks of the same 40 photos.

python benchmarks/clicks.py SHARED GRID OUT, where SHARED holds data/, and GRID the step-1 models of
grid.py. A scripted user works the labelling page's session from the true masks. Finished cells are
kept in OUT, so the same command goes on.
"""

import argparse
import json
import logging
import shutil
import tempfile
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
from side_by_side import side_by_side

import segrow
from segrow.api.model import later_config, teach
from segrow.benchmarking.domains import RunData
from segrow.data.names import BACKGROUND
from segrow.data.rle import Region
from segrow.data.sample import IGNORE
from segrow.data.transforms import resize_ids
from segrow.labelling.actions import Click, Correct, Cycle, Decide, Drag, Step, undecided
from segrow.labelling.prompts import bounds, innermost, iou
from segrow.labelling.sam import Sam
from segrow.labelling.session import open_session
from segrow.metrics.tables import as_text, figure
from segrow.models.feature_cache import cached_features
from segrow.utils.progress import log, track

CLASSES = {
    "bag": "clothing",
    "dress": "clothing",
    "car": "facades",
    "sheep": "voc-mini",
    "sofa": "voc-mini",
    "train": "voc-mini",
}
PHOTOS, BUDGETS, HOLDOUT = 40, (10, 20, 30, 40), 5
PRECISE, GOOD, MOST_CORRECTIONS = 0.75, 0.8, 3
"""The user accepts a proposal of that precision, and corrects an object up to that IoU."""
NOTICED = 0.1
"""An object or an error that is smaller than this share of the class's area is overlooked."""


class Case:
    """One class: the model before it, 40 training photos that show it, and photos to score on."""

    def __init__(self, name, options):
        self.name, folder = name, options.shared / "data" / CLASSES[name]
        self.model = segrow.load(options.grid / f"{CLASSES[name]}-step-1")
        data = RunData.open(folder, {}, None, "semantic")
        training, self.held_out = data.training, data.held_out
        showing = [k for k, one in enumerate(data.summaries) if name in one.classes]
        photos = training.subset(sorted(np.random.default_rng(0).permutation(showing)[:PHOTOS]))
        if options.holdout:
            self.held_out = RunData.open(folder, {}, HOLDOUT, "semantic").held_out
            held = {record.id for record in self.held_out.records}
            photos = photos.subset(k for k, r in enumerate(photos.records) if r.id not in held)
        self.photos = photos.only([name])

    def objects(self, index):
        """The true masks of a photo's objects: instances, or else connected parts."""
        record = self.photos.records[index]
        if record.read_instances:
            labels = record.read_instances(self.photos.names)
            masks = [labels.ids == k for k in range(len(labels.segments))]
        else:
            mask = self.photos.labels(index).mask_of([self.name])
            count, parts = cv2.connectedComponents(mask.view(np.uint8))
            masks = [parts == k for k in range(1, count)]
        return sorted(filter(np.any, masks), key=np.count_nonzero, reverse=True)

    def learn(self, data, *, review=False):
        """As `learn` does."""
        state = self.model._state
        return teach(state, data, later_config(state, {}), [self.name], review=review)

    def scores(self, models):
        """The class's IoU against all else for each model, in one pass over the photos."""
        data, made = self.held_out.only([self.name]), [model for model in models if model]
        counts, masks = np.zeros((len(made), 2)), side_by_side(made)
        with cached_features():
            for number, sample in enumerate(track(data, len(data), f"Scoring {self.name}")):
                truth, scored = sample.labels.mask_of([self.name]), sample.labels.ids != IGNORE
                for row, model, mask in zip(counts, made, masks(sample.image), strict=True):
                    assert number or np.mean(mask == model.predict(sample.image).mask) > 0.999
                    found = mask == model.classes.index(self.name)
                    row += (found & truth).sum(), ((found & scored) | truth).sum()
        scores = iter((100 * counts[:, 0] / counts[:, 1]).tolist())
        return [next(scores) if model else 0 for model in models]

    def true_masks(self):
        return self.learn(
            [
                segrow.Sample.from_mask(
                    one.image,
                    one.labels.paint([1] * len(one.labels.segments), unlabelled=0, ignore=255),
                    [BACKGROUND, self.name],
                )
                for one in self.photos
            ]
        )

    def copy_photos(self, folder, draw=0):
        """Names decide the order in which the page first offers photos."""
        folder.mkdir()
        names = [f"{draw}-{k:02}{Path(r.origin).suffix}" for k, r in enumerate(self.photos.records)]
        for name, record in zip(names, self.photos.records, strict=True):
            shutil.copyfile(record.origin, folder / name)
        return names

    def boxes(self, sam, work):
        names = self.copy_photos(work / "boxes")
        boxes = [(k, bounds(mask)) for k in range(len(names)) for mask in self.objects(k)]
        document = {
            "images": [{"id": k, "file_name": name} for k, name in enumerate(names)],
            "categories": [{"id": 1, "name": self.name}],
            "annotations": [
                {"image_id": k, "category_id": 1, "bbox": [x, y, right - x, bottom - y]}
                for k, (x, y, right, bottom) in boxes
            ],
        }
        (work / "boxes" / "boxes.json").write_text(json.dumps(document))
        segrow.outline(work / "boxes", work / "outlined", sam=sam)
        return self.learn(work / "outlined")

    def clicks(self, sam, work, draw):
        """For each budget, the model of the photos finished within it, and their count."""
        names, stages = self.copy_photos(work / "photos", draw), [(0, None)]
        options = {"sam": sam, "estimates": False}
        with open_session(work / "photos", work / "data", self.model, **options) as session:
            session.name_class(self.name)
            user, key = User(session), None
            while user.clicks < max(BUDGETS) and (view := session.open_next(key)):
                key, index = view["key"], names.index(view["name"])
                session.assistant.wait_until_idle()
                user.label(key, self.objects(index), self.photos.labels(index).ids != IGNORE)
                if session.project.values:
                    stages.append((user.clicks, shutil.copytree(work / "data", work / key)))
        reached = [[data for used, data in stages if used <= budget][-1] for budget in BUDGETS]
        counts = [len([*data.glob("masks/*")]) if data else 0 for data in reached]
        return [data and self.learn(data, review=data == reached[-1]) for data in reached], counts


class User:
    """Every action costs a click, Done and undo too. A box costs two."""

    def __init__(self, session):
        self.session, self.clicks, self.key = session, 0, None

    def do(self, action):
        self.clicks += 1 + isinstance(action, Drag)
        return self.session.act(self.key, action)

    @property
    def draft(self):
        return self.session.project.draft(self.key)

    def marked(self):
        masks = [item.mask(self.draft.canvas) for item in self.draft.objects]
        return np.any([np.zeros(self.draft.canvas, bool), *masks], axis=0) & self.scored

    def open_proposals(self):
        proposals = undecided(self.draft, self.session.assistant.prepared[self.key].proposals)
        return {item.id: item.mask(self.draft.canvas) & self.scored for item in proposals}

    def label(self, key, objects, scored):
        self.key = key
        *objects, self.scored = (
            resize_ids(mask.view(np.uint8), self.draft.canvas) > 0 for mask in (*objects, scored)
        )
        self.truth = np.any(objects, axis=0)
        least = NOTICED * self.truth.sum()
        self.decide(least)
        for mask in objects:
            left = mask & ~np.any([self.marked(), *self.open_proposals().values()], axis=0)
            if left.sum() >= max(0.5 * mask.sum(), min(least, objects[0].sum())):
                self.outline(mask)
        for _ in range(MOST_CORRECTIONS):
            if not self.correct(least):
                break
        self.do(Step(kind="finish"))
        log.info("%d clicks: IoU %.0f", self.clicks, 100 * iou(self.marked(), self.truth))

    def decide(self, least):
        """Small proposals are left open, unless one key settles them with the others."""
        shown = self.open_proposals()
        shares = {id: (m & self.truth).sum() / max(m.sum(), 1) for id, m in shown.items()}
        good = [id for id in shown if shares[id] >= PRECISE]
        for kind, ids in (("accept", good), ("reject", [id for id in shown if id not in good])):
            large = [id for id in ids if shown[id].sum() >= least]
            if ids and {*ids} == self.open_proposals().keys():
                self.do(Decide(kind=kind, ids=ids))
                continue
            for id in large:
                self.do(Decide(kind=kind, ids=[id]))

    def outline(self, mask):
        """A click in the middle. If that takes in far too much, undo it and drag a box."""
        try:
            (id,) = self.do(Click(at=innermost(mask)[:2], label=0))["changed"]
            for may_cycle in (True, False):
                found = self.draft.items[id].mask(self.draft.canvas) & self.scored
                if (found & self.truth).sum() >= 0.5 * found.sum() and iou(found, mask) >= 0.25:
                    return
                if may_cycle:
                    self.do(Cycle(id=id))
            self.do(Decide(kind="reject", ids=[id]))
            left, top, right, bottom = bounds(mask)
            self.do(Drag(corners=((left, top), (right, bottom)), label=0))
        except segrow.SegrowError:  # Nothing was found there.
            pass

    def correct(self, least):
        """Click into the largest error. Returns whether there was one to click."""
        marked = self.marked()
        known = marked | ~np.any([~self.scored, *self.open_proposals().values()], axis=0)
        errors = [
            (part, inside)
            for inside, wrong in ((True, self.truth & ~marked), (False, marked & ~self.truth))
            for part in [largest_part(wrong & known)]
        ]
        part, inside = max(errors, key=lambda error: error[0].sum())
        if iou(marked, self.truth & known) >= GOOD or part.sum() < least or not self.draft.objects:
            return False
        x, y, _ = innermost(part)
        masks = {item.id: item.mask(self.draft.canvas) for item in self.draft.objects}
        nearest = min(masks, key=lambda id: distance(Region.of(masks[id]), x, y))
        self.do(Correct(id=nearest, at=(x, y), inside=inside))
        if iou(self.marked(), self.truth) < iou(marked, self.truth):
            self.do(Step(kind="undo"))
            return False
        return True


def largest_part(mask):
    count, parts, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    return parts == 1 + stats[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else mask


def distance(region, x, y):
    ys, xs = region.mask.nonzero()
    return np.hypot(xs + region.left - x, ys + region.top - y).min()


def fill(name, options, sam):
    """The class's results, with the cells that were missing."""
    file = options.out / f"{name}.json"
    cells = json.loads(file.read_text()) if file.exists() else {}
    wanted = ["true", "boxes", *(f"clicks {draw}" for draw in range(options.draws))]
    if not (missing := [cell for cell in wanted if cell not in cells]):
        return cells
    case, models = Case(name, options), {}
    for cell in missing:
        with tempfile.TemporaryDirectory() as folder:
            if cell == "true":
                models[cell] = [case.true_masks()]
            elif cell == "boxes":
                models[cell] = [case.boxes(sam, Path(folder))]
            else:
                found = case.clicks(sam, Path(folder), int(cell.split()[1]))
                models[cell], cells[f"photos of {cell}"] = found
                cells[f"estimate of {cell}"] = models[cell][-1].review.ranges.get(name)
    scores = iter(case.scores([model for own in models.values() for model in own]))
    cells |= {cell: [next(scores) for _ in own] for cell, own in models.items()}
    file.write_text(json.dumps(cells | {"photos": len(case.photos)}))
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("shared", "grid", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--classes", nargs="+", default=list(CLASSES), choices=CLASSES)
    parser.add_argument("--draws", type=int, default=1, help="orders in which photos first come")
    parser.add_argument(
        "--holdout", action="store_true", help="score on a slice of the training split"
    )
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    options.out.mkdir(parents=True, exist_ok=True)
    sam, rows = Sam(), {}
    for name in options.classes:
        cells = fill(name, options, sam)
        draws = [cells[f"clicks {draw}"] for draw in range(options.draws)]
        rows[name] = [*cells["true"], *cells["boxes"], *map(fmean, zip(*draws, strict=True))]
        estimates = (cells[f"estimate of clicks {draw}"] for draw in range(options.draws))
        print(f"{name}, as estimated after the last click:", *estimates)
    rows["mean"] = means = [*map(fmean, zip(*rows.values(), strict=True))]
    rows["% of true"] = [100 * mean / means[0] for mean in means]
    head = ("IoU", "true masks", "boxes", *(f"{budget} clicks" for budget in BUDGETS))
    print(as_text([head, *((name, *map(figure, row)) for name, row in rows.items())]))


if __name__ == "__main__":
    main()
