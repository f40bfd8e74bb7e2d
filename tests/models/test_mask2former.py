"""The query network against transformers' and against worked values."""

import math
import re

import pytest
import torch
import transformers
from helpers import TINY_QUERY_NETWORK
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

from segrow.data.sample import IGNORE, UNLABELLED
from segrow.models.mask2former.class_losses import focal_loss
from segrow.models.mask2former.criterion import supervised_losses
from segrow.models.mask2former.decoder import DecoderInputs, QueryOutput
from segrow.models.mask2former.geometry import Sampling, boxes_of, generalised_iou, values_at
from segrow.models.mask2former.inference import find_segments, mask_logits
from segrow.models.mask2former.matcher import match
from segrow.training.config import StepConfig

THEIR_NAMES = {
    r"pixel_level_module\.encoder\.": "backbone.stages.",
    r"pixel_level_module\.decoder\.": "pixel_decoder.",
    r"transformer_module\.(decoder\.)?": "decoder.",
    r"class_predictor": "decoder.classifier",
    r"input_projections": "projections",
    r"encoder\.layers": "layers",
    r"level_embed(\.weight)?": "level_embedding",
    r"adapter_1": "lateral",
    r"layer_1": "smooth",
    r"self_attn\.sampling_offsets": "offsets",
    r"self_attn\.attention_weights": "weights",
    r"self_attn\.(value)_proj": "values",
    r"self_attn\.output_proj": "output",
    r"(pixel_decoder.*)self_attn_layer_norm": r"\1norm",
    r"_attn_layer_norm": "_attention.norm",
    r"_attn\.": "_attention.",
    r"q_proj": "query",
    r"\.k_proj": ".key",
    r"v_proj": "value",
    r"out_proj": "output",
    r"fc1": "feed_forward.layers.0",
    r"fc2": "feed_forward.layers.2",
    r"final_layer_norm": "feed_forward.norm",
    r"layernorm": "norm",
    r"queries_embedder\.weight": "position_embedding",
    r"queries_features\.weight": "query_embedding",
    r"mask_predictor\.mask_embedder\.(\d)\.0": lambda m: f"mask_head.{2 * int(m[1])}",
}


def build(class_count=3, **network):
    settings = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK | network}
    config = StepConfig.resolve(settings, first=True)
    torch.manual_seed(0)
    return config.architecture.build(config.network, class_count, pretrained=False).eval()


def images(height=64, width=96):
    return torch.randint(0, 256, (2, 3, height, width), dtype=torch.uint8)


def in_our_names(weights):
    ours = {}
    for name, tensor in weights.items():
        name = name.removeprefix("model.")
        for pattern, replacement in THEIR_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "in_proj" in name:
            for part, rows in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                ours[name.replace("in_proj_", f"{part}.")] = rows
        elif not name.startswith(("criterion", "backbone")):
            ours[name] = tensor.roll(1, 0) if "classifier" in name else tensor
    return ours


@pytest.mark.parametrize("size", [(64, 96), (160, 96)])
def test_the_standard_form_gives_the_outputs_of_transformers(size):
    ours = build(form="learned", decoder_layers=4, encoder_layers=2)
    stages = [f"stage{k}" for k in (1, 2, 3, 4)]
    backbone = transformers.ResNetConfig(
        hidden_sizes=ours.backbone.channels, depths=[1] * 4, out_features=stages
    )
    widths = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 64)
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone,
        encoder_layers=2,
        decoder_layers=5,
        num_labels=3,
        num_queries=8,
        num_attention_heads=4,
        dim_feedforward=48,
        encoder_feedforward_dim=40,
        **widths,
    )
    theirs = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    for parameter in theirs.parameters():  # So that no zero or one hides a mistake.
        parameter.data += 0.05 * torch.randn_like(parameter)
    missing, unexpected = ours.load_state_dict(in_our_names(theirs.state_dict()), strict=False)
    assert all(name.startswith("backbone") for name in missing)
    assert not unexpected

    # Both run on the same backbone, which is timm's and not under test.
    batch, encoder = images(*size), theirs.model.pixel_level_module.encoder
    encoder.forward = lambda _: transformers.modeling_outputs.BackboneOutput(ours.backbone(batch))
    with torch.no_grad():
        output, expected = ours(batch), theirs(batch.float(), output_auxiliary_logits=True)
    masks = torch.einsum("lbqc,bchw->lbqhw", output.embeddings, output.inputs.mask_features)
    for layer, reference in enumerate([*expected.auxiliary_logits, expected]):
        close = {"atol": 1e-4, "rtol": 0}
        torch.testing.assert_close(masks[layer], reference["masks_queries_logits"], **close)
        logits = output.logits[layer].roll(-1, -1)
        torch.testing.assert_close(logits, reference["class_queries_logits"], **close)
    assert layer == 4


def test_queries_are_the_cells_most_like_a_prototype():
    network = build()
    output, decoder = network(images()), network.decoder
    every = torch.arange(len(output.inputs.anchors)).expand(2, -1)
    scores = decoder.classify(decoder.features_at(output.inputs, every))[..., 1:].amax(dim=-1)
    torch.testing.assert_close(output.logits[0, ..., 1:].amax(dim=-1), scores.topk(8).values)


@pytest.mark.parametrize("stop", [True, False])
def test_no_gradient_passes_the_stop_gradient(stop):
    network = build(stop_gradient=stop)
    output = network(images())
    later = sum(
        part[1:].square().sum() for part in (output.logits, output.embeddings, output.boxes)
    )
    assert torch.autograd.grad(later, output.queries, retain_graph=True)[0].any() != stop
    assert torch.autograd.grad(output.logits[0].sum(), output.queries)[0].any()


def test_growing_keeps_the_old_classes_logits():
    network, batch = build(), images()
    before = network(batch)
    network.grow(2)
    after = network(batch)
    assert torch.equal(after.selected, before.selected)
    torch.testing.assert_close(after.logits[..., :4], before.logits)


def test_boxes_are_tight_and_giou_is_torchvisions():
    ids = torch.tensor([[[0, 0, -1, -2], [-1, 0, -1, 2]]])
    expected = [[0.25, 0.5, 0.5, 1], [0, 0, 0, 0], [0.875, 0.75, 0.25, 0.5]]
    assert boxes_of(ids, 3)[0].tolist() == expected
    boxes = torch.rand(6, 4, generator=torch.Generator().manual_seed(0))
    corners = box_convert(boxes, "cxcywh", "xyxy")
    expected = generalized_box_iou(corners, corners)
    torch.testing.assert_close(generalised_iou(boxes[:, None], boxes), expected)


def test_the_focal_loss_is_torchvisions():
    logits, rows = torch.randn(5, 4), torch.tensor([0, 1, 3, 0, 2])
    wanted = torch.nn.functional.one_hot(rows, 4)[:, 1:].float()
    expected = sigmoid_focal_loss(logits[:, 1:], wanted, reduction="sum")
    torch.testing.assert_close(focal_loss(logits, rows), expected)


def worked_output(masks, logits, boxes=None, form=None):
    """One layer and one image. Query q's mask logits are masks[q], over a row of pixels."""
    features = torch.tensor(masks, dtype=torch.float32)[None, :, None]
    boxes = boxes and torch.tensor(boxes)[None, None]
    inputs, logits = (
        DecoderInputs([], [], [], None, features),
        torch.tensor(logits)[None, None].float(),
    )
    form = form or ("learned" if boxes is None else "selected")
    return QueryOutput(logits, torch.eye(len(masks))[None, None], boxes, None, None, inputs, form)


def losses_of(output, ids, rows):
    ids, rows, generator = torch.tensor([[ids]]), torch.tensor([rows], dtype=int), torch.Generator()
    matching = match(output, ids, rows, 2 if output.boxes is None else 4, Sampling(1000, generator))
    losses = supervised_losses(output, ids, matching, Sampling(1000, generator))
    return matching, {name: loss.item() for name, loss in losses.items()}


def test_matching_follows_the_masks_and_skips_empty_slots():
    output = worked_output([[-9, -9, 9, 9], [-9] * 4, [9, 9, -9, -9]], [[0, 0, 0]] * 3)
    matching, _ = losses_of(output, [0, 0, 2, 2], [2, 0, 1])
    assert (matching.query.tolist(), matching.row.tolist()) == ([0, 2], [1, 2])
    assert matching.segment_count == 2


@pytest.mark.parametrize("under_ignore", [-50, 50])
def test_losses_have_worked_values_and_leave_out_ignored_pixels(under_ignore):
    masks = [[0, 0, 0, under_ignore], [-9, -9, 9, 0]]
    _, losses = losses_of(
        worked_output(masks, [[0, 0], [math.log(3), 0]]), [0, 0, UNLABELLED, IGNORE], [1]
    )
    assert losses == pytest.approx(
        {
            "mask": 5 * math.log(2),
            "dice": 5 * (1 - (2 * 1 + 1) / (1.5 + 2 + 1)),
            "class": 2 * (math.log(2) + 0.1 * math.log(4 / 3)) / 1.1,
        }
    )


def test_box_losses_have_worked_values():
    output = worked_output([[9, 9, -9, -9]], [[0, 0]], [[0.5, 0.5, 1, 1]])
    _, losses = losses_of(output, [0, 0, UNLABELLED, UNLABELLED], [1])
    assert (losses["box"], losses["giou"]) == pytest.approx((5 * 0.75, 2 * 0.5))
    assert losses["class"] == pytest.approx(4 * 0.25 * 0.25 * math.log(2))


@pytest.mark.parametrize("pixels", [[IGNORE] * 2, [UNLABELLED] * 8])
def test_an_image_without_segments_has_a_finite_loss(pixels):
    _, losses = losses_of(worked_output([[1, 2]], [[0, 0]], [[0.5] * 4]), pixels, [])
    assert losses["class"] > 0
    assert losses["mask"] == losses["dice"] == losses["box"] == 0


def test_a_query_that_loses_a_fifth_of_its_mask_is_dropped():
    masks = [[9] * 3 + [-9] * 5, [-9] * 2 + [9] * 3 + [-9] * 3, [-9] * 6 + [9] * 2]
    output = worked_output(masks, [[0, 9, 0], [0, 0, 2], [9, 0, 0]])
    none = torch.zeros(1, 8, dtype=bool)
    found = find_segments(output, 0, (1, 8), 0.5, ignored=none, taken=none)
    assert (found.ids.tolist(), found.rows.tolist()) == ([[0, 0, 0, -1, -1, -1, -1, -1]], [1, 0])
    first = torch.arange(8)[None] == 0
    assert not find_segments(output, 0, (1, 8), 0.5, ignored=none, taken=first).rows.any()
    assert find_segments(output, 0, (1, 8), 0.5, ignored=first, taken=first).rows.any()


def test_in_order_a_duplicate_does_not_harm_its_twin():
    masks = [[9, 9, 1, 1, -9, -9], [1, 1, 9, 9, -9, -9], [-9, -9, -9, 9, 9, 9]]
    output = worked_output(masks, [[0, 2, -9], [0, 2.1, -9], [0, -9, 1]], [[0.5] * 4] * 3)
    options = {"ignored": torch.zeros(1, 6, dtype=bool)}
    found = find_segments(output, 0, (1, 6), 0.5, overlaps="order", **options)
    assert (found.ids.tolist(), found.rows.tolist()) == ([[1, 1, 1, 1, 2, 2]], [0, 1, 2])
    assert 1 not in find_segments(output, 0, (1, 6), 0.5, overlaps="score", **options).rows


def test_peaks_are_selected_before_their_neighbours():
    decoder, score = build(peaks=True, queries=3).decoder, torch.tensor([5.0, 9, 8, 1, 3, 2])
    decoder.candidate, decoder.classify = torch.nn.Identity(), lambda cells: cells
    inputs = DecoderInputs([score[None, :, None].expand(1, 6, 2)], [], [], None, None, [(1, 6)])
    assert decoder._select(inputs).tolist() == [[1, 4, 2]]


def test_a_classs_guides_change_only_the_queries_of_that_class():
    settings = {"backbone": "test_vit", "pretrained": False, "size": 64, "box_prior": False}
    config = StepConfig.resolve({"model": "mask2former-dino-s", "network": settings}, first=True)
    network, batch = config.architecture.build(config.network, 2, pretrained=False), images(64, 64)

    def masks():
        return mask_logits(network.eval()(batch), 0)

    network.decoder.classifier.bias.data[1] = 50
    before = masks()
    network.class_masks.rows.bias.data[2] = 3
    network.decoder.prompts.weight.data[2] = torch.randn(128)
    torch.testing.assert_close(masks(), before)
    network.decoder.classifier.bias.data[2] = 100
    assert (masks() - before).abs().mean() > 1


def test_points_are_sampled_as_grid_sample_does():
    maps, points = torch.randn(2, 5, 4, 7), torch.rand(2, 300, 2)
    grid = 2 * points[:, None] - 1
    expected = torch.nn.functional.grid_sample(maps, grid, "bilinear", "border", False)[:, :, 0]
    torch.testing.assert_close(values_at(maps, points), expected)


def test_recomputing_leaves_the_gradients_as_they_are():
    network, batch, gradients = build().train(), images(), []
    for network.recomputes in (False, True):
        loss = network(batch).logits.square().sum()
        gradients.append(torch.autograd.grad(loss, next(network.backbone.parameters())))
    torch.testing.assert_close(*gradients)
