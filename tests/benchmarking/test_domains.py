"""Steps that bring other data: with the same classes, new ones, or both."""

import json

import layouts
import pytest
from helpers import QUICK, TINY_NETWORK, scenes

import segrow
from segrow import SegrowError
from segrow.data.streets import CLASSES, OBJECTS, write_plain
from segrow.training import step

SCENERY = ["sky", "building", "tree", "pavement", "road"]
TINY = {"model": "deeplabv3-r18", "network": TINY_NETWORK} | QUICK


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    """Two data sets, of which the second numbers its classes in another order."""
    root = tmp_path_factory.mktemp("towns")
    for seed, (name, classes, count) in enumerate(
        [("north", CLASSES, 4), ("south", CLASSES[::-1], 3)]
    ):
        write_plain(root / name, "train", scenes(count, OBJECTS, seed), classes)
        write_plain(root / name, "val", scenes(2, OBJECTS, seed + 2), classes)
    return root


@pytest.fixture
def recipe(tmp_path):
    domains = {"north": {"folder": "north"}, "south": {"folder": "south"}}
    scenario = {"protocol": "overlapped", "classes": [*SCENERY, "car"], "steps": [5, 1]}
    scenario |= {"domains": domains, "visits": ["north", "south"]}
    (tmp_path / "towns.yaml").write_text(json.dumps({"scenario": scenario}))
    return tmp_path / "towns.yaml"


@pytest.mark.parametrize(
    ("scenario", "labelled"),
    [
        ({"steps": [6, 0]}, [*SCENERY, "car"]),
        ({}, [*SCENERY, "car"]),
        ({"domains.south.labels": "new"}, ["car"]),
    ],
)
def test_a_step_sees_its_own_domain_and_labels_alone(
    scenario, labelled, recipe, towns, tmp_path, monkeypatch
):
    seen = []
    monkeypatch.setattr(step, "fit", lambda one, *_: seen.append(list(one.samples)))
    results = segrow.bench(recipe, towns, "finetune", tmp_path / "run", scenario=scenario, **TINY)
    assert [{one.id.split("/")[0] for one in own} for own in seen] == [{"north"}, {"south"}]
    for ours, drawn in zip(seen[1], scenes(3, OBJECTS, 1), strict=True):
        assert ours.labels.labelled == set(labelled)
        assert ours.labels.areas() == {
            n: a for n, a in drawn.labels.areas().items() if n in labelled
        }
    added = results["methods"]["finetune"]["steps"][1]["added"]
    assert added == ([] if "steps" in scenario else ["car"])


def test_each_domain_is_scored_and_shown_after_each_step(recipe, towns, tmp_path):
    run = tmp_path / "run"
    summary = segrow.bench(recipe, towns, "joint,mib", run, seeds=2, **TINY)
    methods = json.loads((run / "seed-0/results.json").read_text())["methods"]
    (joint,), (first, last) = (methods[name]["steps"] for name in ("joint", "mib"))
    assert (joint["images"], joint["iterations"], joint["trained_on"]) == (7, 4, ["north", "south"])
    south = segrow.load(run / "seed-0/mib/step-1").evaluate(towns / "south")
    assert first["domains"]["south"]["all"] == pytest.approx(south.all)
    assert first["all"] == pytest.approx(first["domains"]["north"]["all"])
    road = [own["classes"]["road"] for own in last["domains"].values()]
    assert last["classes"]["road"] == pytest.approx(sum(road) / 2)

    mib = summary["methods"]["mib"]
    score, spread = mib["steps"][1]["domains"]["south"]["all"], mib["spread"]["domains"]["south"]
    cell = f"{score:.1f} ± {spread:.1f}"
    assert cell in (run / "results.md").read_text("utf-8")
    page = (run / "seed-0/report.html").read_text("utf-8")
    assert "Score in the domain south" in page
    assert f"<td>north</td><td>{first['all']:.1f}</td><td>{south.all:.1f}</td>" in page


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"visits": "north"}, "one of the domains for each step"),
        ({"visits": "north,west"}, "west, which is not among"),
        ({"steps": [6, 0], "visits": "north,north"}, "step 2 adds no class"),
        ({"steps": [6, 0], "domains.south.labels": "new"}, "step 2 adds no class"),
        ({"domains.south.images": "night*"}, "No image of"),
        ({"domains.south.folder": "east"}, "east"),
    ],
)
def test_bad_domains_are_refused(scenario, message, recipe, towns, tmp_path):
    with pytest.raises(SegrowError, match=message):
        segrow.bench(recipe, towns, "mib", tmp_path / "run", scenario=scenario, **TINY)


@pytest.mark.parametrize("name", ["camvid-day-dusk", "cityscapes-bdd100k"])
def test_the_recipes_run_on_the_official_layouts(name, tmp_path):
    data, first, second = tmp_path / "data", *name.split("-")[-2:]
    masks = layouts.one_class_each(11 if first == "day" else 19)
    for split, own in (("train", masks), ("val", masks[::4])):
        if first == "day":
            layouts.camvid(data, split, own)
            for file in [*data.glob(f"{split}*/???[01].png")]:
                file.rename(file.with_name(f"0001TP_{file.name}"))
        else:
            layouts.cityscapes(data / first, split, own[::2])
            layouts.bdd100k(data / second, split, own[1::2])
    steps = segrow.bench(name, data, "saf", tmp_path / "run", **TINY)["methods"]["saf"]["steps"]
    assert [one["images"] for one in steps] == ([16, 6] if first == "day" else [19, 19])
    assert [*steps[1]["domains"]] == [first, second]
