"""The README's picture of the labelling page, on generated street scenes.

python benchmarks/label_picture.py docs/label.png
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from label_speed import OFFLINE
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

import segrow
from segrow.data.streets import CLASSES, OBJECTS, street_scene
from segrow.labelling.actions import Drag, Step
from segrow.labelling.server import listening, serving
from segrow.labelling.session import open_session

SIZE = 768, 480


def cone_boxes(scene):
    parts, _ = ndimage.label(scene.labels.mask_of(["cone"]))
    return np.array(
        [[(x.start, y.start), (x.stop, y.stop)] for y, x in ndimage.find_objects(parts)]
    )


def clarity(scene):
    """A bright scene with three whole cones shows the page best."""
    sizes = np.diff(cone_boxes(scene).reshape(-1, 2, 2), axis=1)[:, 0]
    return np.sum(np.abs(sizes[:, 1] / sizes[:, 0] - 4 / 3) < 0.1), scene.image.mean()


def main():
    rng = np.random.default_rng(1)
    old = [street_scene(rng, OBJECTS[:-1], (384, 240)) for _ in range(12)]
    model = segrow.train(old, classes=CLASSES[:-1])
    scenes = {f"street-{k:02}.png": street_scene(rng, OBJECTS, SIZE) for k in range(5)}
    candidates = (street_scene(rng, OBJECTS, SIZE) for _ in range(60))
    scenes["street-05.png"] = max(candidates, key=clarity)
    with tempfile.TemporaryDirectory() as name:
        (photos := Path(name) / "photos").mkdir()
        for file, scene in scenes.items():
            Image.fromarray(scene.image).save(photos / file)
        with open_session(photos, Path(name) / "cones", model) as session:
            session.name_class("cone")
            *finished, shown = (session.find(file)[0] for file in scenes)
            for photo in finished:
                width = session.open(key := photo["key"])["width"]
                for box in cone_boxes(scenes[photo["name"]]):
                    session.act(key, Drag(corners=(box * width / SIZE[0]).tolist(), label=0))
                session.act(key, Step(kind="finish"))
            session.open(shown["key"])
            session.assistant.wait_until_idle()
            photograph(session, shown["key"], sys.argv[1])


def photograph(session, key, file):
    with (
        listening(0) as listener,
        serving(session, listener) as (address, _),
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1200, "height": 690})
        page.goto(f"{address}#{key}")
        page.locator(".chip.accept").first.click()
        page.wait_for_selector("#objects path")
        page.screenshot(path=file)


if __name__ == "__main__":
    main()
