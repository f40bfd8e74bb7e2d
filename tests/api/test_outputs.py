"""segrow replaces and deletes only files that it wrote and that are unchanged since."""

import json
import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, QUICK_OPTIONS, TINY, contents, photo, same_weights, save
from inference.test_frames import write_video
from PIL import Image

import segrow
from segrow import SegrowError
from segrow.training import step


@pytest.fixture(scope="module")
def other(model):
    return model.edit(drop="car")


@pytest.fixture
def days(tmp_path):
    for day in (1, 2):
        save(tmp_path / f"day{day}/IMG_0001.jpg", photo(32, 48, seed=day))
    save(tmp_path / "day1/IMG_0002.jpg", photo(32, 48))
    return tmp_path / "day1", tmp_path / "day2"


@pytest.fixture
def no_work(monkeypatch):
    """Gives a function after which training or predicting fails the test."""

    def forbid():
        monkeypatch.setattr(step, "fit", lambda *_: pytest.fail("trained"))
        monkeypatch.setattr(
            "segrow.inference.pipeline.Pipeline.predict", lambda *_: pytest.fail("predicted")
        )

    return forbid


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


def names_in(folder):
    return sorted(path.as_posix() for path in contents(folder))


@pytest.mark.parametrize("has_class_list", [True, False])
@pytest.mark.parametrize("flag", [[], ["--overwrite"]])
def test_true_masks_are_never_replaced(
    flag, has_class_list, cli, model_folder, cones, tmp_path, no_work
):
    data = shutil.copytree(cones, tmp_path / "cones")
    save(tmp_path / "new.png", photo(32, 48))
    if not has_class_list:
        (data / "classes.txt").unlink()
    before = contents(data)
    no_work()
    for photos in (data / "images", tmp_path / "new.png"):
        result = cli("predict", model_folder, photos, "--out", data, *flag)
        assert result.code == 1
        assert "--overwrite" not in result.err
    assert contents(data) == before


def test_another_model_replaces_all_predictions_and_nothing_else(model, other, days, tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    model.predict_files(days[0], out)
    for file in (out / "masks/mine.png", out / "overlays/mine/a.jpg", elsewhere / "a.png"):
        save(file, photo(4, 4))
    (out / "masks/linked").symlink_to(elsewhere)
    other.predict_files(days[1], out, overwrite=True)
    assert entries(out / "masks") == ["IMG_0001.png", "linked", "mine.png"]
    assert names_in(out / "overlays") == ["IMG_0001.jpg", "mine/a.jpg"]
    assert names_in(elsewhere) == ["a.png"]


def test_two_models_with_the_same_classes_do_not_mix(model, model_folder, cones, days, tmp_path):
    model.predict_files(days[0] / "IMG_0001.jpg", tmp_path / "out")
    segrow.load(model_folder).predict_files(days[0], tmp_path / "out")
    tuned = model.learn(cones, map={"cone": "car"}, **QUICK)
    with pytest.raises(SegrowError, match="another model's"):
        tuned.predict_files(days[0] / "IMG_0002.jpg", tmp_path / "out")
    tuned.predict_files(days[0] / "IMG_0002.jpg", tmp_path / "out", overwrite=True)
    assert names_in(tmp_path / "out/masks") == ["IMG_0002.png"]


def test_a_photo_does_not_take_the_mask_of_its_namesake(model, days, tmp_path):
    model.predict_files(days[0], out := tmp_path / "out")
    before = contents(out)
    with pytest.raises(SegrowError, match=r"day1/IMG_0001\.jpg"):
        model.predict_files(days[1], out)
    assert contents(out) == before
    model.predict_files(days[1], out, overwrite=True)
    assert names_in(out / "masks") == ["IMG_0001.png", "IMG_0002.png"]
    assert contents(out / "overlays") != {
        p: before[Path("overlays") / p] for p in contents(out / "overlays")
    }


def test_a_corrected_mask_outlives_every_later_run(model, other, days, tmp_path):
    model.predict_files(days[0], out := tmp_path / "out")
    save(out / "masks/IMG_0002.png", corrected := np.eye(32, 48, dtype=np.uint8))
    model.predict_files(days[0] / "IMG_0001.jpg", out)
    for one, photos, overwrite in [(model, 0, False), (model, 0, True), (other, 1, True)]:
        with pytest.raises(SegrowError, match=r"IMG_0002\.png"):
            one.predict_files(days[photos], out, overwrite=overwrite)
    assert np.array_equal(Image.open(out / "masks/IMG_0002.png"), corrected)


def test_a_shorter_video_leaves_no_frame_of_the_longer(model, tmp_path):
    for length in (4, 2):
        video = write_video(tmp_path / "clip.avi", length)
        model.predict_files(video, tmp_path / "out", overwrite=True)
    assert names_in(tmp_path / "out/masks") == ["clip/000000.png", "clip/000001.png"]


@pytest.mark.parametrize("name", ["masks", "overlays", "classes.txt", "predictions.json"])
def test_nothing_is_written_through_a_link(name, model, days, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out" / name).symlink_to(tmp_path / "elsewhere" / ("file" if "." in name else ""))
    with pytest.raises(SegrowError, match="no links"):
        model.predict_files(days[0], tmp_path / "out", overwrite=True)
    assert not entries(tmp_path / "elsewhere")


def test_earlier_predictions_are_not_taken_for_photos(model, days, tmp_path, caplog):
    model.predict_files(days[0], days[0] / "pred")
    for given in (days[0], days[0] / "**/*", [*days[0].iterdir()]):
        assert model.predict_files(given, tmp_path / "out") == 2
        assert len([*model.stream(given)]) == 2
    assert "5 files of earlier predictions" in caplog.text


def test_learn_never_writes_to_its_own_model(model, model_folder, cones, tmp_path, no_work):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (tmp_path / "link").symlink_to(folder)
    learned = model.learn(cones, out=tmp_path / "learned", **QUICK)
    (saved := model.edit(drop="car")).save(tmp_path / "saved")
    loaded, before = segrow.load(folder), contents(tmp_path)
    no_work()
    own = [(loaded, "model"), (loaded, "link"), (loaded, "model/in"), (learned, "learned")]
    for one, out in [*own, (saved, "saved")]:
        with pytest.raises(SegrowError, match="input model"):
            one.learn(cones, out=tmp_path / out, overwrite=True, **QUICK)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors"])
@pytest.mark.parametrize("is_model", [True, False])
def test_saving_spares_foreign_and_edited_files(name, is_model, model, cones, tmp_path, no_work):
    if is_model:
        model.edit(drop="car").save(tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write(" ")
    no_work()
    with pytest.raises(SegrowError, match=name):
        model.learn(cones, out=tmp_path, overwrite=True, **QUICK)


def test_a_model_without_a_checksum_of_its_manifest_can_be_replaced(other, model_folder, tmp_path):
    file = shutil.copytree(model_folder, tmp_path / "model") / "manifest.json"
    manifest = json.loads(file.read_text())
    del manifest["checksum"]
    file.write_text(json.dumps(manifest, indent=2) + "\n")
    other.save(file.parent, overwrite=True)
    assert segrow.load(file.parent).classes == other.classes


def copies_at_each_rename(folder, write, monkeypatch):
    """`folder` as a kill would leave it before each rename or deletion that `write` makes."""
    copies = []

    def watched(call):
        def copying_first(*arguments, **options):
            copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}")))
            return call(*arguments, **options)

        return copying_first

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        write()
    return copies


def test_a_kill_in_an_overwriting_save_leaves_one_of_the_models(
    model, cones, tmp_path, monkeypatch
):
    old, new, found = model.edit(), model.learn(cones, **QUICK), []
    old.save(folder := tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    for copy in copies_at_each_rename(
        folder, lambda: new.save(folder, overwrite=True), monkeypatch
    ):
        loaded = segrow.load(copy)
        found.append("cone" in loaded.classes)
        assert same_weights(loaded, new if found[-1] else old)
        old.save(copy, overwrite=True)
        # A stage is named after its folder, so the copy cannot know the one that it holds.
        assert [name for name in entries(copy) if "partial" not in name] == entries(folder)
        assert segrow.load(copy).classes == old.classes
    assert found == sorted(found)
    assert found[0] != found[-1]


def test_a_killed_predict_is_not_scored_and_can_be_run_again(
    model, other, streets, tmp_path, monkeypatch
):
    photos, out, outcomes = streets / "images/val", tmp_path / "out", set()
    model.predict_files(photos, out)

    def again(folder):
        other.predict_files(photos, folder, overwrite=True)

    copies = copies_at_each_rename(out, lambda: again(out), monkeypatch)
    for copy in copies[::4]:
        try:
            assert segrow.evaluate(copy, streets) in [m.evaluate(streets) for m in (model, other)]
            outcomes.add("whole")
        except SegrowError as error:
            outcomes.add(str(error)[:23])
        again(copy)
        assert contents(copy / "masks") == contents(out / "masks")
    assert outcomes == {"whole", "predict was interrupted"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("report MODEL", "page.html"),
        ("export MODEL", "theirs.onnx"),
        ("inspect DATA", "photo.jpg"),
    ],
)
def test_an_output_file_never_replaces_the_users(command, name, cli, model_folder, cones, tmp_path):
    words = [{"MODEL": model_folder, "DATA": cones}.get(word, word) for word in command.split()]
    (tmp_path / name).write_text("mine")
    result = cli(*words, "--out", tmp_path / name, "--overwrite")
    assert (result.code, (tmp_path / name).read_text()) == (1, "mine")


def test_an_edited_report_stays_when_learn_runs_again(cli, model_folder, cones, tmp_path):
    learn = ["learn", model_folder, cones, "--out", tmp_path / "new", "--overwrite", *QUICK_OPTIONS]
    cli(*learn)
    page = tmp_path / "new-report.html"
    page.write_bytes(edited := page.read_bytes().replace(b"cone", b"bollard"))
    assert "new-report-2.html" in cli(*learn).out
    assert page.read_bytes() == edited


def test_a_log_is_replaced_only_while_it_is_unchanged(model, cones, tmp_path):
    log = tmp_path / "new-logs/step-2.csv"
    for _ in range(2):
        model.learn(cones, out=tmp_path / "new", overwrite=True, method="mib", **QUICK)
    assert [*log.parent.glob("step*.csv")] == [log]
    log.write_text(edited := log.read_text().replace("loss", "my loss"))
    model.learn(cones, out=tmp_path / "new", overwrite=True, method="mib", **QUICK)
    assert log.read_text() == edited
    assert log.with_stem("step-2-2").read_text().startswith("iteration,loss")


@pytest.mark.parametrize("name", ["results.json", "results.csv", "mib/step-1/manifest.json"])
def test_bench_spares_files_of_the_same_names(name, streets, tmp_path, no_work):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    no_work()
    with pytest.raises(SegrowError, match="only files that it wrote"):
        segrow.bench("camvid-7-1", streets, "mib", tmp_path, overwrite=True, **TINY)
    assert contents(tmp_path) == {Path(name): b"{}"}


@pytest.mark.parametrize("name", ["data/streets/classes.txt", "graft/manifest.json"])
def test_the_demo_spares_files_of_the_same_names(name, tmp_path, no_work):
    for folder in ["graft"] if "graft" in name else ["data/streets", "data/cones"]:
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / name).write_text("mine")
    no_work()
    with pytest.raises(SegrowError, match="only files that it wrote"):
        segrow.demo(tmp_path, overwrite=True)
    assert contents(tmp_path) == {Path(name): b"mine"}


def state_of(path):
    return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()


class User:
    """Adds, edits and links files where segrow writes, and remembers how it left them."""

    NAMES = (
        *("masks/IMG_0001.png", "masks/mine.png", "masks/clip/000001.png", "overlays/IMG_0002.jpg"),
        *("classes.txt", "legend.png", "predictions.json", "panoptic.json", "notes.txt"),
        *("objects.csv", "counts.csv"),
        *("manifest.json", "weights.safetensors", "host.onnx", "page.html", "sheet.png"),
    )

    def __init__(self, root, rng):
        self.root, self.rng, self.numbers = root, rng, count()
        self.theirs = {}
        (root / "elsewhere").mkdir()

    def act(self, out):
        written = [p for p in sorted(self.root.glob(f"{out.name}*/**/[!.]*")) if p.is_file()]
        written = [p for p in written if "tfevents" not in p.name]  # They are named by the clock.
        written += [p for p in sorted(self.root.glob(f"{out.name}-*.html")) if p.is_file()]
        fresh = out / self.rng.choice(self.NAMES)
        path = self.rng.choice(written) if written and self.rng.random() < 0.5 else fresh
        with suppress(OSError):  # An earlier file may be in the way.
            self.rng.choice([self.edit, self.edit, self.link, self.link_folder])(path)
        for file in (self.root / "elsewhere").rglob("*"):
            self.theirs[file] = state_of(file)
        self.theirs = {p: state_of(p) for p in self.theirs if os.path.lexists(p)}

    def edit(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n")
        self.theirs[path] = None

    def link(self, path):
        """Move a file or folder away, if there is one, and leave a link."""
        target = self.root / "elsewhere" / str(next(self.numbers))
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            path.rename(target)
        path.symlink_to(target)
        self.theirs[path] = None

    def link_folder(self, path):
        self.link(path if path.parent.name.rstrip("0123456789") == "out" else path.parent)

    def check(self, story):
        assert {path: state_of(path) for path in self.theirs} == self.theirs, story
        assert {*(self.root / "elsewhere").rglob("*")} <= self.theirs.keys(), story


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_commands_changes_a_foreign_byte(seed, model, other, cones, days, tmp_path):
    rng, video = random.Random(seed), write_video(tmp_path / "clip.avi", 2)
    photos, user, outcomes = [*days, video], User(tmp_path, rng), Counter()
    commands = {
        "predict": lambda out, **o: model.predict_files(rng.choice(photos), out, **o),
        "predict other": lambda out, **o: other.predict_files(rng.choice(photos), out, **o),
        "save": lambda out, **o: model.edit().save(out, **o),
        "save other": lambda out, **o: other.edit().save(out, **o),
        "learn": lambda out, **o: model.learn(cones, out=out, method="mib", **QUICK, **o),
        "report": lambda out, **o: model.report(out / "page.html", **o),
        "inspect": lambda out, **o: segrow.inspect(cones, out=out / "sheet.png", **o),
    }
    for number in range(8):
        out, story = tmp_path / f"out{number}", []
        # Two commands at a time, so that each often meets its own earlier output.
        for name in rng.choices(rng.sample(sorted(commands), 2), k=6):
            overwrite = rng.random() < 0.8
            story.append((name, overwrite))
            before = contents(out) if out.exists() else {}
            try:
                commands[name](out, overwrite=overwrite)
                outcomes["over old files" if before else "new"] += 1
            except SegrowError:
                assert contents(out) == before, story
                outcomes["refused"] += 1
            user.check(story)
            if rng.random() < 0.5:
                user.act(out)
    assert min(outcomes["over old files"], outcomes["refused"]) >= 8


def test_bench_spares_edited_results_and_scores_no_training_photo(streets, tmp_path, caplog):
    data, run = shutil.copytree(streets, tmp_path / "data"), tmp_path / "run"
    shutil.copy(data / "images/train/000.png", data / "images/val/000.png")
    scenario = {"protocol": "overlapped", "classes": ["road", "car"], "steps": [1, 1]}
    settings = TINY | QUICK | {"scenario": scenario | {"exclusive": []}, "overwrite": True}
    results = segrow.bench("camvid-7-1", data, "mib", run, **settings)
    assert "1 of 4 held-out photos is also in the training split" in caplog.text
    (run / "results.json").write_text(json.dumps(results | {"note": "mine"}, indent=2) + "\n")
    with pytest.raises(SegrowError, match=r"move: .*results\.json"):
        segrow.bench("camvid-7-1", data, "mib", run, **settings)
