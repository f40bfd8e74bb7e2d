"""Reading a video's frames, damaged or not, and writing its overlays as a video."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from segrow.data.images import Pixels, check_size
from segrow.utils.errors import SegrowError, listed

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm")
USUAL_RATE = 25
MOST_FAILED_READS = 2000
"""In a row. OpenCV answers a damaged frame as it answers the end, so reading must go on."""
BROWSER_CODEC = "vp09"
"""OpenCV's wheels cannot write H.264."""
DECODE_ALL = """
import sys, cv2
video = cv2.VideoCapture(sys.argv[1])
while video.grab():
    pass
"""


def is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


class Video:
    def __init__(self, file: Path) -> None:
        self._file, self._capture = file, cv2.VideoCapture(file)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else USUAL_RATE
        self.stated_count = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self._numbers: set[int] = set()

    def frames(self) -> Iterator[tuple[int, Pixels]]:
        """Every frame that decodes, with its number. Lost frames leave gaps in the numbers."""
        following, failures = 0, 0
        while failures < MOST_FAILED_READS:
            was_read, image = self._capture.read()
            failures = 0 if was_read else failures + 1
            if was_read:
                check_size((image.shape[1], image.shape[0]), self._file)
                timed = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * self.rate / 1000)
                is_gap = timed != following and timed >= 0 and timed not in self._numbers
                number = timed if is_gap and self._has_errors else following
                self._numbers.add(number)
                following = max(following, number + 1)
                yield number, np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)
        if not self._numbers:
            raise SegrowError(f"{self._file} is not a video, or is damaged.")

    def loss(self) -> str | None:
        """After `frames`, a sentence that names what was lost, if anything was."""
        count, end = len(self._numbers), max(self._numbers) + 1
        if count >= max(end, self.stated_count) or not self._is_damaged():
            return None
        gaps, numbers = [], sorted({-1, *self._numbers, max(end, self.stated_count)})
        for before, after in pairwise(numbers):
            if after - before > 1:
                gaps.append(f"{before + 1}" + f" to {after - 1}" * (after - before > 2))
        return (
            f"{self._file} is damaged or cut short: only {count} of its {numbers[-1]} frames "
            f"decode. Lost, counting from 0: {listed(gaps)}."
        )

    def _is_damaged(self) -> bool:
        """A sound video may state too many frames: after trimming, or if its sound runs longer."""
        # An AVI file that ends between two frames ends without an error.
        with self._file.open("rb") as file:
            kind, size = file.read(4), int.from_bytes(file.read(4), "little")
        return (kind == b"RIFF" and size > self._file.stat().st_size) or self._has_errors

    @cached_property
    def _has_errors(self) -> bool:
        """OpenCV only prints FFmpeg's errors, so another process has to meet them to tell."""
        command = [sys.executable, "-P", "-c", DECODE_ALL, str(self._file)]
        errors_only = os.environ | {"OPENCV_FFMPEG_LOGLEVEL": "16"}
        done = subprocess.run(command, env=errors_only, capture_output=True)
        return done.returncode != 0 or b"[OPENCV:FFMPEG:" in done.stdout


class OverlayVideo:
    """An MP4 file that browsers play."""

    def __init__(self, file: Path, rate: float, size: tuple[int, int]) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._size, self._count = file, size, 0
        self._writer = cv2.VideoWriter(file, cv2.VideoWriter.fourcc(*BROWSER_CODEC), rate, size)
        if not self._writer.isOpened():
            raise self._failure()

    def add(self, overlay: Image.Image) -> None:
        self._writer.write(cv2.cvtColor(np.asarray(overlay.resize(self._size)), cv2.COLOR_RGB2BGR))
        self._count += 1

    def finish(self) -> None:
        """OpenCV does not report a failed write, so the file is read back, without decoding."""
        self._writer.release()
        packets = cv2.VideoCapture(self._file, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
        if sum(iter(packets.grab, False)) != self._count:
            raise self._failure()

    def _failure(self) -> SegrowError:
        return SegrowError(f"Cannot write the overlay video {self._file.name}. Is the disk full?")
