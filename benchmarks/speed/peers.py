"""The peers' side, each written as its own documentation suggests."""

import json

import cv2
import numpy as np
import torch
from clock import BATCH, DEVICE, repeat
from inputs import CLASSES, STREET_CLASSES
from PIL import Image
from torch.nn import functional


def arithmetic(precision):
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16")


def normalised(image):
    return (torch.from_numpy(np.array(image)).permute(2, 0, 1).to(DEVICE) - 116.0) / 58


def mask2former():
    import transformers

    backbone = transformers.ResNetConfig(out_features=[f"stage{k}" for k in (1, 2, 3, 4)])
    config = transformers.Mask2FormerConfig(backbone_config=backbone, num_labels=CLASSES)
    return transformers.Mask2FormerForUniversalSegmentation(config).to(DEVICE)


def mask2former_step(root, precision):
    model, labels = mask2former().train(), root / "all" / "annotations" / "panoptic_train.json"
    entries = json.loads(labels.read_text())["annotations"]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(index):
        images, masks, classes = [], [], []
        for entry in (entries[(index * BATCH + k) % len(entries)] for k in range(BATCH)):
            images.append(normalised(Image.open(root / f"all/train/{entry['image_id']}.jpg")))
            png = Image.open(labels.with_suffix("") / entry["file_name"])
            ids, segments = torch.from_numpy(np.array(png)[..., 0]), entry["segments_info"]
            masks.append(torch.stack([ids == s["id"] for s in segments]).to(DEVICE).float())
            classes.append(torch.tensor([s["category_id"] for s in segments], device=DEVICE))
        with arithmetic(precision):
            loss = model(torch.stack(images), mask_labels=masks, class_labels=classes).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        optimizer.zero_grad()

    return repeat(step)


@torch.inference_mode()
def panoptic_prediction(root, precision):
    from transformers import Mask2FormerImageProcessor

    model, processor = mask2former().eval(), Mask2FormerImageProcessor(do_resize=False)

    def predict(index):
        image = Image.open(root / "all" / "train" / f"{index % 10}.jpg")
        with arithmetic(precision):
            output = model(**processor(image, return_tensors="pt").to(DEVICE))
        processor.post_process_panoptic_segmentation(
            output, threshold=0, label_ids_to_fuse=set(), target_sizes=[image.size[::-1]]
        )

    return repeat(predict)


def saf_step(root, precision):
    """A teacher's pass on the crops, pasting by the road's centroid, and two passes to learn."""
    from torchvision.models import resnet101
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    def deeplab():
        resnet = resnet101(replace_stride_with_dilation=[False, False, True])
        head = DeepLabHead(2048, 1 + STREET_CLASSES, (6, 12, 18))
        return torch.nn.Sequential(*list(resnet.children())[:-2], head).to(DEVICE)

    def logits(network, images):
        return functional.interpolate(network(images), images.shape[2:], mode="bilinear")

    def crop(index):
        x, y = rng.integers(2048 - 768), rng.integers(1024 - 768)
        image, mask = (
            Image.open(root / "streets" / folder / f"{index % 4}.png").crop(
                (x, y, x + 768, y + 768)
            )
            for folder in ("images", "masks")
        )
        return normalised(image), torch.from_numpy(np.array(mask)).to(DEVICE).long()

    def centroid(labels):
        points = cv2.findNonZero((labels == 0).byte().cpu().numpy())
        moments = cv2.moments(cv2.convexHull(points)) if points is not None else {"m00": 0}
        return np.array(
            [moments[m] / moments["m00"] if moments["m00"] else 384 for m in ("m01", "m10")]
        )

    rng, student, teacher = np.random.default_rng(0), deeplab().train(), deeplab().eval()
    optimizer = torch.optim.SGD(student.parameters(), 4e-3, 0.9, weight_decay=1e-4, fused=True)
    stored_image, stored_labels = crop(0)
    stored_centroid = centroid(stored_labels)

    def step(index):
        crops = [crop(index * BATCH + k) for k in range(BATCH)]
        images, labels = map(torch.stack, zip(*crops, strict=True))
        with torch.no_grad(), arithmetic(precision):
            guesses = logits(teacher, images).max(dim=1).indices
        labels = torch.where(labels == STREET_CLASSES - 1, labels, guesses)
        mixed_images, mixed_labels = images.clone(), labels.clone()
        for image, own in zip(mixed_images, mixed_labels, strict=True):
            shift = tuple((centroid(own) - stored_centroid).astype(int).tolist())
            pixels, ids = (part.roll(shift, (-2, -1)) for part in (stored_image, stored_labels))
            image.copy_(torch.where(ids >= 8, pixels, image))
            own.copy_(torch.where(ids >= 8, ids, own))
        with arithmetic(precision):
            loss = functional.cross_entropy(logits(student, images), labels)
            loss = loss + functional.cross_entropy(logits(student, mixed_images), mixed_labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return repeat(step)


@torch.inference_mode()
def dino_prediction(root, precision):
    """The forward pass alone, at the size that segrow brings a 480x360 frame to."""
    from transformers import Dinov2Config, Dinov2Model

    kind = torch.bfloat16 if precision == "bf16" else torch.float32
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    model = Dinov2Model(config).eval().to(DEVICE, kind)
    image = Image.open(root / "frame" / "images" / "0.png").resize((560, 420))
    pixels = normalised(image)[None].to(kind)
    return repeat(lambda _: model(pixels), 16)


def miou(root, precision):
    from torchmetrics.classification import MulticlassJaccardIndex

    pairs = torch.from_numpy(np.load(root / "masks.npy"))

    def score(_):
        metric = MulticlassJaccardIndex(CLASSES, "none", ignore_index=255, validate_args=False)
        for truth, guess in pairs:
            metric.update(guess[None], truth[None])
        metric.compute()

    return repeat(score, 6)


def pq(root, precision):
    from hotcoco import panoptic

    files = (root / "scored/annotations/panoptic_val.json", root / "predicted/panoptic.json")
    return repeat(lambda _: panoptic.pq_compute(*map(str, files)), 6)
