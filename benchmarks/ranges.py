"""How often the range that `learn` reports holds the IoU on photos that it never saw.

python benchmarks/ranges.py SHARED OUT takes the options of grid.py, and shares its step 1. A case
is one later class, learned from one draw of photos.
"""

import json
from statistics import fmean

import numpy as np
from grid import Grid, parse_options

import segrow
from segrow.metrics.tables import as_text, figure
from segrow.models.feature_cache import cached_features


def cases(grid, shots, draw):
    grid.step_1()
    first, models = segrow.load(grid.first), {}
    for job in grid.jobs("graft", shots, draw)[1:]:
        photos = [grid.training[index] for index in job.planned.images]
        for name in job.planned.classes:
            showing = [photo for photo in photos if name in photo.labels.areas()]
            models[name] = first.learn(showing[:shots], classes=name, seed=draw)
    counts = {name: np.zeros(2) for name in models}
    with cached_features():
        for sample in grid.held_out:
            for name, model in models.items():
                own = [int(segment.name == name) for segment in sample.labels.segments]
                truth = sample.labels.paint(own, unlabelled=0, ignore=2)
                mask = model.predict(sample.image).mask
                found = (mask == model.classes.index(name)) & (truth != 2)
                counts[name] += (found & (truth == 1)).sum(), (found | (truth == 1)).sum()
    for name, (both, either) in counts.items():
        review = models[name].review
        yield name, review.learned[name], *review.ranges[name], 100 * both / either


def summary(name, found):
    held = sum(low <= truth <= high for _, _, low, high, truth in found)
    width = fmean(high - low for _, _, low, high, _ in found)
    error = fmean(score - truth for _, score, _, _, truth in found)
    return name, str(len(found)), str(held), figure(width), figure(error)


options = parse_options(__doc__, sets=["camvid", "voc-15-1", "clothing", "facades"], shots=[10])
(shots,), by_set = options.shots, {}
for name in options.sets:
    grid = Grid(name, options)
    grid.out.mkdir(parents=True, exist_ok=True)
    for draw in range(options.draws):
        if not (file := grid.file("ranges", shots, draw)).exists():
            file.write_text(json.dumps([*cases(grid, shots, draw)]))
        by_set.setdefault(name, []).extend(json.loads(file.read_text()))
by_set["all"] = [case for found in by_set.values() for case in found]
rows = (summary(name, found) for name, found in by_set.items())
print(as_text([("set", "cases", "held", "mean width", "score less truth"), *rows]))
