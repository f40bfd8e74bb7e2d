import numpy as np
import pytest
from helpers import drawn
from sklearn.metrics import jaccard_score

from segrow.data.sample import Labels, by_position
from segrow.metrics.miou import ConfusionMatrix
from segrow.metrics.scores import Scores


def iou(truth, prediction, predicted, labelled, *, has_background=False):
    matrix = ConfusionMatrix(predicted, labelled, has_background=has_background)
    matrix.add(drawn(truth).labels, np.array([prediction]))
    return matrix.iou()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("first", ["background", "road"])
def test_iou_equals_scikit_learns(seed, first):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([3, 20, 200]))
    names = [first, *(f"class {index}" for index in range(1, count))]
    labelled = [name for name in names if name != "background"]
    matrix = ConfusionMatrix(names, labelled, has_background=first == "background")
    truths, predictions = [], []
    for _ in range(4):
        truth = rng.choice([*range(count), 255], rng.integers(40, 60, 2))
        prediction = np.where(
            rng.random(truth.shape) < 0.5, truth, rng.integers(0, count, truth.shape)
        )
        matrix.add(Labels.from_mask(truth, by_position(names), "test"), prediction)
        truths += truth[truth != 255].tolist()
        predictions += prediction[truth != 255].tolist()
    expected = 100 * jaccard_score(truths, predictions, labels=range(count), average=None)
    assert matrix.iou() == pytest.approx(dict(zip(names, expected, strict=True)))


def test_an_absent_class_is_left_out_but_a_true_zero_stays():
    classes = iou("aab#", [0, 0, 0, 2], "abc", "abc")
    assert classes == {"a": pytest.approx(200 / 3), "b": 0, "c": None}
    assert Scores("miou", classes).all == pytest.approx(100 / 3)


def test_pixels_of_a_class_not_learned_yet_are_ignored():
    assert iou("aff", [0, 0, 0], "a", "af") == {"a": 100}


def test_a_class_that_the_data_lacks_counts_as_its_background():
    assert iou("c...", [1, 0, 0, 1], "rc", "c", has_background=True) == {"c": 50}
    with_background = iou("c..", [2, 1, 0], ["background", "r", "c"], "c", has_background=True)
    assert with_background == {"background": 100, "c": 100}


def test_unassigned_pixels_are_misses():
    classes = iou("aa..", [1, 255, 0, 255], ["background", "a"], "a", has_background=True)
    assert classes == {"background": 50, "a": 50}


def test_groups_are_means_over_their_classes():
    scores = Scores("miou", {"a": 80, "b": 60, "c": None, "d": 10}, frozenset("abc"))
    assert (scores.base, scores.new, scores.all) == (70, 10, 50)
