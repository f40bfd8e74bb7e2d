"""How an adopted model's input is prepared: as the user states it, or as its processor does it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, Field, PositiveFloat

from segrow.data.images import Pixels
from segrow.data.streets import OBJECTS, street_scene
from segrow.utils.errors import SegrowError, first_line
from segrow.utils.settings import Settings, split_names

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
PROBE_SIDE = 64
Side = Annotated[int, Field(ge=1, le=8192)]


def _sides(value: Any) -> Any:
    """`512`, or `640x480` as width by height."""
    sides = str(value).lower().split("x")[::-1] if isinstance(value, str | int) else value
    return [*sides] * 2 if isinstance(sides, Sequence) and len(sides) == 1 else sides


class Preprocessing(Settings):
    mean: Annotated[tuple[float, float, float], BeforeValidator(split_names)]
    deviation: Annotated[
        tuple[PositiveFloat, PositiveFloat, PositiveFloat], BeforeValidator(split_names)
    ]
    """Both are in the network's channel order, for values from 0 to `white`."""
    white: PositiveFloat | None = None
    """By default 255 if a mean or deviation is above 1, else 1."""
    channels: Literal["rgb", "bgr"] = "rgb"
    size: Annotated[tuple[Side, Side], BeforeValidator(_sides)] | None = None
    """(height, width). By default the network's own, or if that is free the photo's."""

    @property
    def order(self) -> list[int]:
        """For each of the network's channels, the photo's."""
        return [0, 1, 2] if self.channels == "rgb" else [2, 1, 0]

    @property
    def in_grey_levels(self) -> NDArray[np.float64]:
        """(2, 3): the mean and the deviation, for values from 0 to 255."""
        both = np.array([self.mean, self.deviation])
        return np.asarray(both * 255 / (self.white or (255 if both.max() > 1 else 1)))

    def normalise(self, image: Pixels) -> NDArray[np.float32]:
        """(H, W, 3), as the network takes a photo that already has its size."""
        mean, deviation = self.in_grey_levels
        return np.asarray((image[..., self.order] - mean) / deviation, np.float32)


def probe_photo(size: Sequence[int]) -> Pixels:
    """A generated street scene of this (height, width), to try a model on."""
    scene = street_scene(np.random.default_rng(0), OBJECTS, (160, 128)).image
    return np.array(Image.fromarray(scene).resize((size[1], size[0])))


def measure_processor(kind: Any, folder: Path) -> dict[str, Any]:
    """The fields of `Preprocessing` that do what the folder's processor does, if it has one.

    `kind` is transformers' AutoImageProcessor. Each processor has its own keys and defaults, so
    it is run on flat colours, and its file is not interpreted.
    """
    if not any((folder / name).exists() for name in PROCESSOR_FILES):
        return {}

    def processed(image: Pixels, **options: bool) -> NDArray[np.float64]:
        batch = processor(Image.fromarray(image), return_tensors="pt", **options)
        return np.asarray(batch["pixel_values"][0].permute(1, 2, 0).double())

    try:
        processor = kind.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        colours = np.array([(0, 0, 0), (255, 255, 255), (255, 0, 0)], np.uint8)
        flat = [processed(np.tile(c, (PROBE_SIDE, PROBE_SIDE, 1)), do_resize=True) for c in colours]
        height, width, _ = flat[0].shape
        photo = probe_photo((height, width))
        theirs = processed(photo, do_resize=False, do_center_crop=False)
    except Exception as error:  # Each processor raises its own types.
        raise SegrowError(
            f"The image processor in {folder} cannot be run: {first_line(error)}"
        ) from None
    black, white, red = (one[height // 2, width // 2] for one in flat)
    top = 255 * (processor.rescale_factor if getattr(processor, "do_rescale", False) else 1)
    if (white > black).all() and theirs.shape == photo.shape:
        deviation = top / (white - black)
        steps = Preprocessing(
            mean=tuple(-black * deviation),
            deviation=tuple(deviation),
            white=top,
            channels="rgb" if red[0] > black[0] else "bgr",
            size=(height, width),
        )
        if (np.abs(steps.normalise(photo) - theirs) <= (white - black) / 255).all():
            return steps.model_dump()
    raise SegrowError(
        f"The image processor in {folder} does more than resize, subtract a mean and divide. "
        "Export the model to ONNX together with it, and adopt that file."
    )
