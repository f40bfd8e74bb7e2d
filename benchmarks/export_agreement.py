"""The share of pixels where onnxruntime and PyTorch agree in fp32, on real photos at two sizes.

python benchmarks/export_agreement.py PHOTOS MODEL...
"""

import sys
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean

import cv2

import segrow
from segrow.data.images import find_images, read_image
from segrow.inference.host import open_session
from segrow.models.onnx.export import agreement

photos = [read_image(path) for path in islice(find_images(Path(sys.argv[1])), 0, 30, 10)]
for path in sys.argv[2:]:
    model = segrow.load(path, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        model.export(file := Path(folder) / "model.onnx")
        session = open_session(file.read_bytes())
    segmenter = replace(model._state.segmenter, precision="fp32")
    for size in ((480, 360), (1280, 960)):
        shares = [agreement(session, segmenter, cv2.resize(photo, size)) for photo in photos]
        print(f"{path} at {size}: {fmean(shares):.3f}%, at worst {min(shares):.3f}%", flush=True)
