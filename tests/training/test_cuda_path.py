"""Every family on a card: a real one if there is one, and else the simulated one."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import BRIEF, QUICK, TINY, TINY_DINO, TINY_QUERY_NETWORK, save, scenes
from simulated_card import pinned_copy, simulated_card
from torch._subclasses.fake_tensor import FakeTensorMode

import segrow
from segrow.data.images import read_mask
from segrow.methods import BEST_METHODS
from segrow.methods.base import Batch, Forward, Step
from segrow.models import ARCHITECTURES
from segrow.models.frozen import FrozenBackbone
from segrow.models.mask2former import layers, matcher
from segrow.models.segmenter import Segmenter
from segrow.training.config import StepConfig
from segrow.training.loop import total_loss

QUERIES = {"model": "mask2former-r18", "task": "panoptic", "network": TINY_QUERY_NETWORK}
CASES = {
    "mib": TINY,
    "simcis": QUERIES | {"csl.decoder_weight": 1},
    "pseudo": QUERIES | {"task": "semantic", "network.form": "learned"},
}

FROZEN = TINY_QUERY_NETWORK | {"backbone": "test_vit", "size": 64}
FAMILIES = {
    "dino": {"network": TINY_DINO},
    "deeplab": TINY,
    "deeplab, saf-plus": TINY | {"method": "saf-plus"},
    "deeplab, ssul": TINY | {"method": "ssul"},
    "mask2former": QUERIES,
    "mask2former, learned": CASES["pseudo"],
    "mask2former, comformer": QUERIES | {"method": "comformer"},
    "mask2former, eclipse": QUERIES | {"method": "eclipse"},
    "mask2former-dino": {"model": "mask2former-dino-s", "task": "panoptic", "network": FROZEN},
}


@pytest.fixture
def card():
    with nullcontext() if torch.cuda.is_available() else simulated_card():
        yield


def test_no_family_is_left_out():
    configs = [StepConfig.resolve(settings, first=True) for settings in FAMILIES.values()]
    assert {config.network.family for config in configs} == BEST_METHODS.keys()
    assert {type(c.network) for c in configs} == {a.settings for a in ARCHITECTURES.values()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_trains_learns_and_predicts_on_the_card(family, card, tmp_path):
    old, new = (
        [replace(sample, things=frozenset(things)) for sample in scenes(2, things)]
        for things in (["car"], ["car", "cone"])
    )
    settings, later = FAMILIES[family] | QUICK, QUICK | {"method": FAMILIES[family].get("method")}
    segrow.train(old, classes="road,sky,car", out=tmp_path / "first", **settings)
    model = segrow.load(tmp_path / "first").learn(new, classes="cone", out=tmp_path / "2", **later)
    assert model._state.segmenter.device == torch.device("cuda:0")
    on_cpu = segrow.load(tmp_path / "2", device="cpu")
    masks = [one.predict(new[0].image).mask for one in (model, on_cpu)]
    assert np.mean(masks[0] == masks[1]) > 0.9


def test_the_default_adapts_to_a_domain_on_the_card(card):
    model = segrow.train(scenes(2, ["car"]), network=TINY_DINO, **QUICK)
    grown = model.learn(scenes(2, ["car"], seed=1), classes="car,road", domain="night", **QUICK)
    assert len(grown._state.segmenter.network.head.branches) == 1
    assert len(grown._state.memory["graft"]["names"]) == 2


def test_a_folder_passes_a_frozen_backbone_in_batches(card, tmp_path, monkeypatch):
    samples, sizes, compute = scenes(10, ["car"]), [], FrozenBackbone._compute
    model = segrow.train(samples, network=TINY_DINO, **BRIEF)
    for number, sample in enumerate(samples):
        save(tmp_path / "photos" / f"{number}.png", sample.image[: 64 if number else 48])

    def counted(backbone, images, **options):
        sizes.append(len(images))
        return compute(backbone, images, **options)

    monkeypatch.setattr(FrozenBackbone, "_compute", counted)
    model.predict_files(tmp_path / "photos", tmp_path / "out")
    assert sizes == [1, 8, 1]
    for number in (1, 5, 9):
        written = read_mask(tmp_path / "out" / "masks" / f"{number}.png")
        assert np.mean(written == model.predict(samples[number].image).mask) > 0.99


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: (there * 2)[:1].numpy(),
        lambda there: torch.ones(1).expand(2).pin_memory(),
        lambda there: torch.rand(2, generator=torch.Generator(), device=there.device),
    ],
)
def test_the_card_refuses_what_cuda_refuses(mistake, card):
    there = torch.ones(2).to("cuda")
    with pytest.raises((RuntimeError, TypeError)):
        mistake(there)


@pytest.mark.parametrize("method", CASES)
def test_only_the_matcher_waits_for_the_card(method, monkeypatch):
    """These tensors hold no values, so reading one fails."""
    config, waits = StepConfig.resolve(CASES[method] | {"method": method}, first=False), []

    def to_host(costs, rows):
        waits.append(1)
        return np.zeros(costs.shape), np.ones(rows.shape, int)

    monkeypatch.setattr(matcher, "_to_host", to_host)
    monkeypatch.setattr(Batch, "generator", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pinned_copy)
    network = config.architecture.build(config.network, 2, pretrained=False).eval()
    teacher = Segmenter(network, ("a", "b"), True, config.training.task, precision="fp32")
    student = teacher.grown(["c"])
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            for module in (*teacher.network.modules(), *student.network.modules()):
                for held in (module._parameters, module._buffers):
                    held |= {
                        k: on_card(*v.shape, dtype=v.dtype)
                        for k, v in held.items()
                        if v is not None
                    }
            step = Step(2, ("c",), [], student, teacher, seed=0)
            components = [kind(config.sections[kind.name]) for kind in config.method.components]
            batch = Batch(
                on_card(2, 3, 64, 64, dtype=torch.uint8),
                on_card(2, 64, 64, dtype=torch.long),
                on_card(2, 1, dtype=torch.long),
                on_card(2, 4, dtype=torch.bool),
            )
            forward = Forward(step, batch.images, student.run)
            for component in components:
                component.queues = {1: on_card(3, 64)}
                component.begin_step(step)
                batch = component.edit_batch(batch, forward)
            assert total_loss(step, config, components, batch, forward).is_cuda
            for component in components:
                component.after_update(batch, forward)
    finally:
        layers._encoded_grid.cache_clear()
    assert len(waits) == (method != "mib")


def on_card(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")
