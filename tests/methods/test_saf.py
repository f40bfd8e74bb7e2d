"""SAF's equations on arrays small enough to work by hand."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import as_text, drawn, outputs, photo, pixel_batch, scenes

from segrow.data.sample import IGNORE
from segrow.methods.base import Step
from segrow.methods.image_memory import shares
from segrow.methods.objectives import cross_entropy
from segrow.methods.pseudo import pseudo_labelled
from segrow.methods.saf.foreground_replay import Saf, SafSettings, centroid, cut_out, mix
from segrow.methods.saf.scenery import find_scenery
from segrow.methods.stored_image import StoredImage


def step_of(samples, classes, number=1):
    student = SimpleNamespace(classes=tuple(classes), has_background=False)
    return Step(number, tuple(classes), samples, student, None, seed=0)


def stored(*rows, at=None):
    cutout = StoredImage.pack(cut_out(drawn(*rows, shade=100), ["b"]))
    cutout.centroid = at
    return cutout


def teacher_with(ranking):
    """At each pixel it prefers the classes in the order of that pixel's string."""

    def segment(image, among):
        letters = ["." if name == "background" else name for name in among]
        return np.array([[letters.index(min(letters, key=cell.index)) for cell in ranking]])

    return SimpleNamespace(classes=("r", "s"), segment=segment)


@pytest.mark.parametrize(
    ("sizes", "budget", "expected"),
    [
        ([200, 100, 100], 128, [64, 32, 32]),
        ([201, 42, 42, 41, 41], 128, [70, 15, 15, 14, 14]),
        ([3000, 10], 128, [127, 1]),
        ([5, 5, 5], 2, [1, 1, 0]),
    ],
)
def test_eq_1_shares_the_memory_by_step_size(sizes, budget, expected):
    assert shares(sizes, budget) == expected


def test_eq_1_rebalances_as_steps_arrive():
    saf = Saf(SafSettings(samples=6, foreground="b,c"))
    first = [drawn("b."), drawn("..")] * 8
    saf.end_step(step_of(first, ["b"]), first)
    assert [as_text(image.unpack().labels) for image in saf.stored] == [["b"]] * 6

    later, second = Saf(SafSettings(foreground="c")), [drawn(".c")] * 8
    later.load_memory(saf.memory())
    later.end_step(step_of(second, ["c"], 2), second)
    assert [image.labelled for image in later.stored] == [("b",)] * 4 + [("c",)] * 2


def test_eq_2_fills_only_unlabelled_pixels():
    teacher = teacher_with(["rs.", "rs.", "sr.", ".rs", "rs."])
    (sample,) = pseudo_labelled([drawn("n...#")], teacher)
    assert as_text(sample.labels) == ["nrs.#"]


def test_eq_2_never_contradicts_the_labels_of_a_known_class():
    (sample,) = pseudo_labelled([drawn("r..")], teacher_with(["sr.", "rs.", "r.s"]))
    assert as_text(sample.labels) == ["rs."]


def test_eq_3_and_4_keep_the_foreground_alone():
    cutout = cut_out(drawn("rb.", "#bc", shade=1), ["b"])
    assert as_text(cutout.labels) == ["#b#", "#b#"]
    assert cutout.image[..., 0].tolist() == [[0, 2, 0], [0, 5, 0]]


def test_eq_3_stores_no_pseudo_labelled_foreground():
    saf = Saf(SafSettings(foreground="b,c", anchor="r"))
    saf.end_step(step_of([drawn("c..", "...", "...")], ["c"]), [drawn("cbb", "rrr", "rrr")])
    (cutout,) = saf.stored
    assert as_text(cutout.unpack().labels) == ["c"]
    assert cutout.centroid == (1, 1.5)


def test_eq_7_and_8_take_the_centroid_of_the_convex_hull():
    # The hull is the triangle (0, 0), (0, 3), (6, 3), though its pixels lie in three pieces.
    sample = drawn("r......", ".......", ".......", "rrr...r")
    assert centroid(sample.labels, "r") == pytest.approx((2, 2))
    assert centroid(sample.labels, "x") is None
    assert centroid(drawn("rrr").labels, "r") is None


def test_eq_9_to_12_paste_at_the_offset_between_centroids():
    sample = drawn("ssss", "rrrr", "rrrr")
    mixed = mix(sample, stored("bb..", ".b..", "....", at=(1, 1)), target=(3, 2))
    assert as_text(mixed.labels) == ["ssss", "rrbb", "rrrb"]
    assert mixed.image[..., 0].tolist() == [[0, 1, 2, 3], [4, 5, 100, 101], [8, 9, 10, 105]]
    assert as_text(sample.labels) == ["ssss", "rrrr", "rrrr"]


@pytest.mark.parametrize(
    ("at", "target", "expected"),
    [
        ((1, 0), (0, 0), "brrr"),
        ((0, 0), (3, 0), "rrrb"),
        ((9, 0), (0, 0), "rrrr"),
        ((0, 0), (9, 9), "rrrr"),
        (None, (3, 0), "bbrr"),
        ((3, 0), None, "bbrr"),
    ],
)
def test_pasting_cuts_at_the_frame_and_needs_no_road(at, target, expected):
    assert as_text(mix(drawn("rrrr"), stored("bb..", at=at), target).labels) == [expected]


def test_a_cutout_is_scaled_to_a_frame_of_another_size():
    mixed = mix(drawn(*["rrrr"] * 4), stored(".b", "..", at=(1, 1)), target=(2, 3))
    assert as_text(mixed.labels) == ["rrrr", "rrbb", "rrbb", "rrrr"]


@pytest.mark.parametrize(("align", "expected"), [(True, "..b.."), (False, "b....")])
def test_eq_5_mixes_with_a_stored_sample(align, expected):
    saf = Saf(SafSettings(foreground="b", anchor="r", align=align))
    old = [drawn("b....", "rrr..", "rrr..")]
    saf.end_step(step_of(old, ["b", "r"]), old)
    saf.begin_step(step_of([], ["r"], 2))
    mixed = saf.companion(drawn(".....", "..rrr", "..rrr"), np.random.default_rng(0))
    assert as_text(mixed.labels)[0] == expected


def test_eq_6_13_and_14_add_the_two_cross_entropies():
    probabilities = torch.tensor([[[0.5, 0.75], [0.5, 0.25]], [[0.9, 0.2], [0.1, 0.8]]])
    forward = outputs(probabilities.log()[:, :, None])
    loss = cross_entropy(None, pixel_batch([[[0, 1]], [[1, -1]]], (1, 0.3)), forward)
    assert loss.item() == pytest.approx((math.log(2) + math.log(4)) / 2 + 0.3 * math.log(10))
    assert cross_entropy(None, pixel_batch([[[-1, -1]]] * 2, (1, 1)), forward) == 0


def test_balance_weights_a_class_by_its_share():
    forward = outputs(torch.tensor([[0.5] * 4 + [0.9], [0.5] * 4 + [0.1]]).log()[None, :, None])
    loss = cross_entropy(None, pixel_batch([[[0, 0, 0, 0, 1]]], balance=0.5), forward)
    # The lone pixel is four times as rare, so it weighs twice as much as each other one.
    assert loss.item() == pytest.approx((4 * math.log(2) + 2 * math.log(10)) / 6)


@pytest.mark.parametrize("quality", [None, 80])
def test_the_memory_depends_on_no_background_pixel(quality):
    def memory_of(samples):
        saf = Saf(SafSettings(foreground="car,cyclist", anchor="road", quality=quality))
        saf.end_step(step_of(samples, ["road", "car", "cyclist"]), samples)
        return saf.memory()

    def repainted(sample):
        foreground = sample.labels.mask_of(["car", "cyclist"])[..., None]
        return replace(sample, image=np.where(foreground, sample.image, photo(64, 96)))

    samples = scenes(4, ["car", "cyclist", "cone"])
    first, second = memory_of(samples), memory_of([repainted(sample) for sample in samples])
    assert len(first["lengths"]) == 4
    assert all(torch.equal(first[key], second[key]) for key in first)


def test_storage_is_lossless_for_every_kind_of_pixel():
    sample = replace(drawn("ab.#", "#.ba"), image=photo(2, 4))
    back = StoredImage.pack(sample).unpack()
    kept = sample.labels.ids != IGNORE
    assert as_text(back.labels) == ["ab.#", "#.ba"]
    assert np.array_equal(back.image[kept], sample.image[kept])


def test_scenery_and_ground_are_found_without_names():
    found = find_scenery(scenes(20, ["car", "cyclist", "cone"]))
    assert found.classes >= {"road", "building", "pavement"}
    assert found.classes.isdisjoint({"car", "cyclist", "cone"})
    assert found.ground == "road"


def test_an_added_class_is_foreground_however_large_and_keeps_the_first_steps_anchor():
    first, later = Saf(SafSettings()), Saf(SafSettings())
    roads, grass = [drawn("...", "rrr", "rrr")], [drawn("ggg", "...", "...")]
    first.end_step(step_of(roads, ["r"]), roads)
    assert not first.stored
    later.load_memory(first.memory())
    step = replace(step_of(grass, ["g"], 2), teacher=SimpleNamespace(classes=("r",)))
    later.end_step(step, [drawn("ggg", "rrr", "rrr")])
    assert [(cutout.labelled, cutout.centroid) for cutout in later.stored] == [(("g",), (1, 1.5))]
