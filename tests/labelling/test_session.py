import json
import shutil
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from helpers import BRIEF, COLOURS, TINY_DINO, blocks, contents, same_weights, save
from PIL import Image
from stand_ins import ColourSam, middle, write_fruit

import segrow
from segrow import SegrowError
from segrow.api.learner import patch_probabilities
from segrow.data.readers import open_split
from segrow.data.sample import IGNORE
from segrow.data.transforms import resize_ids
from segrow.labelling.actions import Click, Correct, Cycle, Decide, Drag, Step, Stroke
from segrow.labelling.project import Project
from segrow.labelling.session import open_session
from segrow.labelling.turns import StoppedError, Turns, Urgency

FINISH, SKIP, UNDO, REDO = (Step(kind=kind) for kind in ("finish", "skip", "undo", "redo"))


@pytest.fixture
def truth(tmp_path):
    return write_fruit(tmp_path / "photos", 6)


@pytest.fixture
def start(tmp_path, truth, lemons):
    folders = tmp_path / "photos", tmp_path / "data"
    return partial(open_session, *folders, model=lemons, sam=ColourSam(), estimates=False)


def mark(session, view, truth, name="window", label=0):
    return session.act(view["key"], Click(at=middle(truth[view["name"]][name], view), label=label))


def finish_one(session, truth, after=None):
    view = session.open_next(after and after["key"])
    mark(session, view, truth)
    return session.act(view["key"], FINISH)


def mask_of(session, view):
    return np.array(Image.open(session.project.path / "masks" / view["name"]))


def test_clicks_teach_a_class_and_save_what_learn_makes(start, truth, lemons, tmp_path):
    before = contents(tmp_path / "photos")
    with start() as session:
        session.name_class("window")
        view = finish_one(session, truth)
        assert np.array_equal(mask_of(session, view), truth[view["name"]]["window"])
        for _ in range(3):
            key = session.open_next(view["key"])["key"]
            session.assistant.wait_until_idle()
            ids = [one["id"] for one in session.view(key)["proposals"]]
            assert not session.act(key, Decide(kind="accept", ids=ids))["proposals"]
            view = session.act(key, FINISH)
            assert np.mean(mask_of(session, view) == truth[view["name"]]["window"]) > 0.99
    with start(estimates=True) as session:
        session.assistant.wait_until_idle()
        overview, out = session.overview(), session.save()
        assert {one["name"] for one in session.old_classes(key)} >= {"grass"}
    expected = lemons.learn(tmp_path / "data")
    assert same_weights(segrow.load(out), expected)
    (shown,) = overview["classes"]
    assert (shown["photos"], overview["stand_in"], overview["taken"]) == (4, False, [])
    assert shown["range"] == pytest.approx(expected.review.ranges["window"], abs=5)
    assert segrow.inspect(tmp_path / "data")["problems"] == []
    assert contents(tmp_path / "photos") == before


def test_the_photo_in_most_doubt_is_offered_first(start, truth, tmp_path):
    with start() as session:
        session.name_class("window")
        first = finish_one(session, truth)
    # Photos with no window, and one whose wall turns into window.
    wall, window = (np.array(COLOURS[name]) for name in ("wall", "window"))
    for name in sorted(truth.keys() - {first["name"]}):
        image = np.array(Image.open(tmp_path / "photos" / name), float)
        image[truth[name]["window"]] += wall - window
        save(tmp_path / "photos" / name, image.clip(0, 255).astype(np.uint8))
    image[:, 32:] = np.linspace(wall, window, 128)
    save(tmp_path / "photos/ramp.png", image.astype(np.uint8))
    with start() as session:
        session.assistant.wait_until_idle()
        assert session.open_next()["name"] == "ramp.png"


def test_a_glance_at_the_patches_agrees_with_the_prediction(lemons):
    (sample,) = blocks(["wall", "grass", "lemon"], {}, seed=5, count=1)
    found, (chances,) = (
        lemons.predict(sample.image),
        patch_probabilities(lemons, sample.image, ["lemon"]).T,
    )
    side = round(len(chances) ** 0.5)
    expected = resize_ids(found.mask, (side, side)) == found.classes.index("lemon")
    assert expected.any()
    assert np.mean((chances.numpy().reshape(side, side) > 0.5) == expected) > 0.97


def test_without_a_model_it_proposes_and_saves_what_train_makes(start, truth, tmp_path):
    settings = {"network": TINY_DINO, **BRIEF, "iterations": 10}
    with start(model=None, **settings) as session:
        session.name_class("window")
        view = session.open_next(finish_one(session, truth)["key"])
        session.assistant.wait_until_idle()
        best = session.view(view["key"])["proposals"][0]
        x, y = middle(truth[view["name"]]["window"], view)
        assert np.reshape(best["box"], (2, 2)).mean(axis=0) == pytest.approx((x, y), abs=20)
        out = session.save()
    assert same_weights(segrow.load(out), segrow.train(tmp_path / "data", **settings))


def test_only_what_was_looked_at_becomes_background(start, truth, tmp_path):
    with start() as session:
        session.name_class("window")
        first = finish_one(session, truth)
        left_open = mark(session, session.open_next(first["key"]), truth)
        skipped = session.act(session.open_next(left_open["key"])["key"], SKIP)
        undecided = session.open_next(skipped["key"])
        session.assistant.wait_until_idle()
        session.act(undecided["key"], FINISH)
        ignored = {s.id: s.labels.ids == IGNORE for s in open_split(tmp_path / "data", "all", ())}
        assert ignored.keys() == {first["name"][0], undecided["name"][0]}
        window = truth[undecided["name"]]["window"]
        assert ignored[undecided["name"][0]][window].mean() > 0.95

        # Nobody has looked for oranges in the first photo.
        session.name_class("orange")
        mark(session, left_open, truth, "orange", 1)
        session.act(left_open["key"], FINISH)
        assert set(np.unique(mask_of(session, first))) == {1, 255}
        again = session.open_next(left_open["key"])
        assert again["status"] == "check"
        mark(session, first, truth, "orange", 1)
        assert not (tmp_path / "data/masks" / first["name"]).exists()
        session.act(first["key"], FINISH)
        masks = truth[first["name"]]
        assert mask_of(session, first)[masks["orange"]].min() == 2
        assert (mask_of(session, first)[:, :16] == 0).all()


def test_each_tool_changes_the_mask_as_it_says(start, truth):
    with start() as session:
        session.name_class("window")
        view = session.open_next()
        key, masks = view["key"], truth[view["name"]]
        window, orange = masks["window"], masks["orange"]

        def after(*actions):
            for action in actions:
                session.act(key, action)
            return session.project.drafts[key].mask({0: 1}) == 1

        x, y = middle(window, view)
        assert np.array_equal(
            after(Drag(corners=[(x + 210, y + 210), (x - 210, y - 210)], label=0)), window
        )
        (id,) = (after(UNDO).any(), mark(session, view, truth))[1]["changed"]
        assert after(Cycle(id=id)).sum() > window.sum()
        assert np.array_equal(after(Cycle(id=id)), window)
        erased = after(Stroke(path=[(x - 90, y), (x + 90, y)], width=64, label=0, erase=True))
        assert (window & ~erased).sum() == pytest.approx((180 * 64 + np.pi * 32**2) / 6.4**2, 0.1)
        # A correction elsewhere leaves the eraser's work alone.
        both = after(Correct(id=id, at=middle(orange, view), inside=True))
        assert np.array_equal(both, erased | orange)
        assert np.array_equal(after(Correct(id=id, at=middle(orange, view), inside=False)), erased)
        assert np.array_equal(after(Stroke(path=[(x, y)], width=300, label=0, id=id)), window)
        assert not after(Decide(kind="reject", ids=[id])).any()
        assert np.array_equal(after(UNDO, UNDO, UNDO), both)
        assert np.array_equal(after(REDO), erased)


@pytest.mark.parametrize("seed", range(2))
def test_after_any_edits_a_restart_finds_the_same_work(start, truth, tmp_path, seed):
    rng = np.random.default_rng(seed)
    with start() as session:
        session.assistant.stop()  # Strokes need no model.
        labels = [session.name_class(name) for name in ("a", "b")]
        keys = sorted(session.photos.names)[:3]
        for _ in range(40):
            path, erase = rng.uniform(0, 1024, (3, 2)).tolist(), rng.random() < 0.2
            stroke = Stroke(path=path, width=90, label=rng.choice(labels), erase=erase)
            session.act(
                rng.choice(keys), rng.choice([stroke, stroke, FINISH, FINISH, SKIP, UNDO, REDO])
            )
            done = {d.name for d in session.project.drafts.values() if d.last.status == "finished"}
            assert {file.name for file in tmp_path.glob("data/masks/*")} == done
        for key in keys[:2]:
            session.act(key, FINISH)
        drafts, written = session.project.drafts, contents(tmp_path / "data")
    # As after a kill between the draft and the data set.
    for entry in (tmp_path / "data").iterdir():
        if entry.name != ".segrow-label":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    assert Project(tmp_path / "data", session.photos).drafts == drafts
    again = contents(tmp_path / "data")
    assert all(again[f] == data for f, data in written.items() if f.name != ".segrow-files.json")


def test_names_and_photos_as_people_have_them(start, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    exif = Image.Exif()
    exif[0x0112] = 6
    image = np.full((30, 50, 3), 90, np.uint8)
    for name in ("val/a.jpg", "val_A.png", "train/é b.jpeg"):
        save(tmp_path / "photos" / name, image, exif=exif)
    (tmp_path / "photos/broken.jpg").write_bytes(b"no photo")
    save(tmp_path / "secret.png", image)
    (tmp_path / "photos/link.png").symlink_to(tmp_path / "secret.png")
    names = ["1 car", "a,b;c|d", "<b>é</b>", "# x", 'say "no" twice', "name", "GRASS"]
    with start() as session:
        labels, view = [session.name_class(name) for name in names], None
        for bad in ("", " BG ", "void", "a\0", "x" * 61):
            with pytest.raises(SegrowError):
                session.name_class(bad)
        assert session.name_class(" 1  CAR") == 0
        while view := session.open_next(view and view["key"]):
            for label in labels:
                session.act(
                    view["key"], Stroke(path=[(300, 80 + 130 * label)], width=99, label=label)
                )
            session.act(view["key"], FINISH)
        session.name_class("van", 0)
        with pytest.raises(SegrowError, match="link out of"):
            session.picture(session.find("link")[0]["key"])
    data = open_split(tmp_path / "data", "all", ())
    assert data.classes == ["van", *names[1:-1], "grass"]
    assert [(s.image.shape[:2], len(s.labels.segments)) for s in data] == [((50, 30), 7)] * 3


def test_files_that_are_not_its_own_stay(start, truth, tmp_path):
    with start() as session:
        session.name_class("window")
        view = finish_one(session, truth)
        (tmp_path / "data-model").mkdir()
        (tmp_path / "data-model/manifest.json").write_text("{}")
        assert session.save() == session.save() == tmp_path / "data-model-2"
        save(tmp_path / "data/masks" / view["name"], np.eye(160, dtype=np.uint8))
        before = contents(tmp_path / "data")
        with pytest.raises(SegrowError, match="replaces only files that it wrote"):
            session.act(view["key"], SKIP)
        assert contents(tmp_path / "data") == before
        with pytest.raises(SegrowError, match="Another segrow process"), start():
            pass
    with start(model=tmp_path / "data-model-2") as session:
        assert session.save() == tmp_path / "data-model-3"
    assert json.loads((tmp_path / "data-model/manifest.json").read_text()) == {}


@pytest.mark.parametrize(
    ("photos", "out", "cause"),
    [
        ("photos", "photos/data", "never written to"),
        ("photos", ".", "never written to"),
        ("empty", "photos", "did not write"),
        ("empty", "data", "holds no photo"),
        ("photos/0.png", "data", "not a folder"),
    ],
)
def test_bad_folders_are_refused(photos, out, cause, truth, tmp_path, cli):
    (tmp_path / "empty").mkdir()
    before = contents(tmp_path)
    done = cli("label", tmp_path / photos, "--out", tmp_path / out, "--port", 0)
    assert (done.code, cause in done.err) == (1, True)
    assert contents(tmp_path) == before


def test_urgent_work_pauses_the_rest_and_stopping_ends_it():
    turns, steps, stopped = Turns(), [], threading.Event()

    def count():
        with turns.taken(Urgency.ESTIMATE), pytest.raises(StoppedError):  # noqa: PT012
            while True:
                steps.append(torch.zeros(1))
        stopped.set()

    threading.Thread(target=count, daemon=True).start()
    while not steps:
        time.sleep(0.001)
    with turns.taken(Urgency.CLICK):
        before = len(steps)
        time.sleep(0.1)
        assert len(steps) <= before + 1
    while len(steps) < before + 10:
        time.sleep(0.001)
    turns.stop()
    assert stopped.wait(5)
