"""One set of scenes, written as each annotation tool would export it."""

import base64
import io
import json
from dataclasses import dataclass

import numpy as np
from helpers import photo, save
from PIL import Image
from pycocotools import mask as coco_mask

SIZE = (48, 64)
COLOURS = {"background": (0, 0, 0), "café wall": (128, 128, 128), "no": (250, 10, 90)}
NAMES = list(COLOURS)


@dataclass
class DecoderInputs:
    stem: str
    image: np.ndarray
    shapes: list
    """(class number, points), the largest first."""

    def masks(self):
        return [coco_mask.decode(encoded(points)) > 0 for _, points in self.shapes]

    def painted(self, values=None):
        canvas = np.zeros(SIZE, np.uint8)
        for value, mask in zip(values or [k for k, _ in self.shapes], self.masks(), strict=True):
            canvas[mask] = value
        return canvas

    def objects(self):
        return self.painted(range(1, len(self.shapes) + 1))


def encoded(points):
    return coco_mask.merge(coco_mask.frPyObjects([np.ravel(points).tolist()], *SIZE))


def make_scenes(count=3):
    rng, scenes = np.random.default_rng(0), []
    for index in range(count):
        shapes = []
        for kind, centre, radius in [(1, (28, 24), 20), (2, (24, 22), 9), (2, (50, 36), 7)]:
            angles = (np.arange(7) + rng.uniform(0, 0.5, 7)) * 2 * np.pi / 7
            shapes.append((kind, centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)))
        scenes.append(DecoderInputs(f"é shot.{index}", photo(*SIZE, index), shapes))
    return scenes


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    path.write_text(text, encoding="utf-8")


def save_photos(folder, scenes):
    for scene in scenes:
        save(folder / f"{scene.stem}.png", scene.image)


def coloured(mask):
    return np.array(list(COLOURS.values()), np.uint8)[mask]


def runs_of(values):
    """The (value, length) of each run."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return zip(values[starts].tolist(), np.diff(starts, append=len(values)).tolist(), strict=True)


def coco_document(scenes, form="polygon", **extra):
    def outline(points, mask):
        if form == "polygon":
            return [points.ravel().tolist()]
        counts = [0] * int(mask[0, 0]) + [length for _, length in runs_of(mask.ravel("F"))]
        return {
            "size": SIZE,
            "counts": encoded(points)["counts"].decode() if form == "text" else counts,
        }

    return {
        "images": [
            {"id": 10 * i, "file_name": f"{s.stem}.png", "height": SIZE[0], "width": SIZE[1]}
            for i, s in enumerate(scenes)
        ],
        "annotations": [
            {"image_id": 10 * i, "category_id": 7 * kind, "segmentation": outline(points, mask)}
            | extra
            for i, s in enumerate(scenes)
            for (kind, points), mask in reversed(list(zip(s.shapes, s.masks(), strict=True)))
        ],
        "categories": [{"id": 7 * k, "name": NAMES[k], "supercategory": "things"} for k in (1, 2)],
    }


def coco(root, scenes):
    save_photos(root / "train2017", scenes)
    write(root / "annotations/instances_train2017.json", coco_document(scenes, "text", iscrowd=0))
    write(root / "annotations/captions_train2017.json", {"images": [], "annotations": []})


def roboflow_coco(root, scenes):
    document = coco_document(scenes)
    document["categories"].insert(0, {"id": 0, "name": "things", "supercategory": "none"})
    save_photos(root / "train", scenes)
    write(root / "train/_annotations.coco.json", document)


def cvat_coco(root, scenes):
    save_photos(root / "images/default", scenes)
    write(root / "annotations/instances_default.json", coco_document(scenes, "runs", iscrowd=1))


def png_text(array):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def labelme(root, scenes):
    save_photos(root / "photos", scenes[1:])
    for index, scene in enumerate(scenes):
        document = {
            "shapes": [{"label": NAMES[k], "points": p.tolist()} for k, p in scene.shapes],
            "imagePath": f"..\\photos\\{scene.stem}.png",
            "imageData": None if index else png_text(scene.image),
        }
        write(root / "json" / f"{scene.stem}.json", document)


def yolo_rows(folder, scenes):
    save_photos(folder / "images", scenes)
    for scene in scenes:
        rows = [[k - 1, *(p / SIZE[::-1]).ravel()] for k, p in reversed(scene.shapes)]
        write(
            folder / "labels" / f"{scene.stem}.txt", "\n".join(" ".join(map(str, r)) for r in rows)
        )


def yolo(root, scenes):
    yolo_rows(root / "train", scenes)
    places = "path: C:\\data\\mine\ntrain: ../train/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{places}names:\n  0: café wall\n  1: no\n")


def yolo_without_yaml(root, scenes):
    yolo_rows(root, scenes)
    write(root / "classes.txt", "\n".join(NAMES[1:]))


def cvat_masks(root, scenes):
    save_photos(root / "JPEGImages", scenes)
    rows = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in COLOURS.items()]
    write(root / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *rows]))
    write(root / "ImageSets/Segmentation/default.txt", "\n".join(s.stem for s in scenes))
    for scene in scenes:
        save(root / "SegmentationClass" / f"{scene.stem}.png", coloured(scene.painted()))
        objects = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0)], np.uint8)
        save(root / "SegmentationObject" / f"{scene.stem}.png", objects[scene.objects()])


def roboflow_masks(root, scenes):
    save_photos(root / "train", scenes)
    write(root / "train/_classes.csv", "Pixel Value, Class\n4, no\n0, background\n2, café wall\n")
    for scene in scenes:
        save(root / "train" / f"{scene.stem}_mask.png", 2 * scene.painted())


def colour_masks(root, scenes):
    save_photos(root / "images", scenes)
    rows = [f"{name},{r},{g},{b}" for name, (r, g, b) in COLOURS.items()]
    write(root / "class_dict.csv", "\n".join(["name,r,g,b", *rows]))
    for scene in scenes:
        save(root / "masks" / f"{scene.stem}.png", coloured(scene.painted()))


def plain(root, scenes):
    save_photos(root / "train/images", scenes)
    write(root / "classes.txt", "\n".join(NAMES))
    for scene in scenes:
        save(root / "train/masks" / f"{scene.stem}.png", scene.painted())


def brush(mask):
    """Opaque red on transparent black, with repeated runs for gaps and literal ones for strokes."""
    bits = f"{4 * mask.size:032b}{7:05b}" + "".join(f"{n - 1:04b}" for n in (3, 4, 8, 16))
    for inside, length in runs_of(mask.ravel()):
        values = f"{255:08b}{0:016b}{255:08b}" * length if inside else f"{0:08b}"
        bits += f"{not inside:b}11{4 * length - 1:016b}{values}"
    return np.packbits([int(bit) for bit in bits]).tolist()


def studio_values(scene, use_brush):
    size = {"original_height": SIZE[0], "original_width": SIZE[1]}
    for (kind, points), mask in zip(scene.shapes, scene.masks(), strict=True):
        if use_brush:
            yield size, {"format": "rle", "rle": brush(mask), "brushlabels": [NAMES[kind]]}
        else:
            yield (
                size,
                {"points": (100 * points / SIZE[::-1]).tolist(), "polygonlabels": [NAMES[kind]]},
            )


def label_studio(root, scenes):
    save_photos(root / "photos", scenes)
    tasks = []
    for index, scene in enumerate(scenes):
        values = enumerate(studio_values(scene, use_brush=index % 2))
        result = [
            {"id": f"r{i}", "from_name": "tag", **size, "value": v} for i, (size, v) in values
        ]
        annotations = [{"result": result}, {"result": [], "was_cancelled": True}]
        data = {"image": f"/data/upload/3/0a1b2c3d-{scene.stem.replace(' ', '%20')}.png"}
        tasks.append({"data": data, "annotations": annotations})
    write(root / "project-3-at-2026.json", tasks)


def label_studio_min(root, scenes):
    save_photos(root, scenes)
    tasks = [
        {
            "image": f"/data/local-files/?d=x/{s.stem}.png",
            "tag": [a | b for a, b in studio_values(s, 0)],
        }
        for s in scenes
    ]
    write(root / "export.json", tasks)


WITH_OBJECTS = {
    coco: "coco",
    roboflow_coco: "coco",
    cvat_coco: "coco",
    labelme: "labelme",
    yolo: "yolo",
    yolo_without_yaml: "yolo",
    cvat_masks: "voc",
    label_studio: "label-studio",
    label_studio_min: "label-studio",
}
FORMATS = WITH_OBJECTS | {roboflow_masks: "roboflow", colour_masks: "colour-masks", plain: "plain"}
