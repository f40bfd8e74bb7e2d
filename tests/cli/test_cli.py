import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import QUICK_OPTIONS, TINY_OPTIONS, contents, photo, save
from PIL import Image

import segrow
from segrow.data.streets import CLASSES


def test_train_learn_predict_and_eval(cli, streets, cones, tmp_path):
    first, second, predictions = tmp_path / "first", tmp_path / "a" / "second", tmp_path / "masks"
    options = [*QUICK_OPTIONS, *TINY_OPTIONS, "--classes", "sky, Road,car"]
    assert cli("train", streets, "--out", first, *options).code == 0
    assert cli("learn", first, cones, "--out", second, *QUICK_OPTIONS).code == 0
    assert cli("predict", second, streets / "images", "--out", predictions).code == 0
    assert (predictions / "classes.txt").read_text() == "sky\nroad\ncar\ncone\n"
    assert Image.open(predictions / "overlays" / "val" / "003.jpg").size == (96, 64)

    scores = json.loads(cli("eval", second, streets, "--json").out)
    assert scores["metric"] == "miou"
    assert list(scores["classes"]) == ["sky", "road", "car", "cone"]
    assert json.loads(cli("eval", predictions, streets, "--json").out) == scores
    assert f"{scores['all']:.1f}" in cli("eval", second, streets).out.splitlines()[-1]


def test_eval_scores_another_tools_masks_by_class_name(cli, streets, tmp_path):
    for path in (streets / "masks" / "val").iterdir():
        save(tmp_path / "masks" / path.name, len(CLASSES) - 1 - np.asarray(Image.open(path)))
    (tmp_path / "classes.txt").write_text("\n".join(reversed(CLASSES)))
    assert json.loads(cli("eval", tmp_path, streets, "--json").out)["all"] == 100
    (tmp_path / "masks" / "002.png").unlink()
    assert "no prediction for" in cli("eval", tmp_path, streets).err


def test_options_win_over_set_which_wins_over_config(cli, model_folder, cones, tmp_path):
    (tmp_path / "c.yaml").write_text("iterations: 9\nlearning_rate: 1e-5\nsaf:\n  alpha: 3\n")
    layers = [
        "--config",
        tmp_path / "c.yaml",
        "--set",
        "saf.alpha=2",
        "--set",
        "iterations=5",
        "--method",
        "saf",
    ]
    cli("learn", model_folder, cones, "--out", tmp_path / "out", *layers, *QUICK_OPTIONS)
    settings = segrow.load(tmp_path / "out").steps[-1].settings
    assert (settings["iterations"], settings["saf"]["alpha"]) == (2, 2)
    assert settings["learning_rate"] == 1e-5


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train nowhere", "nowhere does not exist"),
        ("train MODEL", "no format that segrow reads"),
        ("train STREETS --classes rood,sky", "Unknown class 'rood'"),
        ("train STREETS --map rood=street", "Did you mean 'road'?"),
        ("train STREETS --map road", "theirs=ours"),
        ("train STREETS --method saf+mob", "Did you mean 'mib'?"),
        ("train STREETS --model deeplab", "Unknown model"),
        ("train STREETS --split tran", "Did you mean 'train'?"),
        ("train STREETS --set saf.alfa=1", "Did you mean 'saf.alpha'?"),
        ("train STREETS --method saf --set saf.anchor=rood", "Unknown class 'rood'"),
        ("train STREETS --set iterations", "key=value"),
        ("train STREETS --set classes=road", "not a setting"),
        ("train STREETS --set scales=[2,1]", "scales"),
        ("train STREETS --iterations 0", "iterations cannot be 0"),
        ("train STREETS --device abacus", "no device 'abacus'"),
        ("train STREETS --config nowhere.yaml", "nowhere.yaml does not exist"),
        ("train STREETS --set network.weights=nowhere.pt", "nowhere.pt does not exist"),
        ("train BROKEN", "003.png is not an image"),
        ("learn STREETS STREETS", "not a segrow model"),
        ("learn MODEL BROKEN", "003.png is not an image"),
        ("predict MODEL nowhere.jpg", "nowhere.jpg does not exist"),
        ("predict MODEL BROKEN", "003.png is not an image"),
        ("bench camvid --data STREETS --methods saf", "Did you mean 'camvid-7-1'?"),
        ("bench camvid-7-1 --data STREETS --methods saf", "Unknown class 'fence'"),
        ("bench camvid-7-1 --data STREETS --methods saf,zzz", "Unknown method 'zzz'"),
        ("bench camvid-7-1 --data STREETS --methods saf --set scenario=3", "scenario"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(
    cli, command, cause, streets, model_folder, tmp_path
):
    broken = shutil.copytree(streets, tmp_path / "broken")
    (broken / "images" / "val" / "003.png").write_text("not a photo")
    paths = {"STREETS": streets, "MODEL": model_folder, "BROKEN": broken}
    result = cli(
        *(paths.get(word, word) for word in command.split()), "--out", tmp_path / "a" / "b"
    )
    assert (result.code, result.out) == (1, "")
    assert cause in result.err
    assert result.err.count("\n") == 1
    assert list(tmp_path.iterdir()) == [broken]


def test_out_is_replaced_only_when_asked(cli, model_folder, cones, tmp_path):
    out = shutil.copytree(model_folder, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    before, learn = contents(out), ["learn", model_folder, cones, "--out", out, *QUICK_OPTIONS]
    assert "--overwrite" in cli(*learn).err
    assert "--overwrite" in cli("predict", model_folder, cones / "images", "--out", out).err
    assert "input model" in cli("learn", out, cones, "--out", out, "--overwrite").err
    assert contents(out) == before
    assert cli(*learn, "--overwrite").code == 0
    assert "cone" in segrow.load(out).classes
    assert (out / "notes.txt").read_text() == "mine"


def test_predict_never_replaces_the_labels_of_its_input(cli, model_folder, cones, tmp_path):
    data = shutil.copytree(cones, tmp_path / "data")
    assert cli("predict", model_folder, data / "images", "--out", data).code == 1
    assert contents(data) == contents(cones)


def test_predict_keeps_equal_stems_apart_and_adds_to_its_folder(cli, model_folder, tmp_path):
    for name in ("a/x.jpg", "b/x.png", "y.1.png"):
        save(tmp_path / name, photo(21, 33))
    out = tmp_path / "out"
    cli("predict", model_folder, tmp_path / "a" / "x.jpg", tmp_path / "b", "--out", out)
    cli("predict", model_folder, tmp_path, "--out", out)
    assert {path.as_posix() for path in contents(out / "masks")} == {
        "a/x.png",
        "b/x.png",
        "y.1.png",
    }


def test_a_class_may_have_commas_in_its_name(cli, streets, tmp_path):
    car, tree = "car, auto, motorcar", "tree, plant"
    data, first = shutil.copytree(streets, tmp_path / "data"), tmp_path / "first"
    names = [{"car": car, "tree": tree}.get(name, name) for name in CLASSES]
    (data / "classes.txt").write_text("\n".join(names))
    chosen = ["--classes", "sky,Car,auto, motorcar,road", "--classes", "bush, shrub"]
    options = [*chosen, "--map", f"{tree}=bush, shrub", *QUICK_OPTIONS, *TINY_OPTIONS]
    assert cli("train", data, "--out", first, *options).code == 0
    assert segrow.load(first).classes == ["sky", car, "road", "bush, shrub"]
    renames = ["--rename", f"{car}=car", "--rename", "sky=air,road=way"]
    cli("edit", first, *renames, "--drop", "bush, shrub", "--out", tmp_path / "second")
    assert segrow.load(tmp_path / "second").classes == ["air", "car", "way"]
    unclear = cli("edit", first, "--rename", f"sky=air,{car}=car", "--out", tmp_path / "third")
    assert "--rename of its own" in unclear.err


def test_the_line_that_names_a_report_says_that_it_shows_photos(cli, model_folder, cones, tmp_path):
    learned = cli("learn", model_folder, cones, "--out", tmp_path / "new", *QUICK_OPTIONS)
    reported = cli("report", model_folder, "--data", cones, "--out", tmp_path / "a.html")
    for result in (learned, reported):
        (line,) = [line for line in result.out.splitlines() if ".html" in line]
        assert "shows photos" in line


def test_bands_are_chosen_on_the_command_line(cli, streets, tmp_path):
    folder, photo = tmp_path / "model", streets / "images/val/000.png"
    cli("train", streets, "--out", folder, "--bands", "3,2,1", *QUICK_OPTIONS, *TINY_OPTIONS)
    pixels = np.asarray(Image.open(photo))
    assert np.array_equal(segrow.load(folder).predict(photo).image, pixels[..., ::-1])
    assert np.array_equal(segrow.load(folder).predict([photo])[0].image, pixels[..., ::-1])
    for verb, options in {"predict": [photo, "--out", tmp_path / "out"], "eval": [streets]}.items():
        assert "three bands" in cli(verb, folder, *options, "--bands", "1,2").err


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "segrow", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "learn" in result.stdout
    assert "torch" not in result.stderr
