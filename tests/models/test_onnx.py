"""Adopting other tools' segmenters, and exporting ours."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from helpers import QUICK, TINY_DINO, TINY_QUERY_NETWORK, photo, scenes
from onnx import helper, numpy_helper, parser
from PIL import Image

import segrow
from segrow import SegrowError
from segrow.data.streets import OBJECTS, street_scene
from segrow.data.transforms import resize_image
from segrow.models.onnx import resizing
from segrow.models.onnx.export import agreement
from segrow.models.onnx.symbolic import Graph

SMALL = {"network": TINY_DINO, "iterations": 60}
PLAIN = {"mean": (0, 0, 0), "deviation": (1, 1, 1)}
IMAGE = scenes(1, OBJECTS, seed=5)[0].image


def brightest_channel(path, sides="h, w", layout="first", opset=13):
    """A segmenter whose three classes are its input's channels."""
    shape = f"1, {sides}, 3" if layout == "last" else f"1, 3, {sides}"
    kind, body = (
        ("int64[1, a, b]", "ArgMax <axis = 1, keepdims = 0>")
        if layout == "labels"
        else (f"float[{shape}]", "Relu")
    )
    text = f'<ir_version: 8, opset_import: ["": {opset}]>'
    text += f"g (float[{shape}] x) => ({kind} y) {{ y = {body} (x) }}"
    onnx.save(parser.parse_model(text), path)
    return path


@pytest.fixture(scope="module")
def grafted(cones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adopted")
    old = segrow.adopt(brightest_channel(folder / "rgb.onnx"), ["red", "green", "blue"], **PLAIN)
    old.learn(cones, out=folder / "model", **SMALL)
    (folder / "rgb.onnx").unlink()
    return old, folder / "model"


@pytest.mark.parametrize("layout", ["first", "last", "labels"])
@pytest.mark.parametrize("sides", ["h, w", "37, 50"])
def test_preprocessing_is_what_was_stated(layout, sides, tmp_path):
    image, path = photo(37, 50), brightest_channel(tmp_path / "a.onnx", sides, layout, opset=11)
    steps = {"mean": "-10.3,-40,-0.7", "deviation": (50, 60, 70), "channels": "bgr"}
    expected = ((image[..., ::-1] + [10.3, 40, 0.7]) / (50, 60, 70)).argmax(axis=2)
    assert np.array_equal(
        segrow.adopt(path, ["a", "b", "c"], **steps).predict(image).mask, expected
    )


def one_line_model(path, takes, gives, body):
    text = f'<ir_version: 8, opset_import: ["": 13]> g ({takes} x) => ({gives} y) {{ {body} }}'
    onnx.save(parser.parse_model(text), path)
    return path


@pytest.mark.parametrize("classes", [["leaf"], ["background", "leaf"], ["leaf", "background"]])
@pytest.mark.parametrize(
    ("gives", "last"),
    [
        ("float[1, 1, h, w]", "y = Identity (logit)"),
        ("float[1, h, w, 1]", "y = Transpose <perm = [0, 2, 3, 1]> (logit)"),
        ("float[1, h, w]", "y = ReduceMax <axes = [1], keepdims = 0> (logit)"),
        ("float[1, 1, h, w]", "y = Sigmoid (logit)"),
        ("bool[1, 1, h, w]", "zero = Sub (logit, logit) y = Greater (logit, zero)"),
    ],
)
def test_a_binary_model_is_thresholded(gives, last, classes, tmp_path):
    body = f"logit = ReduceMean <axes = [1]> (x) {last}"
    path, image = one_line_model(tmp_path / "a.onnx", "float[1, 3, h, w]", gives, body), photo(9, 7)
    found = segrow.adopt(path, classes, mean=[100.5] * 3, deviation=[60] * 3).predict(image)
    assert found.classes == ["background", "leaf"]
    assert np.array_equal(found.mask, image.mean(axis=2) > 100.5)


@pytest.mark.parametrize("steps", [{}, PLAIN, {"mean": [0.5] * 3, "deviation": [0.2] * 3}])
def test_a_model_that_takes_bytes_gets_white_as_255(steps, tmp_path):
    shape, image = "[1, h, w, 3]", photo(9, 7)
    path = one_line_model(
        tmp_path / "a.onnx", f"uint8{shape}", f"float{shape}", "y = Cast <to = 1> (x)"
    )
    found = segrow.adopt(path, ["a", "b", "c"], **steps).predict(image)
    assert np.array_equal(found.mask, image.argmax(axis=2))


def test_old_predictions_change_only_where_a_new_class_claims_a_pixel(grafted, streets, tmp_path):
    old, folder = grafted
    second = segrow.load(folder)
    third = second.learn(streets, classes="car", iterations=60)
    assert third.classes == ["red", "green", "blue", "cone", "car"]
    for model in (second, third):
        before, after = old.predict(IMAGE).mask, model.predict(IMAGE).mask
        assert 0 < (after > 2).mean() < 0.5
        assert np.array_equal(after[after <= 2], before[after <= 2])
    assert set(second.review.moved) == {"red", "green", "blue"}
    third.edit(rename={"red": "warm"}, drop="cone").save(tmp_path / "edited")
    assert segrow.load(tmp_path / "edited").classes == ["warm", "green", "blue", "car"]
    with pytest.raises(SegrowError, match="frozen, and already has red"):
        second.learn(streets, classes="red", map={"car": "red"})


def test_the_command_line_previews_then_learns(cli, cones, tmp_path):
    (tmp_path / "classes.txt").write_text("red\ngreen\nblue\n")
    command = ["learn", brightest_channel(tmp_path / "a.onnx"), cones, "--out", tmp_path / "new"]
    assert "--source-classes" in cli(*command).err
    command += [
        "--source-classes",
        tmp_path / "classes.txt",
        "--mean",
        "0,0,0",
        "--deviation",
        "1,1,1",
    ]
    assert cli(*command, "--size", "64x32", "--preview", tmp_path / "look.jpg").code == 0
    assert Image.open(tmp_path / "look.jpg").width > 1000
    assert not (tmp_path / "new").exists()
    done = cli(*command, "--iterations", 2, "--set", f"network={json.dumps(TINY_DINO)}")
    assert "red, green, blue, cone" in done.out
    assert "red, green, blue, cone" in cli("inspect", tmp_path / "new").out


def test_a_source_that_does_not_fit_is_refused(tmp_path):
    path = brightest_channel(tmp_path / "a.onnx", "8, 8")
    with pytest.raises(SegrowError, match="each of the 2 listed classes"):
        segrow.adopt(path, ["a", "b"], **PLAIN)
    with pytest.raises(SegrowError, match="only takes images of 8x8"):
        segrow.adopt(path, ["a", "b", "c"], size=16, **PLAIN)
    path.write_text("not a model")
    with pytest.raises(SegrowError, match="not an ONNX model"):
        segrow.adopt(path, ["a", "b", "c"], **PLAIN)


def test_a_host_may_not_read_other_files(grafted):
    host = grafted[0]._host
    graph, weights = (
        onnx.load_from_string(host.graph),
        numpy_helper.from_array(np.zeros(4, np.float32)),
    )
    onnx.external_data_helper.set_external_data(weights, "secret")
    graph.graph.node.append(helper.make_node("Constant", [], ["leak"], value=weights))
    with pytest.raises(SegrowError, match="other files"):
        type(host)(graph.SerializeToString(), host.outputs).segment(IMAGE)


def their_config(kind):
    labels = {"id2label": {0: "road", 1: "background", 2: "sky"}}
    stages = [f"stage{k}" for k in (1, 2, 3, 4)]
    resnet = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=stages
    )
    if kind == "Segformer":
        sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
        return transformers.SegformerConfig(decoder_hidden_size=8, **sizes, **labels)
    if kind == "UperNet":
        return transformers.UperNetConfig(
            backbone_config=resnet, hidden_size=8, use_auxiliary_head=False, **labels
        )
    sizes = dict.fromkeys(
        [
            "feature_size",
            "mask_feature_size",
            "hidden_dim",
            "dim_feedforward",
            "encoder_feedforward_dim",
        ],
        32,
    )
    return transformers.Mask2FormerConfig(
        backbone_config=resnet, encoder_layers=1, decoder_layers=2, num_queries=5, **sizes, **labels
    )


@pytest.mark.parametrize("kind", ["Segformer", "UperNet", "Mask2Former"])
def test_transformers_models_predict_as_they_did(kind, tmp_path):
    torch.manual_seed(0)
    by_queries = kind == "Mask2Former"
    make = getattr(
        transformers, f"{kind}For{'Universal' if by_queries else 'Semantic'}Segmentation"
    )
    size = {"height": 128, "width": 160}
    processor = (
        transformers.Mask2FormerImageProcessor
        if by_queries
        else transformers.SegformerImageProcessor
    )(size=size)
    image = street_scene(np.random.default_rng(0), OBJECTS, (160, 128)).image
    for _ in range(20):  # Which random weights tell classes apart depends on the release.
        model = make(their_config(kind)).eval()
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter) * (parameter.dim() > 1)
        with torch.no_grad():
            output = model(processor(image, return_tensors="pt").pixel_values)
        (expected,) = processor.post_process_semantic_segmentation(output, [image.shape[:2]])
        if expected.unique().numel() > 1:
            break
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    adopted = segrow.adopt(tmp_path)
    assert adopted.classes == ["background", "road", "sky"]
    assert expected.unique().numel() > 1
    # For queries, transformers resizes the masks before it weighs them, and segrow afterwards.
    assert np.mean(adopted.predict(image).mask == np.array([1, 0, 2])[expected]) > (
        0.9 if by_queries else 0.999
    )


@pytest.fixture
def segformer(tmp_path):
    """It has one logit, as for a binary task."""
    torch.manual_seed(0)
    config = their_config("Segformer")
    config.id2label, config.label2id = {0: "leaf"}, {"leaf": 0}
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * (parameter.dim() > 1)
    model.decode_head.classifier.bias.data -= model(torch.rand(1, 3, 64, 64)).logits.median()
    model.save_pretrained(tmp_path)
    return model


def test_the_sources_own_processor_decides(segformer, tmp_path):
    """MobileViT's turns RGB to BGR, and does not normalise."""
    sizes = {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 96}}
    (processor := transformers.MobileViTImageProcessor(**sizes)).save_pretrained(tmp_path)
    pixels = processor(IMAGE, do_resize=False, return_tensors="pt").pixel_values
    logits = torch.nn.functional.interpolate(segformer(pixels).logits, (64, 96), mode="bilinear")
    expected = (logits[0, 0] > 0).numpy()
    assert 0.1 < expected.mean() < 0.9
    assert np.mean(segrow.adopt(tmp_path).predict(IMAGE).mask == expected) > 0.999


def test_a_conversion_that_differs_from_its_source_is_refused(segformer, tmp_path, monkeypatch):
    kind = transformers.SegformerImageProcessor
    kind(size={"height": 64, "width": 96}).save_pretrained(tmp_path)
    body = "y = ReduceMean <axes = [1]> (x)"
    other = one_line_model(tmp_path / "a.onnx", "float[1, 3, h, w]", "float[1, 1, h, w]", body)
    monkeypatch.setattr("segrow.models.onnx.sources.trace", lambda *_: onnx.load(other))
    with pytest.raises(SegrowError, match="agrees with itself on only"):
        segrow.adopt(tmp_path)

    def with_gamma(processor, image, **options):
        return {"pixel_values": (processor.preprocess(image, **options).pixel_values + 3) ** 2}

    monkeypatch.setattr(
        type(transformers.AutoImageProcessor.from_pretrained(tmp_path)), "__call__", with_gamma
    )
    with pytest.raises(SegrowError, match="does more than resize"):
        segrow.adopt(tmp_path)


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "evil", "auto_map": {"AutoConfig": "evil.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SegrowError, match="no segmenter that transformers has"):
        segrow.adopt(tmp_path, size=32, **PLAIN)
    assert not (tmp_path / "ran").exists()


def assert_exports(model, tmp_path, **options):
    assert min(model.export(tmp_path / "a.onnx", **options).values()) >= 99.9
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    assert b"site-packages" not in (tmp_path / "a.onnx").read_bytes()
    segmenter = type(model._state.segmenter)(**vars(model._state.segmenter) | {"precision": "fp32"})
    assert len(np.unique(segmenter.segment(IMAGE))) > 1
    for image in (IMAGE, IMAGE[:20, :31].copy()):
        assert agreement(session, segmenter, image) > 99
    options = {"threshold": {model.classes[-1]: 0.3}, "min_area": 4}
    ours = segrow.load(tmp_path / "a.onnx")(IMAGE, **options)
    theirs = segmenter.pipeline().asked(options).predict(IMAGE)
    assert np.mean(ours.mask == theirs.mask) > 0.99
    assert np.mean(abs(ours.confidence - theirs.confidence) < 0.02) > 0.99
    return session.run(None, {"image": IMAGE}), segmenter.pipeline().predict(IMAGE)


@pytest.mark.parametrize("size", [(420, 560), (37, 300), (50, 41), (1, 99)])
def test_an_exported_model_resizes_as_segrow_does(size):
    graph, image = Graph(), photo(67, 53)
    model = graph.model(photo=(resizing.resize_image(graph.image, size), None))
    (resized,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    assert np.mean(resized.transpose(1, 2, 0) == resize_image(image, size)) > 0.999


def test_deeplab_is_exported(model, tmp_path):
    (mask,), expected = assert_exports(model.edit(drop="car"), tmp_path)
    assert mask.shape == expected.mask.shape


def test_dino_is_exported_with_its_tiles_and_its_host(grafted, tmp_path):
    (_, confidence), expected = assert_exports(segrow.load(grafted[1]), tmp_path, confidence=True)
    assert np.allclose(confidence, expected.confidence, atol=0.02)


def test_an_int8_file_predicts_and_is_scored_without_torch(cli, street_folder, streets, tmp_path):
    file, out = tmp_path / "a.onnx", tmp_path / "out"
    assert cli("export", street_folder, "--precision", "int8", "--out", file).code == 0
    assert onnx.TensorProto.INT8 in {one.data_type for one in onnx.load(file).graph.initializer}
    assert b"MultiHeadAttention" in file.read_bytes()
    script = (
        "import sys, segrow.cli; segrow.cli.app(sys.argv[1:], standalone_mode=False); "
        "print(segrow.evaluate(sys.argv[2], sys.argv[3] + '/../..').all, 'torch' in sys.modules)"
    )
    words = ["predict", file, streets / "images" / "val", "--out", out]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    *_, score, has_torch = done.stdout.split()
    assert (done.stderr, has_torch) == ("", "False")
    assert float(score) == segrow.evaluate(out, streets).all
    assert float(score) == pytest.approx(segrow.evaluate(street_folder, streets).all, abs=2)

    assert (
        "needs a model's folder" in cli("edit", file, "--drop", "car", "--out", tmp_path / "b").err
    )
    file.write_bytes(file.read_bytes().replace(b"cyclist", b"cyclast"))
    with pytest.raises(SegrowError, match="differs from its checksum"):
        segrow.load(file)
    with pytest.raises(SegrowError, match="not exported by this release"):
        segrow.load(brightest_channel(tmp_path / "theirs.onnx"))


def test_mask2former_is_exported(streets, tmp_path):
    settings = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK | {"decoder_layers": 1}}
    model = segrow.train(streets, **settings, **QUICK)
    # Without long training, only sharper scores and masks give more than one class.
    decoder = model._state.segmenter.network.decoder
    decoder.classifier.weight.data = 4 * torch.randn(9, 64, generator=torch.manual_seed(0))
    decoder.mask_head[-1].weight.data *= 20
    assert_exports(model, tmp_path)
