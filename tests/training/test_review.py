"""What `learn` says about a step."""

from collections import Counter

import numpy as np
import pytest
from helpers import BRIEF, blocks, named, same_weights, scenes

import segrow
from segrow.data.streets import OBJECTS
from segrow.metrics.ranges import held_out_range, trial_range
from segrow.report.review import advice, headline, review_text
from segrow.training.trials import left_out

SHOWN = ["wall", "grass", "window"]


@pytest.mark.parametrize("seed", range(20))
def test_trials_leave_each_photo_out_once_at_most_and_no_class_empty(seed):
    rng = np.random.default_rng(seed)
    shown = [{c for c in "abc" if rng.random() < 0.4} | {"d"} for _ in range(rng.integers(1, 99))]
    folds, totals = left_out(shown, 0.2, once=False), Counter(c for one in shown for c in one)
    photos = [photo for fold in folds for photo in fold]
    assert len(photos) == len(set(photos))
    for fold in folds:
        assert (totals - Counter(c for photo in fold for c in shown[photo])).keys() == totals.keys()


def test_few_photos_are_all_left_out_in_turn_and_with_their_neighbours():
    assert left_out([{"a"}] * 3, 0.2, once=False) == [[0], [1], [2]]
    assert left_out([{"a"}] * 10, 0.2, once=False) == [[k, k + 1] for k in range(0, 10, 2)]
    assert left_out([{"a"}] * 5 + [{"b"}] * 5, 0.2, once=True) == [[2, 7]]
    assert left_out([{"a"}], 0.2, once=False) == []


@pytest.mark.parametrize("likely_range", [held_out_range, trial_range])
def test_the_range_widens_when_photos_differ(likely_range):
    hits = np.full(10, 50.0), np.tile([10.0, 90], 5)
    alike, mixed = (likely_range(own, np.zeros(10), 100 - own) for own in hits)
    assert mixed[0] < alike[0] < 50 < alike[1] < mixed[1]


def test_a_trials_range_holds_its_score_and_gives_no_credit_for_finding_next_to_nothing():
    rng = np.random.default_rng(0)
    for hits, missed, false in rng.exponential(size=(200, 3, 10)) * 10 ** rng.random((200, 3, 1)):
        low, high = trial_range(hits, missed, false)
        assert 0 <= low <= 100 * hits.sum() / (hits + missed + false).sum() + 1e-9
        assert 100 * hits.sum() / (hits + missed + false).sum() - 1e-9 <= high <= 100
    assert trial_range(np.full(10, 2.0), np.full(10, 98.0), np.zeros(10))[1] < 20


def test_a_class_that_cannot_be_learned_gets_no_credit_for_its_training_photos(lemons):
    """The squares' colours and their labels are drawn apart."""
    rng, data = np.random.default_rng(0), []
    for _ in range(4):
        image, mask = (
            rng.integers(top, size=(3, 3, *more), dtype=np.uint8).repeat(64, 0).repeat(64, 1)
            for top, more in [(256, [3]), (2, [])]
        )
        data.append(segrow.Sample.from_mask(image, mask, ["background", "thing"]))
    settings = {"graft": {"weight": 0, "background_weight": 0, "optimism": 0}}
    model, untried = (lemons.learn(data, trial_share=share, **settings) for share in (0.2, 0))
    assert same_weights(model, untried)
    assert (model.review.source, model.review.images) == ("trial", 4)
    assert untried.review.learned["thing"] > model.review.learned["thing"] + 20
    assert "too few photos to tell" in headline(untried.review.model_dump())


@pytest.mark.parametrize("count", [1, 3])
def test_too_few_photos_give_no_headline_score(lemons, count):
    review = lemons.learn(blocks(SHOWN, named("window"), count=count)).review.model_dump()
    assert headline(review).startswith(
        "There are too few photos to tell how well it learned window"
    )
    assert "too few to tell" in review_text(review)
    assert "label about ten photos" in next(advice(review))


def test_the_range_holds_the_score_on_other_photos(lemons):
    model = lemons.learn(blocks(SHOWN, named("window"), count=6))
    low, high = model.review.ranges["window"]
    assert low < model.evaluate(blocks(SHOWN, named("window"), seed=2)).classes["window"] <= high
    assert f"{low:.0f} to {high:.0f} for window" in headline(model.review.model_dump())
    assert next(advice(model.review.model_dump())) == "window: use it."


def test_a_trial_of_a_trained_method_does_not_see_its_photos(street_model, cones, monkeypatch):
    seen, run_step = [], segrow.training.trainer.run_step

    def watching(previous, data, *arguments, **options):
        seen.append({record.id for record in data.records})
        return run_step(previous, data, *arguments, **options)

    monkeypatch.setattr(segrow.training.trainer, "run_step", watching)
    review = street_model.learn(cones, method="mib", iterations=2).review
    assert seen[0] - seen[1] == {"002"}
    assert (review.source, review.images) == ("trial", 1)


def test_a_corrected_mistake_is_no_loss(lemons):
    """The old model takes oranges for lemons. The labels say that they are grass."""
    shown = ["wall", "grass", "lemon", "orange"]
    data = blocks(shown, {"orange": "grass"} | named("grass", "lemon"), count=5)
    assert lemons.evaluate(data).classes["lemon"] < 70
    # To a random backbone the two colours are nearly the same, so parting them takes large weights.
    review = lemons.learn(data, graft={"penalty": 2e-6}).review
    assert review.learned["lemon"] > review.was["lemon"] + 15
    assert review.moved["lemon"] < 10


def test_moves_are_the_share_of_a_class_that_changed(street_model):
    data = scenes(2, OBJECTS, seed=5)
    new = street_model.learn(data, classes="cone", method="finetune", **BRIEF | {"iterations": 5})
    free = np.stack([~sample.labels.mask_of(["cone"]) for sample in data])
    before, after = (np.stack([m.predict(s.image).mask for s in data]) for m in (street_model, new))
    road = new.classes.index("road")
    lost = (after != road)[free & (before == road)].mean()
    assert lost > 0
    assert new.review.moved["road"] == pytest.approx(100 * lost)


def test_the_report_marks_training_photos_and_no_others(lemons, tmp_path):
    data = blocks(SHOWN, named("window"), count=5)
    lemons.learn(data[:2], out=tmp_path / "model")
    segrow.write_report(tmp_path / "model", tmp_path / "report.html", data)
    page = (tmp_path / "report.html").read_text()
    views = [part.partition("</p>")[0] for part in page.split('<p class="view">')[1:]]
    assert len(views) == 5
    assert sorted(view[0] for view in views if "Training photo" in view) == ["0", "1"]
    assert "What next" in page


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
