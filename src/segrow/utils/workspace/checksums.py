"""Output files that end in their own checksum, by which segrow knows them as unchanged."""

import hashlib
import io
import os
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from segrow.utils.errors import SegrowError, listed
from segrow.utils.files import PathLike, check_output, write_whole

if TYPE_CHECKING:  # `segrow --help` imports this module.
    from PIL import Image

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")
DIGITS = 64
ENDINGS = {
    ".html": (b"\n<!-- segrow sha256 ", b" -->\n"),
    ".json": (b',\n  "checksum": "', b'"\n}\n'),
    # Protobuf appends a repeated field wherever it stands. This is one of `metadata_props`.
    ".onnx": (b"\x72\x51\x0a\x0dsegrow_sha256\x12\x40", b""),
    # Decoders stop at a picture's end marker.
    **dict.fromkeys(PICTURE_SUFFIXES, (b"segrow sha256 ", b"")),
}
"""The bytes before and after a checksum that leave a file valid, by its suffix."""


def with_checksum(data: bytes, file: Path) -> bytes:
    """`data` and its checksum. JSON is an indented object, to which that adds a last key."""
    suffix = file.suffix.lower()
    return _ended(data.removesuffix(b"\n}\n") if suffix == ".json" else data, suffix)


def is_unchanged(file: Path) -> bool:
    """Whether `file` is a plain file that segrow wrote, and that is as segrow left it."""
    if file.is_symlink() or not file.is_file():
        return False
    data, suffix = file.read_bytes(), file.suffix.lower()
    return data == _ended(data[: -DIGITS - sum(map(len, ENDINGS[suffix]))], suffix)


def not_replaced(files: list[Path]) -> SegrowError:
    """The error for files in the way that segrow did not write, or that have changed since."""
    return SegrowError(
        "segrow replaces only files that it wrote and that are unchanged, and no links. "
        f"Choose another --out, or move: {listed([str(file) for file in files])}"
    )


def check_file(path: PathLike, suffixes: tuple[str, ...], *, overwrite: bool) -> Path:
    """Refuse, before any work is done, an output file that cannot or must not be written."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise SegrowError(f"{file} must name a file that ends in {' or '.join(suffixes)}.")
    if not is_replaceable(file):
        raise not_replaced([file])
    if file.exists() and not overwrite:
        raise SegrowError(f"{file} exists. Choose another name, or pass --overwrite.")
    check_output(file.parent, overwrite=True)
    return file


def is_replaceable(file: Path) -> bool:
    return not os.path.lexists(file) or is_unchanged(file)


def free_name(path: Path, is_free: Callable[[Path], bool] = is_replaceable) -> Path:
    """`path`, or the first of name-2, name-3 to be free, for output that the user did not name."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return path if is_free(path) else next(filter(is_free, numbered))


def write_file(file: Path, data: bytes) -> None:
    if not is_replaceable(file):  # It may have appeared since the command started.
        raise not_replaced([file])
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, with_checksum(data, file))


def write_picture(file: Path, picture: "Image.Image") -> None:
    encoded = io.BytesIO()
    picture.save(encoded, "PNG" if file.suffix.lower() == ".png" else "JPEG", quality=90)
    write_file(file, encoded.getvalue())


def _ended(body: bytes, suffix: str) -> bytes:
    before, after = ENDINGS[suffix]
    return b"".join([body, before, hashlib.sha256(body).hexdigest().encode(), after])
