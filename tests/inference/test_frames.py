"""What `predict` makes of videos, files of several pages, and files that it cannot read."""

import struct
import sys

import cv2
import numpy as np
import pytest
from helpers import contents, photo, save
from PIL import Image

from segrow import SegrowError

CODECS = {".avi": "MJPG", ".mkv": "FFV1", ".mp4": "mp4v"}


def write_video(file, length):
    """A frame's mean is 100, plus four times its number."""
    video = cv2.VideoWriter(file, cv2.VideoWriter.fourcc(*CODECS[file.suffix]), 10, (48, 32))
    for number in range(length):
        video.write(photo(32, 48, seed=number) // 8 + np.uint8(85 + 4 * number))
    video.release()
    return file


def cut_short(data):
    return data[: len(data) * 2 // 3]


def cut_between_frames(data):
    return data[: data.index(b"00dc", len(data) * 2 // 3)]


def zeroed(data):
    start, length = len(data) * 4 // 10, len(data) // 8
    return data[:start] + bytes(length) + data[start + length :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".avi", cut_between_frames),
        (".avi", zeroed),
        (".mkv", cut_short),
        (".mkv", zeroed),
        (".mp4", zeroed),
    ],
)
def test_a_damaged_video_gives_what_decodes_and_names_the_loss(
    suffix, damage, cli, model_folder, tmp_path
):
    video = write_video(tmp_path / f"clip{suffix}", 30)
    video.write_bytes(damage(video.read_bytes()))
    save(tmp_path / "last.png", photo(32, 48))
    result = cli("predict", model_folder, video, tmp_path / "last.png", "--out", tmp_path / "out")
    numbers = sorted(int(path.stem) for path in (tmp_path / "out/masks/clip").iterdir())
    assert result.code == 1
    assert f"{video} is damaged or cut short: only {len(numbers)} of its 30 frames" in result.err
    assert len(numbers) >= (18 if damage is zeroed else 12)
    assert (tmp_path / "out/masks/last.png").exists()


def test_frames_after_a_loss_keep_their_numbers(model, tmp_path):
    video, found = write_video(tmp_path / "clip.mkv", 30), {}
    video.write_bytes(zeroed(video.read_bytes()))
    with pytest.raises(SegrowError, match=r"Lost, counting from 0: 1\d to [12]\d\."):
        found.update((name, prediction.image.mean()) for name, prediction in model.stream(video))
    assert found["clip/000029"] == pytest.approx(100 + 4 * 29, abs=1.5)


def test_a_sound_video_that_states_too_many_frames_is_not_called_damaged(model, tmp_path):
    video = write_video(tmp_path / "clip.mkv", 5)
    # Its duration in milliseconds, which is that of the longest track.
    video.write_bytes(video.read_bytes().replace(struct.pack(">d", 500), struct.pack(">d", 2000)))
    assert cv2.VideoCapture(video).get(cv2.CAP_PROP_FRAME_COUNT) == 20
    assert len(model.predict(video)) == 5


def test_the_overlay_video_is_in_a_codec_that_browsers_play(model, tmp_path):
    model.predict_files(write_video(tmp_path / "clip.avi", 3), tmp_path / "out")
    assert b"vp09" in (tmp_path / "out/overlays/clip.mp4").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_an_overlay_video_that_cannot_be_written_is_an_error(model, tmp_path):
    import resource

    video = write_video(tmp_path / "clip.avi", 30)
    model.predict_files(video, tmp_path / "whole")
    sizes = {path.suffix: len(data) for path, data in contents(tmp_path / "whole").items()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (sizes[".mp4"] - 200, limits[1]))
    try:
        with pytest.raises(SegrowError, match="overlay video"):
            model.predict_files(video, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "out").exists()


def test_pages_are_frames(model, tmp_path):
    first, *rest = pages = [Image.fromarray(photo(32, 48, seed)) for seed in range(3)]
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    assert np.array_equal([one.image for one in model.predict(tmp_path / "stack.tif")], pages)
    assert model.predict_files(tmp_path / "stack.tif", tmp_path / "out") == 3
    assert np.array_equal(
        Image.open(tmp_path / "out/masks/stack/000002.png"), model.predict(pages[2]).mask
    )
    assert (tmp_path / "out/overlays/stack/000002.jpg").exists()


@pytest.mark.parametrize("pattern", ["", "*"])
def test_skipped_files_are_counted_and_named(pattern, cli, model_folder, tmp_path):
    save(tmp_path / "photos/a.png", photo(32, 48))
    for name in ("b.cr2", "c.psd", "notes.txt"):
        (tmp_path / "photos" / name).write_text("?")
    result = cli("predict", model_folder, tmp_path / "photos" / pattern, "--out", tmp_path / "out")
    assert result.code == 0
    assert all(words in result.err for words in ("Skipped 2 files", "b.cr2", "c.psd"))
