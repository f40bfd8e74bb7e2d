"""The start that simcis-plus gives a new class's prototype."""

import numpy as np
import pytest
import torch
from models.test_mask2former import build, images

from segrow.data.sample import IGNORE, UNLABELLED
from segrow.methods.base import Batch, Step
from segrow.methods.simcis.imprint import Imprint, ImprintSettings, discriminant, moments_of
from segrow.methods.simcis.virtual_queries import VirtualQueries, VirtualQuerySettings
from segrow.models.segmenter import Segmenter


@pytest.mark.parametrize("seed", range(3))
def test_the_discriminant_points_the_way_of_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(3, size=200)
    features = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6)) + rng.normal(size=(3, 6))[rows]
    moments = moments_of(torch.tensor(features), torch.tensor(rows), 3)
    weight, bias = (part.numpy() for part in discriminant(moments, 2, 3, shrinkage=0.5))

    penalty = np.sqrt(0.5 * 200 * features.var(axis=0).mean()) * np.eye(6)
    design = np.concatenate([features - features.mean(axis=0), penalty])
    ridge, *_ = np.linalg.lstsq(design, np.concatenate([rows == 2, np.zeros(6)]))
    assert weight / np.linalg.norm(weight) == pytest.approx(ridge / np.linalg.norm(ridge), abs=1e-4)
    scores = features @ weight + bias
    means = [scores[rows == 2].mean(), scores[rows != 2].mean()]
    assert means == pytest.approx([0.5, -0.5], abs=1e-4)


def imprinted(ids, queues=None):
    """How the rows (a, b, c and the new d and e) of each cell's logits change."""
    teacher = Segmenter(build(), ("a", "b", "c"), True, "panoptic", precision="fp32")
    student, bank = teacher.grown(["d", "e"]), VirtualQueries(VirtualQuerySettings())
    batch = Batch(images(), ids, torch.tensor([[4], [4]]), torch.zeros(2, 6, dtype=bool))
    decoder = student.network.decoder
    with torch.no_grad():
        cells = decoder.features_at(student.run(batch.images).inputs)
        bank.queues = queues(cells) if queues else {}
        before = decoder.classify(cells)
        step = Step(2, ("d", "e"), [], student, teacher, 0, lambda: iter([batch]), [bank])
        Imprint(ImprintSettings(margin=6)).begin_step(step)
        return (decoder.classify(cells) - before)[..., 1:]


def first_image_labelled(rest):
    return torch.tensor([0, rest])[:, None, None].expand(2, 64, 96)


def test_only_a_new_class_with_cells_moves_and_by_the_margin():
    change = imprinted(first_image_labelled(UNLABELLED))
    assert change[..., 3].mean(dim=1).tolist() == pytest.approx([3, -3], abs=1e-2)
    assert not change[..., [0, 1, 2, 4]].any()


def test_stored_queries_stand_for_the_rest_and_void_does_not():
    assert not imprinted(first_image_labelled(IGNORE)).any()
    change = imprinted(first_image_labelled(IGNORE), lambda cells: {1: cells[1, :20]})[..., 3]
    assert [change[0].mean(), change[1, :20].mean()] == pytest.approx([3, -3], abs=1e-2)
