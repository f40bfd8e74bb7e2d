"""Predictions as pre-annotations, in the formats that labelling tools import."""

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar
from urllib.parse import quote
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

from segrow.data import rle
from segrow.data.names import BACKGROUND
from segrow.data.runs import runs_of
from segrow.inference.card import ModelCard
from segrow.inference.coco import category_ids
from segrow.inference.objects import Object
from segrow.inference.outlines import as_one_ring
from segrow.utils.files import write_json

IMAGES = "images"
DIGITS = 4


class Annotations(ABC):
    """Writes one format into a folder whose photos lie in images/."""

    files: ClassVar[tuple[str, ...]] = ()
    """The names of the files that all photos share."""

    def __init__(self, folder: Path, card: ModelCard) -> None:
        self._folder, self._card = folder, card
        self._classes = [name for name in card.classes if name != BACKGROUND]
        self._entries: list[Any] = []

    @abstractmethod
    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        """Note the objects of a photo, which is given by its path below images/."""

    def finish(self) -> None:  # noqa: B027
        """Write the shared files."""

    def _colour(self, name: str) -> str:
        return "#" + bytes(self._card.palette[self._card.classes.index(name)]).hex()


class Coco(Annotations):
    """COCO instances, with run-length masks."""

    files = ("annotations.json",)

    def __init__(self, folder: Path, card: ModelCard) -> None:
        super().__init__(folder, card)
        self._images: list[dict[str, Any]] = []
        # Several tools keep the id 0 for background.
        self._ids = category_ids([BACKGROUND, *self._classes], card.category_ids)

    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        id, (height, width) = len(self._images) + 1, size
        self._images.append({"id": id, "file_name": str(photo), "height": height, "width": width})
        for one in objects:
            runs: Any = coco_mask.encode(np.asfortranarray(one.mask, np.uint8))["counts"]
            left, top, right, bottom = one.box
            entry = {
                "id": len(self._entries) + 1,
                "image_id": id,
                "category_id": self._ids[one.name],
                "segmentation": {"size": [height, width], "counts": runs.decode()},
                "area": one.area,
                "bbox": [left, top, right - left, bottom - top],
                "iscrowd": int(one.is_rest),
                "score": round(one.score, DIGITS),
            }
            self._entries.append(entry)

    def finish(self) -> None:
        categories = [{"id": self._ids[name], "name": name} for name in self._classes]
        document = {"images": self._images, "annotations": self._entries, "categories": categories}
        write_json(self._folder / self.files[0], {"info": {}, "licenses": [], **document})


class Yolo(Annotations):
    """YOLO-seg, which has one ring an object and no scores."""

    files = ("data.yaml",)

    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        file, rows = self._folder / "labels" / photo.with_suffix(".txt"), []
        for one in objects:
            shares = (as_one_ring(one.polygons) / size[::-1]).ravel()
            rows.append(f"{self._classes.index(one.name)} {' '.join(f'{x:.6f}' for x in shares)}\n")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(rows), "ascii")

    def finish(self) -> None:
        # Ultralytics asks for both keys. Uncorrected predictions are nothing to validate on.
        tree = {"train": IMAGES, "val": None, "names": dict(enumerate(self._classes))}
        text = yaml.safe_dump(tree, allow_unicode=True, sort_keys=False)
        (self._folder / self.files[0]).write_text(text, "utf-8")


class LabelMe(Annotations):
    """A JSON file beside each photo. The parts of an object share a group."""

    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        shapes = [
            {"label": one.name, "group_id": group, "score": round(one.score, DIGITS), "flags": {}}
            | shape
            for group, one in enumerate(objects, 1)
            for shape in self._shapes(one.region, as_mask=one.is_rest)
        ]
        document: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "imagePath": photo.name,
            "imageData": None,
        }
        rest = {"imageHeight": size[0], "imageWidth": size[1], "shapes": shapes}
        write_json(self._folder / IMAGES / photo.with_suffix(".json"), document | rest)

    @staticmethod
    def _shapes(region: rle.Region, *, as_mask: bool) -> list[dict[str, Any]]:
        """LabelMe's polygons run through the pixels' centres. They have no holes, as masks can."""
        corner, pixels = (region.left, region.top), region.mask.astype(np.uint8)
        rings, tree = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        if not as_mask and (tree[0, :, 3] < 0).all() and min(map(len, rings)) > 2:
            return [{"shape_type": "polygon", "points": (r[:, 0] + corner).tolist()} for r in rings]
        Image.fromarray(255 * pixels).save(file := io.BytesIO(), "PNG")
        last = [region.left + pixels.shape[1] - 1, region.top + pixels.shape[0] - 1]
        text = base64.b64encode(file.getvalue()).decode()
        return [{"shape_type": "mask", "points": [corner, last], "mask": text}]


class LabelStudio(Annotations):
    """Tasks whose predictions are brush masks, and the labelling interface that they need."""

    files = ("tasks.json", "label_config.xml")

    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        shared = {"from_name": "label", "to_name": "image", "type": "brushlabels"}
        sides = {"original_height": size[0], "original_width": size[1], "image_rotation": 0}
        results = [
            {"id": f"r{number}", **shared, **sides, "score": round(one.score, DIGITS)}
            | {"value": {"brushlabels": [one.name], "format": "rle", "rle": rle.to_brush(one.mask)}}
            for number, one in enumerate(objects, 1)
        ]
        score = min((one.score for one in objects if not one.is_rest), default=0)
        found = {"model_version": "segrow", "score": round(score, DIGITS), "result": results}
        address = f"/data/local-files/?d={IMAGES}/{quote(str(photo))}"
        self._entries.append({"data": {"image": address}, "predictions": [found]})

    def finish(self) -> None:
        write_json(self._folder / self.files[0], self._entries)
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true")
        labels = SubElement(view, "BrushLabels", name="label", toName="image")
        for name in self._classes:
            SubElement(labels, "Label", value=name, background=self._colour(name))
        _write_xml(self._folder / self.files[1], view)


class Cvat(Annotations):
    """CVAT for images 1.1, with masks."""

    files = ("annotations.xml",)

    def add(self, photo: PurePosixPath, size: rle.Size, objects: Sequence[Object]) -> None:
        given = {"id": len(self._entries), "name": photo, "height": size[0], "width": size[1]}
        self._entries.append(image := Element("image", _as_text(given)))
        for one in objects:
            top, left, pixels = one.region
            place = {"left": left, "top": top, "width": pixels.shape[1], "height": pixels.shape[0]}
            shape = {"label": one.name, "source": "auto", "occluded": 0, "z_order": 0}
            mask = SubElement(image, "mask", _as_text(shape | place), rle=_row_runs(pixels))
            SubElement(mask, "attribute", name="score").text = f"{one.score:.{DIGITS}f}"

    def finish(self) -> None:
        root = Element("annotations")
        _add_texts(root, version="1.1")
        labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
        for name in self._classes:
            _add_texts(label := SubElement(labels, "label"), name=name, color=self._colour(name))
            score = SubElement(SubElement(label, "attributes"), "attribute")
            _add_texts(score, name="score", mutable="False", input_type="text", values="")
        root.extend(self._entries)
        _write_xml(self._folder / self.files[0], root)


FORMATS: dict[str, type[Annotations]] = {
    "coco": Coco,
    "yolo": Yolo,
    "labelme": LabelMe,
    "label-studio": LabelStudio,
    "cvat": Cvat,
}


def _row_runs(mask: NDArray[np.bool_]) -> str:
    """The lengths of the runs along the rows, starting with one of zeros."""
    return ", ".join(map(str, [0] * int(mask[0, 0]) + runs_of(mask)[0].tolist()))


def _as_text(attributes: dict[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in attributes.items()}


def _add_texts(parent: Element, **texts: str) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text


def _write_xml(file: Path, root: Element) -> None:
    indent(root)
    ElementTree(root).write(file, "utf-8")
