"""The default method, what `learn` says about it, and `edit`."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import QUICK, TINY_DINO, contents, photo, same_weights, scenes

import segrow
from segrow import Sample, SegrowError
from segrow.data.streets import CLASSES, OBJECTS
from segrow.methods.feature_memory import FeatureMemory
from segrow.methods.graft import replay_loss
from segrow.methods.saf import Saf, SafSettings

COLOURS = {
    "wall": (200, 190, 160),
    "grass": (40, 170, 60),
    "window": (30, 60, 200),
    "lemon": (240, 230, 40),
    "orange": (240, 150, 30),
}
BRIEF = {"iterations": 80, "batch_size": 2, "learning_rate": 0.01}


def blocks(shown, labels, seed=0, count=4):
    """Images of coloured squares. `labels` gives the class of each kind that is labelled."""
    rng, names = np.random.default_rng(seed), ["background", *dict.fromkeys(labels.values())]
    values = np.array([names.index(labels.get(kind, "background")) for kind in shown])
    samples = []
    for index in range(count):
        kinds = rng.integers(len(shown), size=(5, 5)).repeat(32, 0).repeat(32, 1)
        image = np.array([COLOURS[kind] for kind in shown])[kinds] + rng.normal(0, 8, (160, 160, 3))
        pixels = image.clip(0, 255).astype(np.uint8)
        samples.append(Sample.from_mask(pixels, values[kinds], names, id=str(index)))
    return samples


def named(*kinds):
    return {kind: kind for kind in kinds}


def store_of(model):
    return FeatureMemory.load(model._state.memory["graft"])


@pytest.fixture(scope="module")
def street_model(streets):
    return segrow.train(streets, classes=CLASSES[:-1], network=TINY_DINO, **BRIEF)


@pytest.fixture(scope="module")
def street_folder(street_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino") / "model"
    street_model.save(folder)
    return folder


@pytest.fixture(scope="module")
def lemons():
    data = blocks(["wall", "grass", "lemon"], named("grass", "lemon"))
    return segrow.train(data, network=TINY_DINO, **BRIEF)


def test_the_memory_protects_a_lookalike_that_the_new_images_lack(lemons):
    oranges = blocks(["wall", "grass", "orange"], named("orange"), seed=1)
    truth = blocks(["wall", "lemon", "orange"], named("lemon", "orange"), seed=2)
    kept, lost = (lemons.learn(oranges, graft={"weight": w}, **BRIEF) for w in (0.2, 0))
    assert kept.evaluate(truth).classes["lemon"] > 85
    assert kept.evaluate(truth).new > 85
    assert lost.evaluate(truth).classes["lemon"] < 50
    # The review sees the damage without any old data, though the new images cannot show it.
    assert kept.review.moved_in_memory["lemon"] == 0
    assert lost.review.moved_in_memory["lemon"] > 10


@pytest.mark.parametrize("hidden_in", ["wall", "background"])
def test_stored_features_do_not_fight_a_class_that_they_contain(hidden_in):
    shown = ["wall", "grass", "window"]
    labels = {"grass": "grass"} | dict.fromkeys(["wall", "window"] * (hidden_in == "wall"), "wall")
    model = segrow.train(blocks(shown, labels), network=TINY_DINO, **BRIEF)
    grown = model.learn(blocks(shown, named("window"), seed=1), **BRIEF)
    assert grown.evaluate(blocks(shown, named("window"), seed=2)).classes["window"] > 90


def test_labels_of_a_known_class_improve_it_beside_a_new_one(lemons):
    shown, labels = list(COLOURS), {"orange": "grass", "grass": "grass", "window": "window"}
    truth = blocks(shown, labels | named("lemon"), seed=2)
    grown = lemons.learn(blocks(shown, labels, seed=1), **BRIEF)
    assert grown.classes == [*lemons.classes, "window"]
    assert lemons.evaluate(truth).classes["grass"] < 70
    assert min(grown.evaluate(truth).classes.values()) > 90


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_strict_gives_every_pixel_its_old_class_or_a_new_one(precision, tmp_path):
    rng = np.random.default_rng(0)

    def noise(names):
        mask = rng.integers(len(names), size=(8, 12)).repeat(8, 0).repeat(8, 1)
        return [Sample.from_mask(photo(64, 96, rng.integers(99)), mask, names)]

    def mask(model, image):
        return replace(model._state.segmenter, precision=precision).segment(image)

    # Barely trained on noise, the classes are as near to ties as they get. They also cross 16.
    settings = {"iterations": 10, "batch_size": 1}
    old = segrow.train(noise([f"c{i}" for i in range(15)]), network=TINY_DINO, **settings)
    more = noise(["background", "x", "y", "z"])
    settings |= {"iterations": 40, "learning_rate": 0.005}
    old.learn(more, method="graft-strict", **settings).save(tmp_path / "new")
    new, loose = segrow.load(tmp_path / "new"), old.learn(more, **settings)
    for image in (photo(64, 96), photo(201, 143), more[0].image):
        before, after, other = (mask(model, image) for model in (old, new, loose))
        assert ((after == before) | (after >= 15)).all()
        assert 0 < (after == before).mean() < 1
        assert not ((other == before) | (other >= 15)).all()


def test_strict_refuses_to_change_a_known_class(lemons):
    with pytest.raises(SegrowError, match="cannot improve grass"):
        lemons.learn(blocks(["wall", "grass"], named("grass")), method="graft-strict")


def test_the_replay_loss_on_worked_values():
    teacher = torch.tensor([0.75, 0.25]).log().view(1, 2, 1, 1)
    student = torch.tensor([0.1, 0.1, 0.8]).log().view(1, 3, 1, 1)
    expected = math.log(2) - math.log(0.1 + 0.9 * 0.2)
    assert replay_loss(student, teacher, 0.1).item() == pytest.approx(expected)


def test_features_come_back_within_a_tenth_of_their_spread():
    generator = torch.Generator().manual_seed(0)
    spread = torch.logspace(-1, 2, 33)
    features = torch.randn(500, 33, generator=generator) * spread + 7
    store = FeatureMemory.empty(features).with_more(features, torch.ones(500).long(), 5)
    errors = (store.features(torch.arange(500)) - features) / spread
    assert errors.square().mean().sqrt() < 0.115


def test_every_image_of_every_step_counts_alike_in_the_memory():
    low, high, rows = -torch.ones(100, 2), torch.ones(100, 2), torch.zeros(100).long()
    store = FeatureMemory.empty(torch.cat([low, high])).with_more(low, rows, 30)
    kept = store.with_more(high, rows, 10).within(torch.tensor([40]))
    assert (kept.features(torch.arange(40))[:, 0] > 0).sum() == 10


def test_the_memory_keeps_to_its_budget_and_holds_no_pixels(streets, cones):
    settings = {"iterations": 2, "graft": {"class_kilobytes": 1, "shared_kilobytes": 7}}
    first = segrow.train(streets, classes=CLASSES[:-1], network=TINY_DINO, **settings)
    second = first.learn(cones, iterations=2)
    for model in (first, second):
        store = store_of(model)
        assert len(store.rows) * store.bytes_each <= 1000 * (7 + len(model.classes))
        assert store.rows.unique().tolist() == list(range(1, len(model.classes) + 1))
        assert not model.holds_pixels


def test_learn_scores_on_images_that_a_trial_run_left_out(street_model, cones, monkeypatch):
    seen, run_step = [], segrow.engine.lesson.run_step

    def watching(previous, data, *arguments, **options):
        seen.append({record.id for record in data.records})
        return run_step(previous, data, *arguments, **options)

    monkeypatch.setattr(segrow.engine.lesson, "run_step", watching)
    model = street_model.learn(cones, **BRIEF)
    assert seen[0] - seen[1] == {"002"}
    assert (model.review.source, model.review.images) == ("trial", 1)
    untried = street_model.learn(cones, trial_share=0, **BRIEF)
    assert untried.review.source == "training"
    assert same_weights(model, untried)


def test_a_trial_keeps_the_only_image_of_a_class(lemons):
    data = blocks(["wall", "orange"], named("orange", "window"), count=5)
    data[2] = blocks(["wall", "window"], named("orange", "window"))[0]
    assert lemons.learn(data, iterations=1).review.source == "training"


def test_check_prints_true_scores_and_changes_nothing(cli, street_folder, cones, streets, tmp_path):
    learn = ["learn", street_folder, cones, "--iterations", 20, "--out"]
    result = cli(*learn, tmp_path / "checked", "--check", streets)
    cli(*learn, tmp_path / "plain")
    old, new = segrow.load(street_folder), segrow.load(tmp_path / "checked")
    assert same_weights(new, segrow.load(tmp_path / "plain"))
    (row,) = (line for line in result.out.splitlines() if line.startswith("| road"))
    scores = [f"{model.evaluate(streets).classes['road']:.1f}" for model in (old, new)]
    assert row.replace("|", " ").split()[-2:] == scores
    assert "Match their names" in cli(*learn, tmp_path / "no", "--check", cones).err


def test_moves_are_the_share_of_a_class_that_changed(street_model):
    data = scenes(2, OBJECTS, seed=5)
    new = street_model.learn(data, classes="cone", method="finetune", **BRIEF | {"iterations": 5})
    free = np.stack([~sample.labels.mask_of(["cone"]) for sample in data])
    before, after = (np.stack([m.predict(s.image).mask for s in data]) for m in (street_model, new))
    road = new.classes.index("road")
    lost = (after != road)[free & (before == road)].mean()
    assert lost > 0
    assert new.review.moved["road"] == pytest.approx(100 * lost)


def test_edit_renames_and_drops_and_changes_nothing_else(cli, street_folder, cones, tmp_path):
    files, changes = contents(street_folder), ["--rename", "sky=road,Road=sky", "--drop", "car"]
    assert cli("edit", street_folder, *changes, "--out", tmp_path / "edited").code == 0
    old, new = segrow.load(street_folder), segrow.load(tmp_path / "edited")
    assert new.classes == ["road", "building", "tree", "pavement", "sky", "cyclist"]
    image = scenes(1, OBJECTS)[0].image
    before, after = old.predict(image).mask, new.predict(image).mask
    assert (before == 5).any()
    assert np.array_equal(after[before != 5], np.where(before == 6, 5, before)[before != 5])
    assert 6 in store_of(old).rows
    assert 6 not in store_of(new).rows
    assert new.learn(cones, map={"cone": "car"}, iterations=2).classes == [*new.classes, "car"]
    assert contents(street_folder) == files


def test_a_dropped_class_becomes_background(lemons):
    image = blocks(["wall", "grass", "lemon"], {})[0].image
    before, after = (m.predict(image).mask for m in (lemons, lemons.edit(drop="grass")))
    assert np.array_equal(after, np.array([0, 0, 1])[before])


def test_edit_erases_a_dropped_class_from_stored_images(model, cones):
    def areas(of):
        saf = Saf(SafSettings())
        saf.load_memory(of._state.memory["saf"])
        return {image.id: image.unpack().labels.areas() for image in saf.stored}

    edited = model.edit(rename={"cyclist": "rider"}, drop="car")
    riders = {id: found["cyclist"] for id, found in areas(model).items() if "cyclist" in found}
    assert {id: a["rider"] for id, a in areas(edited).items() if "rider" in a} == riders != {}
    assert not any("car" in found for found in areas(edited).values())
    assert edited.learn(cones, method="saf", **QUICK).classes == [*edited.classes, "cone"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"drop": "lemmon"}, "Did you mean 'lemon'"),
        ({"drop": "lemon,grass"}, "nothing to tell apart"),
        ({"rename": {"lemon": "Grass"}}, "cannot merge"),
        ({"rename": {"lemon": "background"}}, "cannot merge"),
        ({"rename": {"lemon": "lime"}, "drop": "lemon"}, "both renamed and dropped"),
    ],
)
def test_a_bad_edit_is_refused(lemons, changes, cause):
    with pytest.raises(SegrowError, match=cause):
        lemons.edit(**changes)
