"""The report, in a browser, and the other ways to look at results."""

import json
import shutil
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
from helpers import QUICK, QUICK_OPTIONS, TINY, TINY_QUERY_NETWORK, chromium, drawn, scenes

import segrow
from segrow.data.dataset import Dataset
from segrow.data.streets import CLASSES
from segrow.report import changes
from segrow.report.page import Section


def test_a_page_of_150_classes_keeps_names_as_text_and_asks_for_nothing(tmp_path):
    names = [*(f"c{k}" for k in range(148)), '"><img src=x>', "<script>"]
    mask = (np.arange(96 * 64) // 40 % 150).reshape(64, 96)
    data = [segrow.Sample.from_mask(one.image, mask, names, "<b>id") for one in scenes(2, [])]
    first = segrow.train(data, classes=names[:-1], method="saf", **TINY, **QUICK)
    first.learn(data, classes=names[-1:], method="saf", check=data, **QUICK).report(
        tmp_path / "a.html", data
    )
    with chromium() as browser:
        page, asked, errors = browser.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "a.html").as_uri())
        assert "how well it learned <script>." in page.inner_text("#answer")
        assert page.locator("script, img[src=x]").count() == 0
        assert page.locator("details .key span").count() == 150
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert "Mixed samples" in page.inner_text("body")
    assert [url for url in asked if not url.startswith("data:")] == [(tmp_path / "a.html").as_uri()]
    assert not errors


def test_the_answer_and_the_heat_map_name_what_was_lost():
    steps = [{"a": 80, "b": 60}, {"a": 90, "b": 45, "c": 50}]
    section = Section("m", [{"metric": "miou", "classes": scores, "new": 50} for scores in steps])
    assert section.answer() == (
        "It learned c to 50.0 IoU. The old classes went from 70.0 to 67.5, "
        "and b fell most, from 60.0 to 45.0."
    )
    assert dict(section.heat())["b"] == [("60", 0), ("45", 0.5)]


class Painter:
    def __init__(self, classes, *rows):
        self.predicted_classes, self._rows = classes, iter(rows)

    def segment(self, image):
        return np.array([[self.predicted_classes.index(c) for c in next(self._rows)]], np.int16)


def test_regressions_come_first_and_the_old_model_stands_in_for_missing_labels(monkeypatch):
    monkeypatch.setattr(changes, "FEWEST_PIXELS", 1)
    data = Dataset.from_samples([drawn("c..."), drawn("c..#")]).with_background()
    before, after = Painter("ab", "aaab", "aabb"), Painter("abc", "caab", "cacc")
    found = changes.find_changes(before, after, data, [False] * 2)
    assert [view.percent for view in found.views] == [25, 0]
    assert found.confusions == [("b", "c", 50)]


def test_bench_and_learn_leave_pages_and_logs(cli, streets, cones, tmp_path):
    scenario = {"protocol": "overlapped", "classes": CLASSES, "steps": [7, 1], "exclusive": []}
    settings = {"model": "mask2former-r18", "network": TINY_QUERY_NETWORK, "scenario": scenario}
    run = tmp_path / "run"
    segrow.bench("camvid-7-1", streets, "joint,simcis", run, **settings, **QUICK)
    page = (run / "report.html").read_text("utf-8")
    assert (page.count("<svg"), page.count('alt="feature clusters"')) == (3, 6)
    assert (run / "simcis/logs/step-2.csv").read_text().splitlines()[1].startswith("2,")
    assert any((run / "simcis/logs/step-2").glob("events.*"))
    assert cli("report", run, "--out", tmp_path / "a.html").code == 0
    assert "--overwrite" in cli("report", run, "--out", tmp_path / "a.html").err

    first = run / "simcis/step-1"
    assert cli("learn", first, cones, "--out", tmp_path / "new", *QUICK_OPTIONS).code == 0
    assert 'alt="before"' in (tmp_path / "new-report.html").read_text("utf-8")
    assert (tmp_path / "new-logs/step-2.csv").exists()
    cli("report", first, tmp_path / "new", "--data", streets, "--out", tmp_path / "b.html")
    assert 'alt="before"' in (tmp_path / "b.html").read_text("utf-8")
    (tmp_path / "mine-report.html").write_text("mine")
    cli("learn", first, cones, "--out", tmp_path / "mine", *QUICK_OPTIONS)
    assert (tmp_path / "mine-report.html").read_text() == "mine"


def test_predict_takes_globs_and_videos(cli, model, model_folder, streets, tmp_path):
    film = cv2.VideoWriter(str(tmp_path / "a b.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 5, (96, 64))
    images = [scene.image for scene in scenes(3, ["car"])]
    for image in images:
        film.write(image[..., ::-1].copy())
    film.release()
    masks = [prediction.mask for prediction in model.predict(tmp_path / "a b.avi")]
    assert np.array_equal(masks, [prediction.mask for prediction in model.predict(images)])
    out = tmp_path / "out"
    done = cli(
        "predict", model_folder, tmp_path / "*.avi", streets / "images/**/01?.png", "--out", out
    )
    assert "Wrote 5 masks" in done.out
    assert np.array_equal(cv2.imread(out / "masks/a b/000002.png", cv2.IMREAD_GRAYSCALE), masks[2])
    assert cv2.VideoCapture(out / "overlays/a b.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    (tmp_path / "bad.mp4").write_text("no video")
    assert "not a video" in cli("predict", model_folder, tmp_path / "bad.mp4", "--out", out).err


def test_a_glob_passes_over_earlier_predictions(model, streets, tmp_path):
    shutil.copy(next(streets.glob("images/**/*.png")), tmp_path)
    counts = [model.predict_files(tmp_path / "**" / "*.png", tmp_path / "out") for _ in range(2)]
    assert counts == [1, 1]


def test_results_show_themselves_in_a_notebook(model, streets):
    renamed = model.edit(rename={"sky": "<script>"})
    for shown in (renamed, renamed.evaluate(streets, map={"sky": "<script>"})):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()
    assert model.predict(scenes(1, [])[0].image)._repr_jpeg_().startswith(b"\xff\xd8")


def test_load_takes_a_hub_name_but_not_a_mistyped_path(model, model_folder, monkeypatch, tmp_path):
    def download(name, local_dir, allow_patterns):
        shutil.copytree(model_folder, local_dir)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    assert segrow.load("someone/streets").classes == model.classes
    Path("runs").mkdir()
    with pytest.raises(segrow.SegrowError, match="does not exist"):
        segrow.load("runs/streets")


def test_list_shows_what_fits_each_model(cli):
    found = json.loads(cli("list", "--json").out)
    assert "eclipse" in found["models"]["mask2former-r50"]["methods"]
    assert "ssul" in set(found["models"]["deeplabv3-r18"]["methods"]) - set(
        found["models"]["dino-s"]["methods"]
    )
    assert "graft (default)" in cli("list").out


def test_the_shell_completes_commands(cli, monkeypatch):
    for name, value in {
        "_SEGROW_COMPLETE": "complete_bash",
        "COMP_WORDS": "segrow le",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert cli().out.split() == ["learn"]
