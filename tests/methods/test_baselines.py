"""Each baseline's formulas, on worked values."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import QUICK, TINY, TINY_QUERY_NETWORK, outputs, pixel_batch, scenes
from models.test_mask2former import losses_of, worked_output

import segrow
from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.data.sample import IGNORE, UNLABELLED
from segrow.methods.base import Step
from segrow.methods.baselines import balconpas, cil, comformer, plop, pod, proportional_memory, ssul
from segrow.methods.baselines.ewf import WeightFusion
from segrow.methods.objectives import with_hidden_as_unlabelled
from segrow.methods.stored_image import StoredImage
from segrow.models.mask2former.class_losses import sigmoid_focal_loss
from segrow.models.mask2former.inference import mask_logits
from segrow.models.mask2former.prompted_decoder import manipulated
from segrow.models.network import PixelOutput
from segrow.models.segmenter import Segmenter

LN = math.log
OLD, NEW = scenes(3, ["car", "cyclist"]), scenes(3, ["car", "cone"], seed=1)
QUERIES = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK}


def maps(*pixels):
    """Logits (1, rows, 1, pixels) that have these probabilities."""
    return torch.tensor(pixels).T[None, :, None].log()


def step_of(teacher=None, student=None):
    old, new = Segmenter(teacher, ("a",), True), Segmenter(student, ("a", "b"), True)
    return Step(2, ("b",), [], new, old, seed=0)


def two_steps(method, **settings):
    first = segrow.train(OLD, classes="road,car,cyclist", method=method, **settings, **QUICK)
    second = first.learn(NEW, classes="cone", method=method, **QUICK)
    before, after = (model._state.segmenter.network.state_dict() for model in (first, second))
    return second, {name for name in before if not torch.equal(before[name], after[name])}


def test_plops_thresholds_are_medians_within_their_bins():
    counts = torch.zeros(4, plop.BINS)
    counts[0, 0], counts[1, :3], counts[2, 5] = 8, torch.tensor([2, 0, 8]), 1
    assert plop.medians(counts).tolist() == pytest.approx([0.005, 0.02375, 0.055, 0.001])


def test_plop_ignores_unsure_pixels_and_weighs_the_image_by_the_rest():
    component, batch = plop.SurePseudoLabels(None), pixel_batch([[[0, 0, 0, 2]]])
    teacher = PixelOutput(maps([0.01, 0.99], [0.4, 0.6], [0.99, 0.01], [0.01, 0.99]))
    entropy = -0.4 * LN(0.4) - 0.6 * LN(0.6)
    assert plop.guess(teacher, batch)[1][0, 0, 1] == pytest.approx(entropy / (2 * LN(2) * LN(4)))
    component.thresholds = torch.tensor([0.1, 0.1])
    edited = component.edit_batch(batch, SimpleNamespace(teacher=teacher))
    assert edited.pixel_rows().tolist() == [[[1, -1, 0, 2]]]
    assert edited.image_weights.item() == pytest.approx(2 / 3 * 3 / 4)


def test_local_pod_compares_the_means_of_every_cell():
    change = torch.zeros(1, 1, 4, 4)
    change[0, 0, 0, 0] = 4
    # Its row and its column have the means 1, 2 and 4 in the three grids.
    assert pod.distance(change, 0 * change).item() == pytest.approx(math.sqrt(2 * (1 + 4 + 16)))


def test_local_pod_sees_features_before_their_relu_and_weighs_as_plop():
    def network():
        relu = torch.nn.ReLU(inplace=True)
        relu.settings, relu.distilled_parts = SimpleNamespace(family="per-pixel"), lambda: [relu]
        return relu

    step, component = step_of(network(), network()), pod.LocalPod(pod.PodSettings())
    student, teacher = torch.tensor([1.0, 2, 1]).view(1, 3, 1, 1), torch.ones(1, 2, 1, 1)
    forward = SimpleNamespace(student=PixelOutput(student), teacher=PixelOutput(teacher))
    with component.training(step):
        step.student.network(torch.full((1, 1, 1, 1), -2.0))
        step.teacher.network(torch.full((1, 1, 1, 1), -1.0))
        loss = component.losses(None, forward)["pod"]
    expected = (0.01 * 3 * math.sqrt(6) + 0.0005 * 3 * math.sqrt(12)) / 2 * math.sqrt(3)
    assert loss.item() == pytest.approx(expected)
    assert not step.teacher.network._forward_pre_hooks


def test_ssuls_loss_and_pseudo_labels():
    logits = torch.tensor([[0.2, 0.7], [0.6, 0.5], [0.9, 0.8]]).T[None, :, None].logit()
    loss = ssul.binary_cross_entropy(None, pixel_batch([[[1, 0, -1]]]), outputs(logits))
    assert loss.item() == pytest.approx(-LN(0.8 * 0.7 * 0.6 * 0.5) / 2)
    component = ssul.Ssul(ssul.SsulSettings(threshold=0.65))
    forward = SimpleNamespace(teacher=PixelOutput(logits))
    for given, expected in [([0, 0, 0], [1, 0, 0]), ([2, -1, 2], [2, -1, 2])]:
        assert component.edit_batch(pixel_batch([[given]]), forward).pixel_rows().tolist() == [
            [expected]
        ]


def test_ssul_changes_only_unknown_among_its_old_weights():
    model, changed = two_steps("ssul", **TINY)
    assert changed
    assert all(name.startswith("classifier.0.") for name in changed)
    with pytest.raises(segrow.SegrowError, match="does not fit"):
        model.learn(NEW, classes="sky", method="mib")
    with pytest.raises(segrow.SegrowError, match="cannot improve car"):
        model.learn(NEW, classes="car")


@pytest.mark.parametrize("method", ["ssul", "ssul-m"])
def test_ssul_freezes_batch_norm_in_a_recipe_that_trains_it(method):
    configs = resolve_configs(find_recipe("cityscapes-13-1"), {}, method)
    assert [config.training.freeze_batch_norm for config in configs] == [False, True]


def test_ssul_ms_classes_take_turns():
    shown = [{"a"}] * 20 + [{"b"}] * 2 + [{"c"}]
    chosen = ssul.in_turns(shown, 7, np.random.default_rng(0))
    assert sorted(min(shown[index]) for index in set(chosen)) == list("aaaabbc")


def test_ewf_blends_all_but_the_new_rows():
    before, after = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(3)
    with WeightFusion(None).training(step_of(before, after)):
        after.running_mean += 1
        after.num_batches_tracked += 5
    assert after.running_mean.tolist() == pytest.approx([math.sqrt(1 / 3)] * 2 + [1])
    assert after.num_batches_tracked == 5


def test_cil_weighs_the_teacher_by_its_bits_and_does_not_renormalise():
    forward = outputs(maps([0.2, 0.3, 0.5], [0.1, 0.4, 0.5], [0.3, 0.3, 0.4]))
    forward.teacher = PixelOutput(maps([0.9, 0.1], [0.5, 0.5], [1.0, 0.0]))
    loss = cil.labels_or_teacher(step_of(), pixel_batch([[[2, 0, 0]]]), forward)
    assert loss.item() == pytest.approx(-LN(0.5) - (2 * LN(0.1 * 0.4) / 2 + LN(0.3)) / 2)


def test_comformers_masks_share_each_pixel_and_its_losses():
    masks = [[LN(3), LN(3), LN(3), 9], [0, 0, 0, 0]]
    output = worked_output(masks, [[0, LN(3)], [0, 0]], form="exclusive")
    assert mask_logits(output, 0)[:, 0, 0].sigmoid().tolist() == pytest.approx([0.75, 0.25])
    matching, losses = losses_of(output, [0, 0, IGNORE, IGNORE], [1])
    assert matching.query.tolist() == [0]
    assert losses["mask"] == pytest.approx(-5 * LN(0.75))
    assert losses["dice"] == pytest.approx(5 * (1 - 1.5 / 1.75), abs=0.01)
    assert losses["class"] == pytest.approx(2 * 5 * -(0.25 * LN(0.75) + 0.5 * LN(0.5)) / 2)


@pytest.mark.parametrize(("adaptive", "share"), [(True, 0.25 / (0.25 + 0.01)), (False, 0.5)])
def test_query_distillation_counts_new_classes_as_no_object(adaptive, share):
    teacher = torch.tensor([[[0.5, 0.5], [0.9, 0.1]]]).log()
    student = torch.tensor([[[0.1, 0.2, 0.7], [0.5, 0.1, 0.4]]]).log()
    first = 0.5 * LN(0.5 / 0.8) + 0.5 * LN(0.5 / 0.2)
    assert comformer.query_divergence(student, teacher, adaptive).item() == pytest.approx(
        share * first, abs=1e-6
    )


def test_for_mib_an_unmatched_query_may_be_an_old_class():
    log_p = torch.tensor([[0.1, 0.2, 0.7]]).log()
    assert with_hidden_as_unlabelled(log_p, step_of(), -1).exp()[0].tolist() == pytest.approx(
        [0.3, 0.2, 0.7]
    )


def test_eclipses_class_loss():
    loss = sigmoid_focal_loss(torch.tensor([[[[0.2, 0.6]]]]).logit(), torch.tensor([[[1]]]))
    assert loss.item() == pytest.approx(250 * -(0.2 * LN(0.8) + 0.4 * LN(0.6)) / 2)


@pytest.mark.parametrize(
    ("scale", "survives"), [(0.4, True), (0.6, False), (-0.5, True), (-0.6, False)]
)
def test_eclipses_no_object_is_what_other_steps_claim(scale, survives):
    p = manipulated(torch.tensor([0.9, 0.5, 0.8, 0.7]).logit(), slice(1, 2), scale).sigmoid()
    assert p.tolist() == pytest.approx([1 - survives, 0.5 * survives, 0, 0], abs=1e-3)


def test_eclipse_changes_only_no_object_among_its_old_weights(tmp_path):
    model, changed = two_steps("eclipse", **QUERIES)
    assert changed
    assert all(name.startswith("decoder.no_object.") for name in changed)
    model.save(tmp_path / "model")
    output = segrow.load(tmp_path / "model")._state.segmenter.run(torch.zeros(1, 3, 64, 64))
    assert output.logits.shape == (1, 1, 8 + 10, 5)


def test_balconpas_moves_the_weight_of_no_object_off_stored_images():
    logits, rows = (
        torch.tensor([0.25, 0.75]).log().expand(1, 2, 2, 2),
        torch.tensor([[[1, 0], [0, 0]]]),
    )
    loss = balconpas.balanced_class_loss(torch.tensor([True, False]), logits, rows)
    assert loss.item() == pytest.approx(-(LN(0.75) + 0.3 * LN(0.25)) / (0.1 * 4 + 0.9))


def test_balconpas_distils_the_queries_on_pseudo_labels_in_every_layer():
    component, states = balconpas.Backtrace(balconpas.BacktraceSettings()), torch.arange(4.0)
    component.begin_step(step_of())
    student = SimpleNamespace(states=[k * states.view(1, 4, 1).expand(2, 4, 3) for k in (1, 2)])
    teacher = SimpleNamespace(states=[torch.zeros(2, 4, 3)] * 2)
    # Image, layer, query, segment, row. Only the first is old, last, and not from the memory.
    pairs = np.array([[0, 1, 1, 0, 1], [0, 1, 2, 1, 2], [0, 0, 3, 0, 1], [1, 1, 3, 0, 1]])
    batch = replace(
        pixel_batch([[[0]], [[0]]]), labelled=torch.tensor([[0, 0, 1], [0, 1, 0]]).bool()
    )
    forward = SimpleNamespace(
        student=student, teacher=teacher, matching=lambda _: SimpleNamespace(on_host=pairs)
    )
    assert component.losses(batch, forward)["backtrace"].item() == pytest.approx(5 * (1 + 4))


def test_balconpas_chooses_images_in_the_datas_proportions():
    counts = np.array([[1, 0], [1, 0], [0, 5], [1, 1], [0, 1]])
    assert proportional_memory.closest(counts, np.array([30, 10]), np.zeros(2), 3) == [0, 3, 1]


def test_balconpas_holds_an_image_once_with_the_labels_of_both_steps():
    first = segrow.train(OLD[:1], classes="road,car", method="balconpas", **QUERIES, **QUICK)
    second = first.learn(OLD[:1], classes="cyclist", method="balconpas", **QUICK)
    memory = proportional_memory.ProportionalMemory(proportional_memory.MemorySettings())
    memory.load_memory(second._state.memory["proportional"])
    assert [set(image.unpack().labels.areas()) for image in memory.stored] == [
        {"road", "car", "cyclist"}
    ]


def test_a_whole_image_keeps_the_colours_under_its_void():
    ids = OLD[0].labels.ids.copy()
    ids[:9], ids[-9:] = IGNORE, UNLABELLED
    back = StoredImage.pack(
        replace(OLD[0], labels=replace(OLD[0].labels, ids=ids)), whole=True
    ).unpack()
    assert np.array_equal(back.image, OLD[0].image)
    assert np.array_equal(back.labels.ids, ids)
