import numpy as np
import pytest
from helpers import real_data

from segrow.benchmarking.recipes import find_recipe
from segrow.benchmarking.scenario import group_classes, limit_shots, plan_steps
from segrow.data.readers import open_split

GROUPS = [("a", "b"), ("c",), ("d",)]
SHOWN = [set(classes) for classes in ("a", "ac", "bcd", "c", "d", "", "ad", "x")]


def images(protocol, shown=SHOWN, **options):
    return [step.images for step in plan_steps(shown, GROUPS, protocol, **options)]


def random_images(seed):
    rng = np.random.default_rng(seed)
    return [{name for name in "abcd" if rng.random() < 0.5} for _ in range(200)]


@pytest.mark.parametrize("shots", [1, 3, 10])
def test_shots_limit_each_later_class_and_follow_the_seed(shots):
    shown = random_images(0)
    plan = plan_steps(shown, [("a",), ("b", "c"), ("d",)], "overlapped")
    first, again, other = (limit_shots(plan, shown, shots, seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first[0] == plan[0]
    for step, whole in zip(first[1:], plan[1:], strict=True):
        assert set(step.images) <= set(whole.images)
        assert {sum(name in shown[i] for i in step.images) for name in step.classes} == {shots}


def test_overlapped_takes_every_image_with_a_new_class():
    assert images("overlapped") == [(0, 1, 2, 6), (1, 2, 3), (2, 4, 6)]


def test_disjoint_leaves_out_images_with_a_future_class():
    assert images("disjoint") == [(0,), (1, 3), (2, 4, 6)]


def test_saf_keeps_exclusive_classes_in_step_1():
    assert images("saf", exclusive=["b"]) == [(2,), (1, 3), (4, 6)]


@pytest.mark.parametrize("protocol", ["partitioned", "saf"])
@pytest.mark.parametrize("seed", range(3))
def test_each_image_goes_to_one_step_whose_class_it_shows(protocol, seed):
    shown = random_images(seed)
    dealt = images(protocol, shown, seed=seed, exclusive=["b"])
    usable = [i for i, s in enumerate(shown) if s - ({"a"} if protocol == "saf" else set())]
    assert sorted(i for step in dealt for i in step) == usable
    assert all(
        shown[i] & set(group) for group, step in zip(GROUPS, dealt, strict=True) for i in step
    )
    assert dealt == images(protocol, shown, seed=seed, exclusive=["b"])
    assert dealt != images(protocol, shown, seed=seed + 1, exclusive=["b"])


def test_partitioned_draws_a_class_not_a_step():
    first, second, _ = images("partitioned", [{"a", "b", "c"}] * 3000)
    assert len(first) / len(second) == pytest.approx(2, rel=0.1)


def test_the_seed_shuffles_only_the_tail_of_the_order():
    orders = {tuple(group_classes("abcdef", [3, 3], 2, seed)) for seed in range(10)}
    assert len(orders) > 5
    assert all(base[:2] == ("a", "b") and sorted(base + new) == [*"abcdef"] for base, new in orders)
    assert group_classes("abc", [2, 1]) == [("a", "b"), ("c",)]


def test_camvid_is_dealt_as_documented():
    data, scenario = (
        open_split(real_data("camvid"), "train", ()),
        find_recipe("camvid-7-1").scenario,
    )
    shown = [set(data.labels(index).areas()) for index in range(len(data))]
    groups = group_classes(scenario["classes"], scenario["steps"])
    first, *later = plan_steps(shown, groups, scenario["protocol"], 0, scenario["exclusive"])
    assert len(first.images) == 201
    assert sorted(len(step.images) for step in later) == [
        41,
        41,
        41,
        42,
    ]  # One frame shows none of the four.
    assert not any("bicyclist" in shown[i] for step in later for i in step.images)
