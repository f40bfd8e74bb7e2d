"""SimCIS's components."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from models.test_mask2former import build, images, worked_output

from segrow.data.sample import IGNORE, UNLABELLED
from segrow.methods.base import Batch, Forward, Step
from segrow.methods.mask_pseudo import MaskPseudoLabels, MaskPseudoSettings
from segrow.methods.objectives import mask_classification
from segrow.methods.simcis.old_rows import OldRows, OldRowSettings
from segrow.methods.simcis.selection import ConsistentSelection, SelectionSettings, class_divergence
from segrow.methods.simcis.virtual_queries import (
    VirtualQueries,
    VirtualQuerySettings,
    sampling_weights,
)
from segrow.models.segmenter import Segmenter


@pytest.fixture
def step():
    teacher = Segmenter(build(), ("a", "b", "c"), True, "panoptic", precision="fp32")
    return Step(2, ("d",), [], teacher.grown(["d"]), teacher, seed=0)


def run(step):
    ids = torch.full((2, 64, 96), UNLABELLED)
    ids[:, 10:40, 20:50] = 0
    batch = Batch(images(), ids, torch.tensor([[4], [4]]), torch.zeros(2, 5, dtype=bool))
    return batch, Forward(step, batch.images, step.student.network)


def bank(step, queues, **settings):
    component = VirtualQueries(VirtualQuerySettings(**settings))
    component.queues = queues
    component.begin_step(step)
    return component


def test_selection_losses_are_zero_for_a_student_whose_head_has_only_grown(step):
    component = ConsistentSelection(SelectionSettings(decoder_weight=2))
    component.begin_step(step)
    losses = component.losses(*run(step))
    assert [loss.item() for loss in losses.values()] == pytest.approx([0, 0], abs=1e-5)
    weight = step.student.network.pixel_decoder.projections[0][0].weight
    weight.data += torch.randn_like(weight)
    losses = component.losses(*run(step))
    assert all(loss > 1e-3 for loss in losses.values())
    assert torch.autograd.grad(losses["selection"], weight)[0].any()


def test_eq_6_sums_over_cells_and_spans_the_teachers_classes():
    teacher = torch.tensor([7, 0.75, 0.25]).log().expand(2, 3, -1)
    student = torch.tensor([1, 0.1, 0.1, 9]).log().expand(2, 3, -1)
    each = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    assert class_divergence(student, teacher, 1).item() == pytest.approx(3 * each)


def test_virtual_queries_leave_the_real_ones_unchanged_and_skip_attention(step):
    network, (batch, forward) = step.student.network, run(step)
    mask_classification(step, batch, forward)
    alone = forward.student.logits.clone()
    loss = bank(step, {1: torch.randn(3, 64)}).losses(batch, forward)["virtual"]
    assert torch.equal(forward.student.logits, alone)
    assert torch.equal(network(batch.images).logits, alone)
    loss.backward()
    reached = {name for name, p in network.named_parameters() if p.grad is not None}
    assert reached == {
        name
        for name, _ in network.named_parameters()
        if name.startswith(("decoder.classifier", "decoder.norm"))
        or (name.startswith("decoder.layers") and "feed_forward" in name)
    }


def test_only_old_classes_with_a_queue_are_replayed(step):
    batch, forward = run(step)
    assert bank(step, {4: torch.randn(3, 64)}).losses(batch, forward) == {}
    bank(step, {2: torch.randn(3, 64), 4: torch.randn(3, 64)}).losses(batch, forward)[
        "virtual"
    ].backward()
    raised = step.student.network.decoder.classifier.bias.grad < 0
    assert raised.tolist() == [False, False, True, False, False]


def test_eq_8_queues_keep_the_newest_matched_inputs(step):
    component, old = VirtualQueries(VirtualQuerySettings(length=3)), torch.randn(2, 64)
    component.queues = {4: old}
    component.begin_step(step)
    batch, forward = run(step)
    mask_classification(step, batch, forward)
    component.after_update(batch, forward)
    matching = forward.matching(batch)
    matched = forward.student.queries[[0, 1], matching.query[matching.layer == 2]]
    assert torch.equal(component.queues[4], torch.cat([old[1:], matched]))


def test_eq_9_favours_classes_that_the_new_images_lack():
    weights = sampling_weights(np.array([0, 3, 10]), 0.5)
    assert weights == pytest.approx([4, 2, math.sqrt(16 / 11)])


def test_the_papers_bank_takes_under_3_mb_and_comes_back_closely():
    component, loaded = (VirtualQueries(VirtualQuerySettings()) for _ in range(2))
    torch.manual_seed(0)
    component.queues = {row: torch.randn(80, 256) for row in range(1, 151)}
    memory = component.memory()
    assert sum(tensor.nbytes for tensor in memory.values()) < 3_000_000
    loaded.load_memory(memory)
    torch.testing.assert_close(loaded.queues, component.queues, atol=0.025, rtol=0)


@pytest.mark.parametrize(
    ("task", "labelled", "expected"),
    [
        ("panoptic", [], [(0, 3), (1, 1), (2, 1), (3, 2)]),
        ("semantic", [], [(0, 3), (1, 1), (1, 1), (3, 2)]),
        ("panoptic", [1], [(0, 3), (UNLABELLED, 0), (UNLABELLED, 0), (3, 2)]),
    ],
)
def test_pseudo_segments_join_the_labels(step, task, labelled, expected):
    # The queries: two of class 1, one of class 2, one on the labelled pixel, and one unsure.
    masks = (18 * torch.eye(6)[[1, 2, 3, 0, 4]] - 9).tolist()
    logits = [[0, 5, -5], [0, 4, -5], [0, -5, 5], [0, 5, -5], [0, -1, -5]]
    teacher = worked_output(masks, logits, [[0.5] * 4] * 5)
    ids, looked_for = torch.tensor([[[0, -1, -1, -1, -1, IGNORE]]]), torch.zeros(1, 4, dtype=bool)
    looked_for[0, labelled] = True
    component = MaskPseudoLabels(MaskPseudoSettings())
    component.begin_step(replace(step, student=replace(step.student, task=task)))
    batch = component.label(Batch(None, ids, torch.tensor([[3]]), looked_for), teacher)
    found = zip(batch.ids.flatten().tolist(), batch.pixel_rows().flatten().tolist(), strict=True)
    assert list(found) == [*expected, (UNLABELLED, 0), (IGNORE, -1)]
    assert (batch.rows > 0).sum() == len({segment for segment, row in expected if row})


def test_old_rows_keep_only_their_share_of_each_update(step):
    component, classifier = (
        OldRows(OldRowSettings(rate=0.25)),
        step.student.network.decoder.classifier,
    )
    component.begin_step(step)
    before = classifier.weight.detach().clone()
    for _ in range(2):
        classifier.weight.data += 1
        component.after_update(None, None)
    moved = (classifier.weight - before).mean(dim=1)
    assert moved.tolist() == pytest.approx([0.5, 0.5, 0.5, 0.5, 2])
