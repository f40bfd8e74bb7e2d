"""A step's losses on tensors that only claim to be on a card.

They hold no values, so reading one fails, as does mixing them with the host's tensors.
"""

import numpy as np
import pytest
import torch
from helpers import TINY, TINY_QUERY_NETWORK
from torch._subclasses.fake_tensor import FakeTensorMode

from segrow.engine.config import StepConfig
from segrow.engine.loop import total_loss
from segrow.methods.component import Batch, Forward, Step
from segrow.models.mask2former import layers, matcher
from segrow.models.segmenter import Segmenter

QUERIES = {"model": "mask2former-r18", "task": "panoptic", "network": TINY_QUERY_NETWORK}
CASES = {
    "mib": TINY,
    "simcis": QUERIES | {"csl.decoder_weight": 1},
    "pseudo": QUERIES | {"task": "semantic", "network.form": "learned"},
}


@pytest.mark.parametrize("method", CASES)
def test_only_the_matcher_waits_for_the_card(method, monkeypatch):
    config, waits = StepConfig.resolve(CASES[method] | {"method": method}, first=False), []

    def to_host(costs, rows):
        waits.append(1)
        return np.zeros(costs.shape), np.ones(rows.shape, int)

    monkeypatch.setattr(matcher, "_to_host", to_host)
    monkeypatch.setattr(Batch, "generator", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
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
            forward = Forward(lambda: student.run(batch.images), lambda: teacher.run(batch.images))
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
