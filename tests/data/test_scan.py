"""A large set is scanned once, and again only where it has changed."""

import numpy as np
import pytest
from helpers import photo, save

from segrow import Sample, SegrowError
from segrow.data import scan as summaries
from segrow.data.dataset import Dataset
from segrow.data.readers import open_split


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path / "cache"))
    for index in range(100):
        save(tmp_path / f"data/images/{index:02}.png", photo(2, 3))
        save(tmp_path / f"data/masks/{index:02}.png", np.array([[0, 1, 1], [2, 2, 2]], np.uint8))
    (tmp_path / "data/classes.txt").write_text("a\nb\nc")
    inspect, read = summaries._inspect, []
    monkeypatch.setattr(summaries, "_inspect", lambda *given: read.append(1) or inspect(*given))

    def run(classes=None):
        read.clear()
        entries = summaries.scan_checked(open_split(tmp_path / "data", "all", ()), classes=classes)
        return entries, len(read)

    return run


def test_one_scan_serves_every_step(scan):
    first, count = scan()
    assert (scan(), count) == ((first, 0), 100)
    narrowed, count = scan(["b"])
    assert (narrowed[0].pixels, narrowed[0].unlabelled, count) == ({"b": 2}, 4, 0)


def test_changes_are_noticed(scan, tmp_path):
    scan()
    save(tmp_path / "data/masks/07.png", np.array([[0, 0, 1], [2, 2, 2]], np.uint8))
    entries, count = scan()
    assert (entries[7].pixels["a"], count) == (2, 1)
    (tmp_path / "data/classes.txt").write_text("c\nb\na")
    assert scan()[0][0].pixels["a"] == 3
    (tmp_path / "data/images/03.png").write_bytes(b"")
    with pytest.raises(SegrowError, match=r"03\.png"):
        scan()


def test_damaged_notes_are_made_again(scan, tmp_path):
    first, _ = scan()
    (file,) = (tmp_path / "cache").rglob("*.json")
    file.write_text(file.read_text()[:-9])
    assert scan() == (first, 100)


def test_a_samples_digest_is_the_one_that_stored_runs_hold():
    sample = Sample.from_mask(np.zeros((2, 2, 3), np.uint8), np.eye(2, dtype=int), ["bg", "a"])
    (entry,) = summaries.scan_checked(Dataset.from_samples([sample]))
    assert entry.digest == "a374e9734c0b4c3fd50a1107f61e11672f5e983e227b66d875cfe1a6cd20d84a"
