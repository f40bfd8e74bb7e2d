import pytest
import safetensors.torch
import timm
import torch
from helpers import QUICK, TINY_NETWORK, photo, same_weights

import segrow
from segrow.models import ARCHITECTURES
from segrow.models.segmenter import Segmenter
from segrow.training.config import StepConfig


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "deeplab" in name])
@pytest.mark.parametrize(("decoder", "stride"), [(True, 4), (False, 16)])
def test_every_deeplab_grows_and_labels_any_size(name, decoder, stride):
    settings = {"model": name, "network": {"decoder": decoder, "output_stride": 16}}
    config = StepConfig.resolve(settings, first=True)
    network = config.architecture.build(config.network, 3, pretrained=False).eval()
    network.grow(2)
    images = torch.randint(0, 256, (2, 3, 64, 96), dtype=torch.uint8)
    assert network(images).logits.shape == (2, 6, 64 // stride, 96 // stride)
    segmenter = Segmenter(network, tuple("abcde"), has_background=True)
    assert segmenter.segment(photo(37, 5), ["a", "d"]).shape == (37, 5)


def test_backbone_weights_come_from_a_local_file(streets, tmp_path):
    weights, file = timm.create_model("test_resnet").state_dict(), tmp_path / "backbone.safetensors"
    safetensors.torch.save_file(weights, file)
    network = TINY_NETWORK | {"pretrained": True, "weights": str(file)}
    model = segrow.train(streets, model="deeplabv3-r18", network=network, backbone_rate=0, **QUICK)
    stages = model._state.segmenter.network.backbone.stages
    assert torch.equal(stages.layer1[0].conv1.weight, weights["layer1.0.conv1.weight"])
    model.save(tmp_path / "model")
    assert str(tmp_path) not in (tmp_path / "model" / "manifest.json").read_text()


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if "deeplab" in name])
def test_deeplab_stores_no_pixels_unless_asked(name, streets):
    model = segrow.train(streets, model=name, network=TINY_NETWORK, **QUICK)
    assert (model.steps[0].method, model.holds_pixels) == ("mib", False)


@pytest.mark.parametrize(
    "model", ["dino-s", "mask2former-dino-s", "mask2former-r18", "deeplabv3-r18"]
)
def test_a_backbone_of_another_kind_gets_a_message(model, streets):
    network = {"backbone": "swin_tiny_patch4_window7_224", "pretrained": False}
    with pytest.raises(segrow.SegrowError, match=r"swin_tiny.* this model needs"):
        segrow.train(streets, model=model, network=network, **QUICK)


def test_a_compiled_network_trains_to_the_same_weights(streets, monkeypatch):
    graphs, compile = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda network: compile(network, backend=backend))
    settings = {"model": "deeplabv3-r18", "network": TINY_NETWORK, "precision": "fp32"} | QUICK
    assert same_weights(*(segrow.train(streets, compile=on, **settings) for on in (True, False)))
    assert graphs
