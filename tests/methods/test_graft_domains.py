"""The default method in a new domain, where it trains the whole head."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import BRIEF, TINY_DINO, blocks, named, same_weights

import segrow
from segrow import SegrowError
from segrow.methods.graft import retraining
from segrow.methods.graft.memory import FeatureMemory
from segrow.models.dino.head import PatchHead

SHOWN = ["wall", "grass", "lemon", "window"]
NIGHT = BRIEF | {"domain": "night", "trial_share": 0}


def by_day(*labelled, seed=0, shown=SHOWN):
    return blocks(shown, named(*labelled), seed)


def at_night(*labelled, seed=1, shown=SHOWN):
    """Every other row of pixels is a negative."""
    flips = np.uint8([0, 255] * 80)[:, None, None]
    return [replace(o, image=o.image ^ flips) for o in by_day(*labelled, seed=seed, shown=shown)]


@pytest.fixture(scope="module")
def day():
    """It has a graft too, which must outlive the changes beneath it."""
    first = segrow.train(by_day("grass", "lemon"), network=TINY_DINO | {"smoothing": 0}, **BRIEF)
    return first.learn(by_day("window", seed=3), trial_share=0)


def worst(model, samples):
    return min(model.evaluate(samples).classes.values())


def test_a_new_domain_is_learned_and_the_memory_keeps_the_old_one(day, tmp_path, monkeypatch):
    days, nights = by_day(*SHOWN[1:], seed=2), at_night(*SHOWN[1:], seed=2)
    day.learn(at_night(*SHOWN[1:]), out=tmp_path / "both", **NIGHT)
    both = segrow.load(tmp_path / "both")
    assert worst(day, nights) < 30
    assert min(worst(both, nights), worst(both, days)) > 80
    monkeypatch.setattr(retraining, "WEIGHTS", (0, 0))
    assert worst(day.learn(at_night(*SHOWN[1:]), **NIGHT), days) < 50


def test_a_new_domain_may_bring_a_new_class(day):
    labelled = ["grass", "lemon", "window", "orange"]
    shown = ["wall", *labelled]
    grown = day.learn(at_night(*labelled, shown=shown), **NIGHT)
    assert worst(grown, at_night(*labelled, seed=2, shown=shown)) > 75
    assert grown.evaluate(by_day(*SHOWN[1:], seed=2)).base > 80


def test_a_class_that_the_domain_leaves_unlabelled_is_not_learned_or_stored_as_background(day):
    grown = day.learn(by_day("lemon", seed=1, shown=["grass", "lemon"]), **NIGHT)
    assert grown.evaluate(by_day(*SHOWN[1:], seed=2)).classes["grass"] > 85
    memory = FeatureMemory.load(grown._state.memory["graft"])
    stored = memory.rows[memory.domains == 1].bincount()
    assert stored[0] < stored[grown.classes.index("grass")] / 10


def test_only_the_first_step_of_a_domain_that_labels_known_classes_moves_the_trunk(day):
    def moves(model, samples, **settings):
        grown = model.learn(samples, iterations=2, **settings)
        old, new = (one._state.segmenter.part(PatchHead) for one in (model, grown))
        assert torch.equal(old.trunk[0].weight, new.trunk[0].weight) == torch.equal(
            old.norm.running_mean, new.norm.running_mean
        )
        return grown, not torch.equal(old.trunk[0].weight, new.trunk[0].weight)

    night, has_moved = moves(day, at_night("grass"), domain="night")
    assert has_moved
    assert night.review.source == "trial"
    assert same_weights(night, moves(day, at_night("grass"), domain="night")[0])
    assert not moves(night, at_night("grass"), domain="night")[1]
    assert not moves(day, at_night("grass"))[1]
    assert not moves(day, at_night("orange", shown=["wall", "orange"]), domain="night")[1]
    with pytest.raises(SegrowError, match="cannot improve"):
        moves(day, at_night("grass"), domain="night", method="graft-strict")


def test_renormalising_pools_the_statistics_and_keeps_the_trained_rows():
    torch.manual_seed(0)
    head, old, new = PatchHead(8, 6, 2, 3).eval(), torch.randn(300, 8), 3 * torch.randn(100, 8) + 2
    head.grow(1)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    head.renormalise(old, 1)
    before = copy.deepcopy(head)
    head.renormalise(new, 0.25)
    variance, mean = torch.var_mean(torch.cat([old, new]), dim=0, correction=0)
    torch.testing.assert_close((head.norm.running_mean, head.norm.running_var), (mean, variance))
    torch.testing.assert_close(head(new)[0], before(new)[0], rtol=1e-3, atol=1e-3)
