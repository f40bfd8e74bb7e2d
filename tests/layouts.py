"""Writers of small trees in the official layouts, from maps of train ids (255 is void)."""

import numpy as np
from helpers import photo, save
from PIL import Image

CITYSCAPES_LABEL_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
ADE20K_THINGS = [
    8, 9, 11, 13, 15, 16, 19, 20, 21, 23, 24, 25, 28, 31, 32, 33, 34, 36, 37, 38, 39, 40, 42, 43,
    44, 45, 46, 48, 50, 51, 54, 56, 57, 58, 59, 63, 65, 66, 67, 68, 70, 71, 72, 73, 74, 75, 76, 77,
    79, 81, 82, 83, 84, 86, 87, 88, 89, 90, 91, 93, 94, 96, 98, 99, 103, 104, 105, 108, 109, 111,
    112, 113, 116, 117, 119, 120, 121, 122, 124, 125, 126, 127, 128, 130, 131, 133, 134, 135, 136,
    137, 138, 139, 140, 143, 144, 145, 147, 148, 149, 150,
]  # fmt: skip


def own_photo(mask, split, index):
    """No two splits share a photo."""
    return photo(*mask.shape, index + 1000 * (split != "train"))


def cityscapes(root, split, masks):
    table = np.full(256, 4, np.uint8)
    table[:19] = CITYSCAPES_LABEL_IDS
    for index, mask in enumerate(masks):
        city = ("aachen", "bonn")[2 * index >= len(masks)]
        stem = f"{split}/{city}/{city}_{index:06}_000019"
        save(root / f"leftImg8bit/{stem}_leftImg8bit.png", own_photo(mask, split, index))
        save(root / f"gtFine/{stem}_gtFine_labelIds.png", table[mask])
        save(root / f"gtFine/{stem}_gtFine_color.png", photo(*mask.shape))


def bdd100k(root, split, masks):
    for index, mask in enumerate(masks):
        save(root / f"images/10k/{split}/{index:08}-0.jpg", own_photo(mask, split, index))
        save(root / f"labels/sem_seg/masks/{split}/{index:08}-0.png", mask)


def old_bdd100k(root, split, masks):
    for index, mask in enumerate(masks):
        save(root / f"seg/images/{split}/{index:08}-0.jpg", own_photo(mask, split, index))
        save(root / f"seg/labels/{split}/{index:08}-0_train_id.png", mask)


def camvid(root, split, masks):
    for index, mask in enumerate(masks):
        save(root / f"{split}/{index:04}.png", own_photo(mask, split, index))
        save(root / f"{split}annot/{index:04}.png", np.minimum(mask, 11))


def voc(root, split, masks):
    root = root / "VOCdevkit" / "VOC2012"
    stems = [f"{split}_{index:06}" for index in range(len(masks))]
    for index, (stem, mask) in enumerate(zip(stems, masks, strict=True)):
        indexed = Image.fromarray(mask)
        indexed.putpalette(photo(256, 1).tobytes())
        save(root / f"JPEGImages/{stem}.jpg", own_photo(mask, split, index))
        save(root / f"SegmentationClass/{stem}.png", indexed)
        save(root / f"SegmentationObject/{stem}.png", indexed)
    (root / "ImageSets/Segmentation").mkdir(parents=True, exist_ok=True)
    (root / f"ImageSets/Segmentation/{split}.txt").write_text("\n".join(stems))


def one_class_each(class_count, size=64):
    """Two masks a class, showing it on class 0 with a void corner."""
    masks = np.zeros((2 * class_count, size, size), np.uint8)
    masks[:, 8:32, 8:32] = np.arange(2 * class_count)[:, None, None] // 2
    masks[:, :4, :4] = 255
    return masks


def ade20k(root, split, masks):
    """Values run from 0 to 149 here. Each thing's pixels are one instance."""
    root, folder = root / "ADEChallengeData2016", {"train": "training", "val": "validation"}[split]
    red = np.zeros(256, np.uint8)
    red[ADE20K_THINGS] = np.arange(1, 101)
    for index, mask in enumerate(masks):
        stem, values = f"{folder}/ADE_{split}_{index + 1:08}", mask + np.uint8(1)
        save(root / f"images/{stem}.jpg", own_photo(mask, split, index))
        save(root / f"annotations/{stem}.png", values)
        save(root / f"annotations_instance/{stem}.png", np.dstack([red[values]] * 2 + [0 * mask]))
    rows = [f"{i}\t0.01\t10\t1\tclass {i}, synonym" for i in range(1, 151)]
    (root / "objectInfo150.txt").write_text("\n".join(["Idx\tRatio\tTrain\tVal\tName", *rows]))
