import math
from types import SimpleNamespace

import pytest
import torch
from helpers import outputs, pixel_batch

from segrow.methods import find_method
from segrow.methods.baselines.mib import unbiased_distillation
from segrow.methods.objectives import cross_entropy, unbiased_cross_entropy
from segrow.models.pixel_head import GrowingClassifier


def logits(*probabilities):
    return torch.tensor(probabilities).log().view(1, -1, 1, 1)


@pytest.mark.parametrize(("row", "probability"), [(0, 0.1 + 0.6), (2, 0.3)])
def test_an_unlabelled_pixel_may_be_any_old_class(row, probability):
    step = SimpleNamespace(old_rows=[1])
    batch = pixel_batch([[[row]]])
    loss = unbiased_cross_entropy(step, batch, outputs(logits(0.1, 0.6, 0.3)))
    assert loss.item() == pytest.approx(-math.log(probability))


def test_distillation_adds_new_classes_to_unlabelled():
    loss = unbiased_distillation(logits(0.1, 0.6, 0.3), logits(0.25, 0.75), [1])
    assert loss.item() == pytest.approx(-(0.25 * math.log(0.4) + 0.75 * math.log(0.6)) / 2)


def test_growing_splits_unlabelled_and_keeps_old_probabilities():
    classifier, features = GrowingClassifier(4, 2), torch.randn(2, 4, 3, 3)
    before = classifier(features).softmax(dim=1)
    classifier.grow(3)
    after = classifier(features).softmax(dim=1)
    torch.testing.assert_close(after[:, 1:3], before[:, 1:3])
    torch.testing.assert_close(after[:, [0, 3, 4, 5]], before[:, [0, 0, 0, 0]] / 4)


@pytest.mark.parametrize("name", ["saf+mib", "mib+saf"])
def test_saf_takes_only_the_distillation_from_mib(name):
    method = find_method(name, "per-pixel")
    assert method.objective is cross_entropy
    assert {kind.name for kind in method.components} == {"pseudo", "saf", "mib"}
