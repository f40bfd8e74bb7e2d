"""Reading COCO's PNGs of segment ids. Decoding them is most of the time that PQ takes.

Nearly every pixel of one repeats a neighbour, which a general decoder makes no use of.
"""

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numba
import numpy as np
from numpy.typing import NDArray

from segrow.data.images import check_size, read_image
from segrow.data.runs import runs_of

ID_WEIGHTS = np.array([1, 256, 256**2], np.int32)
"""A segment's id is its red, green and blue times these."""
OPENING = struct.Struct(">16sII5s4x")
PLAIN_RGB = (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\x08\x02\0\0\0")
"""How a file of the format's own kind starts: 8 bits a colour, and not interlaced."""
CHUNK = struct.Struct(">I4s")
NONE, LEFT, UP, AVERAGE, PAETH = range(5)


class IdRuns(NamedTuple):
    shape: tuple[int, ...]
    lengths: NDArray[Any]
    ids: NDArray[Any]


def read_ids(path: Path) -> IdRuns:
    """Pillow takes every other kind of file, and says what is wrong with a damaged one."""
    with suppress(OSError, ValueError, struct.error, deflate.DeflateError):
        return _read_plain_rgb(path)
    ids = read_image(path) @ ID_WEIGHTS
    return IdRuns(ids.shape, *runs_of(ids))


def _read_plain_rgb(path: Path) -> IdRuns:
    with path.open("rb") as file:
        start, width, height, kind = OPENING.unpack(file.read(OPENING.size))
        if (start, kind) != PLAIN_RGB:
            raise ValueError
        check_size((width, height), path)
        data, at, chunks = file.read(), 0, list[tuple[bytes, bytes]]()
    while not chunks or chunks[-1][0] != b"IEND":
        length, name = CHUNK.unpack_from(data, at)
        chunks.append((name, data[at + CHUNK.size : at + CHUNK.size + length]))
        at += CHUNK.size + length + 4
    packed = b"".join(body for name, body in chunks if name == b"IDAT")
    unpacked = deflate.zlib_decompress(packed, height * (1 + 3 * width))
    lines = np.frombuffer(unpacked, np.uint8).reshape(height, 1 + 3 * width)
    if lines[:, 0].max() > PAETH or any(name == b"eXIf" for name, _ in chunks):
        raise ValueError
    return IdRuns((height, width), *_runs_in(lines))


@numba.njit(nogil=True, cache=True)
def _runs_in(lines: Any) -> tuple[Any, Any]:
    """A line is its filter, then each colour's difference from a guess."""
    height, width = len(lines), lines.shape[1] // 3
    starts, ids = np.empty(height * width + 1, np.int32), np.empty(height * width, np.int32)
    row, count, current = np.zeros(width, np.int32), 0, -1
    for y in range(height):
        kind, line, left, corner = lines[y, 0], lines[y, 1:], 0, 0
        for x in range(np.uint64(width)):
            at, up = np.uint64(3) * x, row[x]
            change = line[at] | line[at + np.uint64(1)] << 8 | line[at + np.uint64(2)] << 16
            if change == 0 and up == current and (kind == UP or (kind and left == up == corner)):
                left = corner = up
                continue
            if change != 0 or kind != LEFT:
                left = _restored(kind, change, left, up, corner)
            row[x], corner = left, up
            if left != current:
                starts[count], ids[count], current = y * width + np.int64(x), left, left
                count += 1
    starts[count] = height * width
    return np.diff(starts[: count + 1]), ids[:count].copy()


@numba.njit(nogil=True, cache=True)
def _restored(kind: int, change: int, left: int, up: int, corner: int) -> int:
    pixel = 0
    for shift in range(0, 24, 8):
        a, b, c = left >> shift & 255, up >> shift & 255, corner >> shift & 255
        to_a, to_b, to_c = abs(b - c), abs(a - c), abs(a + b - 2 * c)
        nearest = a if to_a <= min(to_b, to_c) else b if to_b <= to_c else c
        guess = (0, a, b, (a + b) // 2, nearest)[kind]
        pixel |= ((guess + (change >> shift)) & 255) << shift
    return pixel
