"""The default method, and `edit`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    COLOURS,
    QUICK,
    TINY_DINO,
    blocks,
    contents,
    named,
    photo,
    same_weights,
    scenes,
)

import segrow
from segrow import Sample, SegrowError
from segrow.data.streets import CLASSES, OBJECTS
from segrow.methods.graft import fit
from segrow.methods.graft.examples import Examples
from segrow.methods.graft.memory import FeatureMemory
from segrow.methods.graft.solver import Solver, Term
from segrow.methods.saf.foreground_replay import Saf, SafSettings
from segrow.models.dino.grafts import CELLS
from segrow.models.frozen import FrozenBackbone


def store_of(model):
    return FeatureMemory.load(model._state.memory["graft"])


def test_the_memory_protects_a_lookalike_that_the_new_images_lack(lemons):
    oranges = blocks(["wall", "grass", "orange"], named("orange"), seed=1)
    truth = blocks(["wall", "lemon", "orange"], named("lemon", "orange"), seed=2)
    kept, lost = (lemons.learn(oranges, graft={"weight": w, "optimism": 0}) for w in (0.2, 0))
    assert kept.evaluate(truth).classes["lemon"] > 85
    assert kept.evaluate(truth).new > 85
    assert lost.evaluate(truth).classes["lemon"] < 50
    # The review sees the damage without any old data, though the new images cannot show it.
    kept, lost = (lemons.learn(oranges, graft={"weight": w}).review for w in (0.2, 0))
    assert kept.moved_in_memory["lemon"] == 0
    assert lost.moved_in_memory["lemon"] > 10


@pytest.mark.parametrize("hidden_in", ["wall", "background"])
def test_stored_features_do_not_fight_a_class_that_they_contain(hidden_in):
    shown = ["wall", "grass", "window"]
    labels = {"grass": "grass"} | dict.fromkeys(["wall", "window"] * (hidden_in == "wall"), "wall")
    model = segrow.train(blocks(shown, labels), network=TINY_DINO, **BRIEF)
    grown = model.learn(blocks(shown, named("window"), seed=1), **BRIEF)
    assert grown.evaluate(blocks(shown, named("window"), seed=2)).classes["window"] > 90


def test_without_a_background_a_new_class_does_not_take_what_the_model_cannot_name():
    shown = ["wall", "grass", "window", "orange"]
    data = blocks(shown, named(*shown))
    names = [[segment.name for segment in one.labels.segments] for one in data]
    data = [Sample.from_mask(o.image, o.labels.ids, n) for o, n in zip(data, names, strict=True)]
    model = segrow.train(data, classes="wall,grass", network=TINY_DINO, **BRIEF)
    grown = model.learn(data, classes="window")
    assert "background" not in grown.classes
    is_window = grown.predict(data[0].image).mask == grown.classes.index("window")
    assert is_window[data[0].labels.mask_of(["window"])].mean() > 0.9
    assert is_window[data[0].labels.mask_of(["orange"])].mean() < 0.1


def test_labels_of_a_known_class_improve_it_beside_a_new_one(lemons):
    shown, labels = list(COLOURS), {"wall": "grass"} | named("grass", "window")
    truth = blocks(shown, labels, seed=2)
    grown = lemons.learn(blocks(shown, labels, seed=1))
    assert grown.classes == [*lemons.classes, "window"]
    assert lemons.evaluate(truth).classes["grass"] < 70
    assert min(grown.evaluate(truth).classes[name] for name in ("grass", "window")) > 80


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
    new, loose = segrow.load(tmp_path / "new"), old.learn(more, method="mib", **settings)
    for image in (photo(64, 96), photo(201, 143), more[0].image):
        before, after, other = (mask(model, image) for model in (old, new, loose))
        assert ((after == before) | (after >= 15)).all()
        assert 0 < (after == before).mean() < 1
        assert not ((other == before) | (other >= 15)).all()


def test_strict_refuses_to_change_a_known_class(lemons):
    with pytest.raises(SegrowError, match="cannot improve grass"):
        lemons.learn(blocks(["wall", "grass"], named("grass")), method="graft-strict")


def test_dots_teach_a_class_as_masks_do(lemons):
    shown = ["wall", "grass", "window"]
    dotted, rng = [], np.random.default_rng(0)
    for sample in blocks(shown, named("window"), seed=1):
        mask = np.where(rng.random((160, 160)) < 0.002, sample.labels.mask_of(["window"]), 255)
        dotted.append(Sample.from_mask(sample.image, mask, ["background", "window"]))
    truth = blocks(shown, named("window"), seed=2)
    assert lemons.learn(dotted).evaluate(truth).classes["window"] > 80


@pytest.mark.parametrize(("count", "mirror", "views"), [(3, True, 6), (3, False, 3), (4, True, 4)])
def test_only_a_few_photos_are_also_seen_mirrored(lemons, count, mirror, views, monkeypatch):
    monkeypatch.setenv("SEGROW_CACHE_GB", "0")
    seen, compute = set(), FrozenBackbone._compute

    def noting(backbone, image, **options):
        seen.add(image.cpu().numpy().tobytes())
        return compute(backbone, image, **options)

    monkeypatch.setattr(FrozenBackbone, "_compute", noting)
    data = blocks(["wall", "window"], named("window"), seed=7, count=count)
    lemons.learn(data, graft={"mirror": mirror}, iterations=1, trial_share=0)
    assert len(seen) == views


def test_the_class_among_stored_background_adds_to_one_photo(monkeypatch):
    shown = ["wall", "grass", "window"]
    model = segrow.train(blocks(shown, named("grass")), network=TINY_DINO, **BRIEF)
    one, (unseen,) = (blocks(shown, named("window"), seed, count=1) for seed in (1, 2))

    def sureness():
        found = model.learn(one, graft={"optimism": 0}).predict(unseen.image)
        return found.probability("window")[unseen.labels.mask_of(["window"])].mean()

    with_found = sureness()
    monkeypatch.setattr(fit, "FOUND_WEIGHT", 0)
    assert with_found > sureness() + 0.01


def test_a_class_is_doubted_only_in_a_photo_with_no_sure_patch_of_it(lemons):
    model = lemons.learn(blocks(["wall", "grass", "window"], named("window"), seed=1))
    images = [blocks(["wall", kind], {}, seed=2)[0].image for kind in ("window", "grass")]
    doubted = [model.predict(image).probability("window") for image in images]
    model._state.segmenter.network.head.grafts.least_peaks.fill_(-1e3)
    plain = [model.predict(image).probability("window") for image in images]
    assert np.array_equal(doubted[0], plain[0])
    assert doubted[1].mean() < plain[1].mean() / 2


def test_a_photo_says_nothing_of_a_class_that_was_not_looked_for_in_it(lemons):
    shown = ["wall", "window", "orange"]
    data = [*blocks(shown, named("window"), seed=1), *blocks(shown, named("orange"), seed=3)]
    truth = blocks(shown, named("window", "orange"), seed=2)
    assert lemons.learn(data).evaluate(truth).new > 80


def test_a_step_adds_one_row_of_weights_however_many_came_before(lemons, tmp_path):
    model, sizes = lemons, []
    for number in range(4):
        data = blocks(["wall", "window"], {"window": f"window {number}"}, count=1)
        model = model.learn(data, iterations=2)
        model.save(tmp_path / str(number))
        sizes.append((tmp_path / str(number) / "weights.safetensors").stat().st_size)
    assert np.diff(sizes) == pytest.approx(4 * (256 + 64 + 32 * 64), rel=0.02)
    assert same_weights(model, segrow.load(tmp_path / "3"))


def test_grafts_and_trained_steps_follow_each_other_in_any_order(tmp_path):
    shown = ["wall", "grass", "lemon", "window"]
    model = segrow.train(blocks(shown, named("grass")), network=TINY_DINO, **BRIEF)
    steps = {"window": "graft", "lemon": "mib", "wall": "graft"}
    for number, (kind, method) in enumerate(steps.items()):
        data = blocks(shown, named(kind), seed=number)
        model.learn(data, method=method, out=tmp_path / kind, trial_share=0, **BRIEF)
        model = segrow.load(tmp_path / kind)
    scores = model.evaluate(blocks(shown, named(*shown), seed=5)).classes
    assert min(scores[name] for name in shown) > 40


def test_graft_composes_with_no_other_method(lemons):
    with pytest.raises(SegrowError, match="no method composes"):
        lemons.learn(blocks(["wall", "window"], named("window")), method="graft+mib")


def test_a_learner_refits_from_held_features_to_what_learn_gives(lemons, tmp_path, monkeypatch):
    monkeypatch.setenv("SEGROW_CACHE_GB", "0")
    monkeypatch.setenv("SEGROW_CACHE", str(tmp_path))
    shown = ["wall", "grass", "window"]
    right, wrong = (blocks(shown, {kind: "window"}, 1, 5) for kind in ("window", "grass"))
    expected, learner = lemons.learn(right[:4]), segrow.Learner(lemons)
    for sample in wrong:
        learner.add(sample)
    monkeypatch.setattr(FrozenBackbone, "_compute", lambda *_, **__: pytest.fail("not held"))
    assert not same_weights(learner.fit(), expected)
    for sample in right:
        learner.add(sample)
    learner.remove(right[4])
    assert len(learner) == 4
    assert same_weights(learner.fit(), expected)
    assert learner.fit(review=True).review == expected.review


def test_a_background_by_another_name_is_refused(lemons):
    labels = dict.fromkeys(["wall", "grass", "lemon"], "rest") | named("window")
    data = blocks(list(labels), labels)
    with pytest.raises(SegrowError, match=r"background, grass, lemon.*--map rest=background"):
        lemons.learn(data)
    assert lemons.learn(data, map={"rest": "background"}, iterations=1).classes[-1] == "window"
    assert "rest" in lemons.learn(data, classes="rest,window", iterations=1).classes


@pytest.mark.parametrize("classes", [1, 3])
def test_the_solver_reaches_the_minimum_that_autograd_finds(classes):
    torch.manual_seed(classes)
    count, pixels, width, penalty = 60, 3, 4, 0.01
    shares = torch.rand(count, pixels, CELLS**2).softmax(dim=2)
    detail = torch.cat([shares, torch.randn(count, pixels, 2)], dim=2)
    whole, trunk, gates = torch.randn(count, 7), torch.randn(count, width), torch.rand(count, 3, 2)
    start, rows = torch.randn(classes, count, pixels), torch.randint(classes + 1, (count, pixels))
    examples = Examples(None, whole, trunk, detail, gates, start, None, rows, torch.ones(count))
    weights = torch.rand(count, pixels) / count
    solver = Solver(examples)
    wanted = weights * examples.labelled_as(range(1, classes + 1))
    solver.solve([Term(examples, weights, wanted)], penalty, 200)

    # The penalty is on weights for a detail that is centred, and has embeddings of length 1.
    embeddings = detail[..., CELLS**2 :] - detail[..., CELLS**2 :].mean(dim=(0, 1))
    embeddings /= embeddings.square().sum(dim=2).mean().sqrt()
    centred = torch.cat([shares - 1 / CELLS**2, embeddings], dim=2)
    fine = (centred[..., None] * trunk[:, None, None]).flatten(2)
    inputs = torch.cat([whole[:, None].expand(-1, pixels, -1), fine, gates], dim=2)
    values = torch.zeros(classes, inputs.shape[2], requires_grad=True)
    optimiser = torch.optim.LBFGS([values], max_iter=500, line_search_fn="strong_wolfe")

    def margins():
        return start + torch.einsum("gd,npd->gnp", values, inputs)

    def loss():
        logits = torch.cat([torch.zeros(1, count, pixels), margins()]).transpose(0, 1)
        errors = torch.nn.functional.cross_entropy(logits, rows, reduction="none")
        total = (weights * errors).sum() + penalty / 2 * values.square().sum()
        optimiser.zero_grad()
        total.backward()
        return total

    optimiser.step(loss)
    assert (margins() - start).abs().max() > 1
    assert torch.allclose(solver.margins(examples), margins(), atol=0.02)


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
