"""The parts of saf-plus, on arrays small enough to work by hand."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import as_text, drawn, outputs, pixel_batch
from methods.test_saf import step_of

from segrow.methods.saf.collage import Collage, CollageSettings, new_or_not
from segrow.methods.saf.foreground_replay import Saf, SafSettings, cut_out, paste


def collages(samples, old=(), **settings):
    saf, collage = Saf(SafSettings(foreground="b")), Collage(CollageSettings(zoom=1, **settings))
    if old:
        saf.end_step(step_of(old, ["b"]), old)
    collage.begin_step(replace(step_of(samples, ["n"], 2), components=[saf]))
    made = (collage.companion(samples[0], np.random.default_rng(seed)) for seed in range(40))
    return {as_text(sample.labels)[0] for sample in made}


def test_a_collage_takes_new_objects_from_other_images_and_needs_no_memory():
    found = collages([drawn("n...."), drawn("..n..")])
    assert found == {"n....", "n...n", "n.n..", "..n..", "..n.n"}


def test_stored_objects_go_on_top():
    assert collages([drawn("nn.")], [drawn("b..")], new=0, stored=1) == {"bn.", "nnb"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mirrored": True}, ["......", "..cb..", "......"]),
        ({"zoom": 3}, ["bbbccc"] * 3),
        ({"zoom": 3, "mirrored": True}, ["cccbbb"] * 3),
    ],
)
def test_zoom_and_mirror_are_about_the_frames_centre(options, expected):
    cutout = cut_out(drawn("......", "..bc..", "......"), ["b", "c"])
    pasted = paste(drawn(*["......"] * 3), cutout, (3, 6), (0, 0), **options)
    assert as_text(pasted.labels) == expected


def test_a_stored_object_only_counts_against_new_classes_but_weighs_as_its_own():
    logits = torch.tensor([[0.1, 0.6, 0.3]] * 3 + [[0.1, 0.1, 0.8]] * 2).T.log()[None, :, None]
    batch = pixel_batch([[[0, 0, 0, 1, 2]]], balance=1)
    loss = new_or_not(SimpleNamespace(old_rows=[1]), batch, outputs(logits))
    assert loss.item() == pytest.approx(-(math.log(0.7) + math.log(0.2) + math.log(0.8)) / 3)
