"""Compare a model's SAF memory with the same frames as PNG.

python benchmarks/memory_size.py RUN/saf/step-5 DATA
"""

import io
import sys
from pathlib import Path

from PIL import Image

from segrow.data.readers import TRAINING_SPLITS, open_split
from segrow.methods.saf.foreground_replay import Saf, SafSettings
from segrow.models.folder import MEMORY, load_state

model, data = Path(sys.argv[1]), open_split(sys.argv[2], None, TRAINING_SPLITS)
saf = Saf(SafSettings())
saf.load_memory(load_state(model).memory["saf"])
records = {record.id: record for record in data.records}

frames = 0
for cutout in saf.stored:
    png = io.BytesIO()
    Image.fromarray(records[cutout.id].read_image()).save(png, "PNG", optimize=True)
    frames += png.tell()
stored = (model / MEMORY).stat().st_size
print(f"{len(saf.stored)} samples: {stored:,} bytes, {stored / frames:.2%} of {frames:,} as PNG")
