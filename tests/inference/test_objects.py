"""Confidence, thresholds, objects and their outlines."""

import cv2
import numpy as np
import pytest
import torch
from helpers import BRIEF, TINY_DINO, blocks, named, scenes
from pycocotools import mask as coco_mask
from scipy import ndimage

import segrow
from segrow import Prediction, Sample, SegrowError
from segrow.data.rle import Region
from segrow.inference.colours import class_colours
from segrow.inference.decision import decide
from segrow.inference.outlines import as_one_ring, polygons_of
from segrow.inference.parting import Evidence, Limits, Parting
from segrow.training import instances

STREET = scenes(1, ["car", "cyclist"], seed=7)[0].image


def blobs(seed, size=(60, 70), blur=2):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=size), blur) > 0


def filled(ring, size):
    return coco_mask.decode(coco_mask.frPyObjects([ring.ravel().tolist()], *size))[..., 0] > 0


@pytest.mark.parametrize("spread", [1, 30])
def test_probabilities_are_the_softmax_of_pytorchs_interpolation(spread):
    logits = spread * torch.randn(1, 5, 6, 7, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(logits, (15, 20), mode="bilinear")[0].softmax(0)
    # The last map is a dropped class's, which counts for background.
    found = decide(logits[0].numpy(), (15, 20), [0, 1, 2, 3, 0], wanted=[2])
    merged = torch.cat([expected[:1] + expected[4:], expected[1:4]]).numpy()
    assert np.array_equal(found.mask, expected.argmax(0) % 4)
    assert np.allclose(found.confidence, np.choose(found.mask, merged), atol=1e-4)
    assert np.allclose(found.probabilities[2], merged[2], atol=1e-4)


@pytest.mark.parametrize("name", ["model", "street_model"])
def test_a_threshold_gives_a_class_just_the_pixels_that_reach_it(name, request):
    model = request.getfixturevalue(name)
    plain, road = model(STREET), model.classes.index("road")
    every = np.stack([plain.probability(one) for one in model.classes])
    assert plain.confidence.dtype == every.dtype == np.float32
    assert np.allclose(every.sum(axis=0), 1, atol=1e-4)
    assert np.allclose(every.max(axis=0), plain.confidence, atol=1e-5)
    for least in np.quantile(every[road], [0.3, 0.95]).tolist():
        found = model(STREET, threshold={"road": least})
        rest = np.where(np.arange(len(every))[:, None, None] == road, -1, every).argmax(axis=0)
        assert np.mean(found.mask == np.where(every[road] >= least, road, rest)) > 0.999
        assert (found.mask != plain.mask).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": {"raod": 0.5}}, "Did you mean 'road'"),
        ({"threshold": {"road": 50}}, "less than or equal to 1"),
        ({"min_area": -1}, "min_area"),
        ({"scale": 0}, "scale"),
        ({"treshold": {}}, "Did you mean 'threshold'"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(SegrowError, match=message):
        model.predict(STREET, **options)


def test_specks_go_to_their_surroundings(street_model):
    def small_parts(mask):
        areas = [
            np.bincount(ndimage.label(mask == k, np.ones((3, 3)))[0].ravel())[1:] for k in range(9)
        ]
        return (np.concatenate(areas) < 30).sum()

    before, after = street_model(STREET).mask, street_model(STREET, min_area=30).mask
    assert small_parts(after) == 0 < small_parts(before)
    assert (before != after).sum() < 30 * small_parts(before)


@pytest.mark.parametrize(("gap", "scale", "count"), [(3, 1, 1), (4, 1, 2), (6, 0.5, 1)])
def test_a_crack_does_not_part_an_object_whose_instances_were_learned(gap, scale, count):
    mask = np.ones((40, 80), np.int16)
    mask[:, 35 : 35 + gap] = 0
    evidence = Evidence(scale, [Parting({"a": Limits()})], [None])
    found = Prediction(None, mask, ["background", "a"], confidence=mask * 1.0, evidence=evidence)
    assert (len(found.objects), sum(one.area for one in found.objects)) == (count, mask.sum())


@pytest.mark.parametrize("seed", range(4))
def test_objects_are_the_connected_parts_but_for_specks(seed):
    mask = blobs(seed, (120, 140)) * (1 + blobs(seed + 9, (120, 140), 9))
    sure = np.random.default_rng(seed).random(mask.shape, np.float32)
    found = Prediction(None, mask.astype(np.int16), ["background", "a", "b"], confidence=sure)
    expected = {
        (name, x.start, y.start, x.stop, y.stop): numbers == number
        for value, name in ((1, "a"), (2, "b"))
        for numbers in [ndimage.label(mask == value, np.ones((3, 3)))[0]]
        for number, (y, x) in enumerate(ndimage.find_objects(numbers), 1)
        if (numbers == number).sum() >= 14**2
    }
    assert len(found.objects) == len(expected) > 3
    for one in found.objects:
        assert np.array_equal(one.mask, own := expected[one.name, *one.box])
        assert (one.area, one.score) == (own.sum(), pytest.approx(sure[own].mean()))
    assert np.array_equal(found.parts.ids >= 0, mask > 0)
    detections = found.to_supervision()
    assert detections.area.tolist() == [one.area for one in found.objects]
    assert detections["class_name"].tolist() == [one.name for one in found.objects]


@pytest.mark.parametrize(("size", "blur", "least"), [(40, 0.1, 1), (60, 2, 1), (500, 25, 0.985)])
def test_polygons_with_holes_fill_to_their_mask(size, blur, least):
    mask = blobs(0, (size, size), blur)
    mask[5:35, 5:35], mask[15:25, 15:25] = True, False
    polygons, painted = polygons_of(Region.of(mask)), np.zeros_like(mask)
    for outline, holes in polygons:
        painted |= filled(outline, mask.shape) > sum(filled(hole, mask.shape) for hole in holes)
    assert any(one.holes for one in polygons)
    for ours in (painted, filled(as_one_ring(polygons), mask.shape)):
        assert (ours & mask).sum() / (ours | mask).sum() >= least - 0.005


def pairs(seed, count):
    """Two lemons that touch, one paler than the other, on grass."""
    rng, samples = np.random.default_rng(seed), []
    for sample in blocks(["grass"], named("grass"), seed, count):
        (y, x), ids = 16 * rng.integers(0, 4, 2), np.zeros((160, 160), int)
        ids[y : y + 64, x : x + 48], ids[y : y + 64, x + 48 : x + 96] = rng.permutation([1, 2])
        lemons = np.array([(0, 0, 0), (240, 230, 40), (240, 230, 130)])[ids]
        image = np.where(ids[..., None], lemons + rng.normal(0, 5, lemons.shape), sample.image)
        image = image.clip(0, 255).astype(np.uint8)
        samples.append(Sample.from_instances(image, ids, {1: "lemon", 2: "lemon"}))
    return samples


def test_touching_objects_are_parted_on_a_model_that_had_no_instances(tmp_path, monkeypatch):
    first = segrow.train(blocks(["wall", "grass"], named("grass")), network=TINY_DINO, **BRIEF)
    first.learn(pairs(0, 8)).edit(rename={"lemon": "fruit"}).save(tmp_path / "model")
    model, unseen = segrow.load(tmp_path / "model"), pairs(1, 3)
    for sample in unseen:
        assert [one.name for one in model(sample.image).objects].count("fruit") == 2
    assert model.evaluate(unseen, map={"lemon": "fruit"}, task="panoptic").all > 80
    monkeypatch.setattr(instances, "CUTS", ())
    assert first.learn(pairs(0, 8)).evaluate(unseen, task="panoptic").all < 40


def test_colours_differ_stay_and_follow_the_datas_table(lemons, tmp_path):
    names = ["background", "tree", "road", *"abcdefghijklmnopq"]
    colours = class_colours(names)
    looks = cv2.cvtColor(np.uint8([colours]), cv2.COLOR_RGB2Lab)[0].astype(float)
    assert np.linalg.norm(looks[:, None] - looks, axis=2)[~np.eye(20, dtype=bool)].min() > 25
    assert np.argmax(colours[1]) == 1
    assert class_colours(names[:7]) == colours[:7]

    (tmp_path / "colours.csv").write_text("background,0,0,0\nwindow,1,200,250\n")
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    sample = blocks(["wall", "window"], named("window"), count=1)[0]
    cv2.imwrite(tmp_path / "images/a.png", sample.image[..., ::-1])
    cv2.imwrite(
        tmp_path / "masks/a.png", np.uint8([(0, 0, 0), (250, 200, 1)])[sample.labels.ids + 1]
    )
    lemons.learn(tmp_path).edit(drop="grass").save(tmp_path / "model")
    before, after = (
        dict(zip(one.classes, one(sample.image).colours, strict=True))
        for one in (lemons, segrow.load(tmp_path / "model"))
    )
    assert (after["lemon"], after["window"]) == (before["lemon"], (1, 200, 250))
    segrow.load(tmp_path / "model").report(tmp_path / "report.html", tmp_path)
    assert "rgb(1, 200, 250)" in (tmp_path / "report.html").read_text()


def test_frames_of_a_generator_are_taken_one_at_a_time(model, tmp_path):
    taken = []
    stream = model.stream(taken.append(k) or STREET for k in range(3))
    name, found = next(stream)
    assert (name, taken) == ("000000", [0])
    assert np.array_equal(found.mask, model(STREET).mask)
    assert [name for name, _ in stream] == ["000001", "000002"]
    found.save(tmp_path / "a.png")
    assert np.array_equal(cv2.imread(tmp_path / "a.png")[..., ::-1], found.overlay())
    with pytest.raises(SegrowError, match="exists"):
        found.save(tmp_path / "a.png")
