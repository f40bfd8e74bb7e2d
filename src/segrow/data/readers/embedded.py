"""Images that annotation files hold as text."""

import base64
import io
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import upright_size
from segrow.utils.errors import SegrowError


def embedded_image(text: str, path: Path) -> io.BytesIO:
    """An image file that `path` holds as base64, bare or in a data URL."""
    try:
        file = io.BytesIO(base64.b64decode(text.rpartition(",")[2]))
    except ValueError:
        raise SegrowError(f"{path} holds a damaged image.") from None
    file.name = f"The image in {path}"
    return file


def painted_pixels(png: io.BytesIO) -> NDArray[np.bool_]:
    """Where a brush has been. Strokes may be black, so transparency decides if there is any."""
    upright_size(png)  # It refuses what is no image, or too large.
    values = cv2.imdecode(np.frombuffer(png.getvalue(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise SegrowError(f"{png.name} is damaged.")
    bands = np.atleast_3d(values)
    is_cut_out = bands.shape[2] == 4 and (bands[..., 3].min() == 0 or not bands[..., :3].any())
    strength = bands[..., 3] if is_cut_out else bands[..., :3].max(axis=2)
    return np.asarray(strength > strength.max() // 2)
