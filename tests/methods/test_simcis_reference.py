"""One later step of SimCIS under the ADE20K recipe, against numbers from its authors' code.

The recording has both networks without a backbone, the backbone's maps for two images, and what
the authors' step made of them. Its mask points are pixel centres, so it cannot judge resampling.
"""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import SHARED_DATA
from safetensors import safe_open
from torch import nn

from segrow.benchmarking.jobs import resolve_configs
from segrow.benchmarking.recipes import find_recipe
from segrow.methods.base import Batch, Forward, Step, mask_sampling
from segrow.methods.simcis.virtual_queries import VirtualQueries, sampling_weights
from segrow.models.mask2former.criterion import supervised_losses
from segrow.models.segmenter import Segmenter
from segrow.training.loop import total_loss

RECORDING = SHARED_DATA.parent / "simcis-reference" / "simcis-reference.safetensors"
CLASSES, OLD, NEW = tuple(f"c{number}" for number in range(150)), 100, 10
TOLERANCE = 2e-4
"""As a share of the largest recorded value of each quantity."""
NOT_COMPUTED = {"loss/selection_old_classes"}
"""The loss under a switch that the authors' configurations leave off."""

pytestmark = pytest.mark.skipif(not RECORDING.exists(), reason="it is not beside the checkout")


class RecordedBackbone(nn.Module):
    def __init__(self, maps):
        super().__init__()
        self.maps = maps

    def forward(self, images):
        return self.maps


def section(recording, prefix):
    return {k.removeprefix(prefix): v for k, v in recording.items() if k.startswith(prefix)}


def model_of(recording, role, config, class_count):
    network = config.architecture.build(config.network, class_count, pretrained=False)
    network.backbone = RecordedBackbone([recording[f"input/features/{k}"].float() for k in "0123"])
    network.load_state_dict(section(recording, f"{role}/"))
    things = frozenset(CLASSES[row - 1] for row in recording["input/thing_rows"].tolist())
    classes = CLASSES[:class_count]
    return Segmenter(network.eval(), classes, False, config.training.task, things, "fp32")


def unordered(ids, rows):
    """Each pixel's row and the first pixel of its segment, whatever the segments' order."""
    row_map, firsts = torch.zeros_like(ids).long(), torch.full_like(ids, -1).long()
    for position, row in enumerate(rows):
        if (own := ids == position).any():
            row_map[own], firsts[own] = row, own.flatten().nonzero()[0, 0]
    return row_map, firsts


def take_step(recording, settings, task, monkeypatch):
    given = settings | {"task": task, "precision": "fp32"}
    config = resolve_configs(find_recipe("ade20k-100-10"), given, "simcis")[1]
    teacher = model_of(recording, "teacher", config, OLD)
    student = model_of(recording, "student", config, OLD + NEW)
    parts = config.components()
    step = Step(2, CLASSES[OLD : OLD + NEW], (), student, teacher, 0, components=parts)
    bank, ids = step.component(VirtualQueries), recording["input/ids"].long()
    bank.queues = {int(recording["input/virtual_row"]): recording["input/virtual_query"][None]}
    batch = Batch(
        torch.zeros(len(ids), 3, *ids.shape[1:], dtype=torch.uint8),
        ids,
        recording["input/rows"].long(),
        torch.tensor([[name in step.classes for name in student.rows]] * len(ids)),
        class_weight=config.training.class_weight,
    )
    points = {len(one): one for one in section(recording, "input/points/").values()}
    monkeypatch.setattr(torch, "rand", lambda n, count, _, **__: points[count].repeat(n, 1, 1))
    forward = Forward(step, batch.images, student.network)
    for part in parts:
        part.begin_step(step)
        batch = part.edit_batch(batch, forward)
    total = total_loss(step, config, parts, batch, forward)
    total.backward()
    return SimpleNamespace(**locals())


def losses_of(taken):
    batch, forward = taken.batch, taken.forward
    matching, sampling = forward.matching(batch), mask_sampling(taken.step, batch, 1)
    losses = supervised_losses(forward.student, batch.ids, matching, sampling)
    for part in taken.parts:
        losses |= part.losses(batch, forward)
    return {f"loss/{name}": value for name, value in (losses | {"total": taken.total}).items()}


def outputs_of(taken):
    output, matching = taken.forward.student, taken.forward.matching(taken.batch)
    network, maps = taken.student.network, output.inputs.mask_features
    (virtual,), matched = taken.bank.queues.values(), torch.zeros(output.logits.shape[:3]).long()
    matched[matching.layer, matching.image, matching.query] = matching.row
    targets = map(unordered, taken.batch.ids, taken.batch.rows)
    target_rows, target_segments = map(torch.stack, zip(*targets, strict=True))
    return {
        "targets/rows": target_rows,
        "targets/segments": target_segments,
        "selected": output.selected,
        "teacher_selected": taken.forward.teacher.selected,
        "tokens": torch.cat(output.inputs.values, dim=1),
        "mask_features": maps,
        "logits": output.logits[..., 1:],
        "boxes": output.boxes,
        "masks_first_queries": torch.einsum("lbqc,bchw->lbqhw", output.embeddings[:, :, :8], maps),
        "virtual_logits": network.decoder.classify_virtual(virtual)[:, 0, 1:],
        "matched_rows": matched,
        **{f"gradient/{name}": one.grad for name, one in network.named_parameters()},
    }


def memory_of(taken):
    bank, counts = taken.bank, taken.recording["input/pseudo_counts"].numpy()
    bank.queues = {}
    bank.after_update(taken.batch, taken.forward)
    rows = sorted(bank.queues)
    return {
        "bank/rows": torch.tensor([row for row in rows for _ in bank.queues[row]]),
        "bank/queries": torch.cat([bank.queues[row] for row in rows]),
        "sampling_weights": torch.from_numpy(sampling_weights(counts, bank.settings.exponent)),
    }


def predictions_of(taken):
    student, found = taken.student, []
    backbone, every = student.network.backbone, student.network.backbone.maps
    pipeline = student.pipeline()
    unsized = replace(pipeline.card.sizing, short_side=None)
    pipeline = replace(pipeline, card=replace(pipeline.card, sizing=unsized))
    for index, ids in enumerate(taken.batch.ids):
        backbone.maps = [maps[index : index + 1] for maps in every]
        labels = pipeline.predict(np.zeros((*ids.shape, 3), np.uint8)).panoptic
        rows = [student.rows[segment.name] for segment in labels.segments]
        found.append(unordered(torch.from_numpy(labels.ids), rows))
    rows, segments = map(torch.stack, zip(*found, strict=True))
    return {"panoptic/rows": rows, "panoptic/segments": segments}


def agrees(ours, theirs):
    if ours.shape != theirs.shape or not theirs.is_floating_point():
        return torch.equal(ours.long(), theirs.long())
    return (ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max() + 1e-6


@pytest.mark.parametrize("task", ["panoptic", "semantic"])
def test_a_later_step_equals_the_authors(task, monkeypatch):
    with safe_open(RECORDING, "pt") as file:
        recording = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        settings = json.loads(file.metadata()["settings"])
    taken = take_step(recording, settings, task, monkeypatch)
    ours = losses_of(taken) | outputs_of(taken) | memory_of(taken)
    ours |= predictions_of(taken) if task == "panoptic" else {}
    theirs = section(recording, f"official/{task}/")
    assert len(theirs) > 10
    assert [key for key in theirs.keys() - NOT_COMPUTED if not agrees(ours[key], theirs[key])] == []
