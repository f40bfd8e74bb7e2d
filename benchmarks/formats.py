"""The IoU of each `--format`, read back, with the masks that it was written from.

python benchmarks/formats.py MODEL PHOTOS, of which the first 24 are used.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import segrow
from segrow.data.images import find_images
from segrow.data.readers import open_split
from segrow.inference.annotations import FORMATS
from segrow.models.feature_cache import cached_features

model, photos = segrow.load(sys.argv[1]), [*find_images(Path(sys.argv[2]))][:24]
with cached_features():
    masks = {photo.stem: model(photo).mask for photo in photos}
    for form in FORMATS:
        shared, either = Counter(), Counter()
        with tempfile.TemporaryDirectory() as folder:
            model.predict_files(photos, folder, format=form)
            for sample in open_split(folder, None, ("all", "train")):
                for name in set(model.classes) - {"background"}:
                    ours = masks[Path(sample.id).name] == model.classes.index(name)
                    read = sample.labels.mask_of([name])
                    shared[name] += (ours & read).sum()
                    either[name] += (ours | read).sum()
        scores = [100 * shared[name] / either[name] for name in +either]
        print(f"{form}: mean IoU {sum(scores) / len(scores):.2f}, worst class {min(scores):.2f}")
