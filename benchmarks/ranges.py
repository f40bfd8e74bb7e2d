"""How often the range that `learn` reports holds the IoU on photos that it never saw.

python benchmarks/ranges.py SHARED OUT takes the options of grid.py, and shares its step 1. A case
is one later class, learned from one draw of photos.
"""

from statistics import fmean

import numpy as np
from grid import Grid, parse_options
from side_by_side import side_by_side

import segrow
from segrow.metrics.tables import as_text, figure
from segrow.models.feature_cache import cached_features


def learned(grid, shots, draw):
    """For each later class, the model that adds it alone to step 1."""
    first = segrow.load(grid.first)
    for job in grid.jobs("graft", shots, draw)[1:]:
        (name,), photos = job.planned.classes, [grid.training[k] for k in job.planned.images]
        yield first.learn(photos, classes=name, seed=draw)


@cached_features()
def true_ious(models, data):
    """On all photos, also those that lack the class."""
    masks, counts = side_by_side(models), np.zeros((len(models), 2))
    for sample in data:
        for model, mask, own in zip(models, masks(sample.image), counts, strict=True):
            values = [int(part.name == model.classes[-1]) for part in sample.labels.segments]
            truth = sample.labels.paint(values, unlabelled=0, ignore=2)
            found = (mask == len(model.classes) - 1) & (truth != 2)
            own += (found & (truth == 1)).sum(), (found | (truth == 1)).sum()
    return 100 * counts[:, 0] / counts[:, 1]


def cases(grid, shots, draws):
    grid.step_1()
    models = [model for draw in range(draws) for model in learned(grid, shots, draw)]
    for model, truth in zip(models, true_ious(models, grid.held_out), strict=True):
        name = model.classes[-1]
        yield name, model.review.learned[name], *model.review.ranges[name], truth


def summary(name, found):
    held = sum(low <= truth <= high for _, _, low, high, truth in found)
    width = fmean(high - low for _, _, low, high, _ in found)
    error = fmean(score - truth for _, score, _, _, truth in found)
    return name, str(len(found)), str(held), figure(width), figure(error)


def main():
    sets = ["camvid", "voc-15-1", "clothing", "facades"]
    options, by_set = parse_options(__doc__, sets=sets, shots=[10]), {}
    for name in options.sets:
        by_set[name] = [*cases(Grid(name, options), options.shots[0], options.draws)]
    by_set["all"] = [case for found in by_set.values() for case in found]
    rows = (summary(name, found) for name, found in by_set.items())
    print(as_text([("set", "cases", "held", "mean width", "score less truth"), *rows]))


if __name__ == "__main__":
    main()
