"""The generated data that segrow and its peers are timed on."""

import json

import cv2
import numpy as np
from PIL import Image

CLASSES, NEW_CLASSES, SEGMENTS = 150, 5, 15
STREET_CLASSES = 19
SCORED_MAPS, SCORED_SIZE = 200, (480, 640)


def regions(rng, size, count):
    """A map of `count` regions with wavy outlines."""
    fields = rng.normal(size=(12, 12, count)).astype(np.float32)
    quarter = [side // 4 for side in size[::-1]]
    smooth = cv2.resize(fields, quarter, interpolation=cv2.INTER_CUBIC)
    return cv2.resize(smooth, size[::-1]).argmax(axis=2).astype(np.uint8)


def photo(rng, ids):
    colours = rng.integers(20, 236, (256, 3))[ids]
    return (colours + rng.integers(-20, 20, colours.shape)).astype(np.uint8)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def write_panoptic(path, maps, categories):
    """Region k of each map has the id k + 1 and the class `categories[image][k]`."""
    annotations, images = [], []
    for index, (ids, own) in enumerate(zip(maps, categories, strict=True)):
        save(path.with_suffix("") / f"{index}.png", np.dstack([ids + 1, ids * 0, ids * 0]))
        segments = [
            {"id": k + 1, "category_id": int(own[k]), "iscrowd": 0, "area": int(area)}
            for k, area in enumerate(np.bincount(ids.ravel()))
            if area
        ]
        annotations.append(
            {"image_id": index, "file_name": f"{index}.png", "segments_info": segments}
        )
        images.append({"id": index, "height": ids.shape[0], "width": ids.shape[1]})
    names = [{"id": k, "name": f"c{k}", "isthing": 1} for k in range(CLASSES)]
    path.write_text(json.dumps({"annotations": annotations, "categories": names, "images": images}))


def write_coco(root, split, rng, maps, categories):
    write_panoptic(root / "annotations" / f"panoptic_{split}.json", maps, categories)
    for index, ids in enumerate(maps):
        save(root / split / f"{index}.jpg", photo(rng, ids))


def write_all(root):
    write_photos(root)
    write_scored(root)


def write_scored(root):
    rng = np.random.default_rng(1)
    maps = [regions(rng, SCORED_SIZE, SEGMENTS) for _ in range(SCORED_MAPS)]
    categories = rng.integers(CLASSES, size=(SCORED_MAPS, SEGMENTS)).astype(np.uint8)
    write_coco(root / "scored", "val", rng, maps, categories)
    shifted = [np.roll(ids, 5, axis=(0, 1)) for ids in maps]
    write_panoptic(root / "predicted" / "panoptic.json", shifted, categories)
    pairs = zip(categories, maps, shifted, strict=True)
    np.save(root / "masks.npy", [(own[truth], own[guess]) for own, truth, guess in pairs])


def write_photos(root):
    rng = np.random.default_rng(0)
    maps = [regions(rng, (640, 640), SEGMENTS) for _ in range(CLASSES // SEGMENTS)]
    every = np.arange(CLASSES).reshape(-1, SEGMENTS)
    write_coco(root / "all", "train", rng, maps, every)
    write_coco(root / "new", "train", rng, maps[:4], CLASSES - 1 - every[:4] % NEW_CLASSES)

    for index in range(4):
        ids = regions(rng, (1024, 2048), STREET_CLASSES)
        save(root / "streets" / "images" / f"{index}.png", photo(rng, ids))
        save(root / "streets" / "masks" / f"{index}.png", ids)
    names = [f"c{k}" for k in range(STREET_CLASSES)]
    (root / "streets" / "classes.txt").write_text("\n".join(names))

    ids = regions(rng, (360, 480), 11)
    save(root / "frame" / "images" / "0.png", photo(rng, ids))
    save(root / "frame" / "masks" / "0.png", ids)
    (root / "frame" / "classes.txt").write_text("\n".join(names[:11]))
