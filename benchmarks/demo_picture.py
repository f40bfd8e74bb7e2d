"""The README's picture, from the folder that `segrow demo` wrote.

python benchmarks/demo_picture.py DEMO docs/demo.png
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import segrow
from segrow.data.readers import open_split

WIDTH, CAPTION, GAP = 280, 26, 6
CAPTIONS = {"before": "the model", "finetune": "fine-tuned on cones", "graft": "segrow learn"}

demo = Path(sys.argv[1])
scenes = open_split(demo / "data" / "streets", "val", ())
scene = max(scenes, key=lambda s: min(s.labels.areas().get(n, 0) for n in ("cone", "cyclist")))
panels = {"a generated street": Image.fromarray(scene.image)} | {
    words: segrow.load(demo / name).predict(scene.image).overlay()
    for name, words in CAPTIONS.items()
}
height = WIDTH * scene.image.shape[0] // scene.image.shape[1]
strip = Image.new("RGB", (len(panels) * (WIDTH + GAP) - GAP, height + CAPTION), "white")
pen, font = ImageDraw.Draw(strip), ImageFont.load_default(16)
for index, (words, panel) in enumerate(panels.items()):
    left = index * (WIDTH + GAP)
    strip.paste(panel.resize((WIDTH, height)), (left, 0))
    pen.text((left + WIDTH / 2, height + CAPTION / 2), words, "black", font, "mm")
strip.save(sys.argv[2], optimize=True)
