"""The page in a real browser, and its server's guards."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import chromium, same_weights
from PIL import Image
from playwright.sync_api import expect
from stand_ins import SIDE, ColourSam, write_fruit

import segrow
from segrow.labelling.server import LARGEST_REQUEST, listening, serving
from segrow.labelling.session import open_session

NAME = "<img src=x> window"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def truth(tmp_path):
    return write_fruit(tmp_path / "photos", 3)


@pytest.fixture
def address(tmp_path, truth, lemons):
    folders = tmp_path / "photos", tmp_path / "data"
    with (
        listening(0) as listener,
        open_session(*folders, lemons, sam=ColourSam(), estimates=False) as session,
        serving(session, listener) as (address, _),
    ):
        yield address


@contextmanager
def opened(browser, address):
    """It fails on any error in the page, and on any request to another address."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        page, asked, errors = context.new_page(), [], []
        context.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Security Policy" in m.text and errors.append(m.text))
        page.goto(address)
        yield page
    assert not errors
    assert {urlsplit(url).netloc for url in asked} == {urlsplit(address).netloc}


def photo_name(page):
    return page.locator("#photos [aria-pressed=true] .name").inner_text()


def on_screen(page, x, y):
    box = page.locator("#picture").bounding_box()
    return box["x"] + x / SIDE * box["width"], box["y"] + y / SIDE * box["height"]


def centre(page, mask):
    return on_screen(page, *(axis.mean() for axis in mask.nonzero()[::-1]))


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def name_class(page, name):
    expect(page.locator("#welcome input")).to_be_focused()
    page.keyboard.type(f"{name}\n")
    expect(page.locator("#hint")).to_contain_text(f"Click on each {name}")


def test_from_the_first_screen_to_a_saved_model(browser, address, truth, lemons, tmp_path):
    with opened(browser, address) as page:
        objects, proposals = page.locator("#objects path"), page.locator("#proposals path")
        name_class(page, NAME)
        first = photo_name(page)
        page.mouse.click(*centre(page, truth[first]["window"]))
        expect(objects).to_have_count(1)
        page.keyboard.press("Enter")
        expect(proposals).to_have_count(1)

        second = photo_name(page)
        page.mouse.click(*centre(page, truth[second]["window"]), button="right")
        expect(proposals).to_have_count(0)
        page.keyboard.press("Control+z")
        page.locator(".chip.accept").click()
        expect(objects).to_have_count(1)
        page.keyboard.press("o")
        expect(page.locator("#before")).to_contain_text("grass")
        page.get_by_role("button", name="Done").first.click()
        expect(page.locator("#count")).to_have_text("2 of 3 done")
        expect(page.locator("#photos li")).to_have_count(3)
        page.keyboard.press("s")
        expect(page.locator("#end")).to_be_visible()

        page.locator("#save").click()
        expect(page.locator("#saved")).to_have_text(f"Saved {tmp_path / 'data-model'}")
        assert page.locator("img").count() == 0
        page.locator("#photos").get_by_text(first).click()
        expect(page.locator("#hint")).to_contain_text("This photo is done")
    for name in (first, second):
        assert np.array_equal(Image.open(tmp_path / "data/masks" / name), truth[name]["window"])
    saved = segrow.load(tmp_path / "data-model")
    assert saved.classes[-1] == NAME
    assert same_weights(saved, lemons.learn(tmp_path / "data", trial_share=0))


def test_gestures_land_where_they_point_and_a_second_tab_sees_them(
    browser, address, truth, tmp_path
):
    with opened(browser, address) as page:
        objects = page.locator("#objects path")
        name_class(page, "window")
        name = photo_name(page)
        window, orange = truth[name]["window"], truth[name]["orange"]
        ys, xs = window.nonzero()
        corners = (xs.min() - 1, ys.min() - 1), (xs.max() + 2, ys.max() + 2)
        drag(page, *(on_screen(page, *corner) for corner in corners))
        expect(objects).to_have_count(1)
        page.keyboard.down("Shift")
        page.mouse.click(*centre(page, orange))
        page.keyboard.up("Shift")
        expect(objects).to_have_attribute("d", re.compile("Z.+Z"))

        whole = page.locator("#canvas").get_attribute("viewBox")
        page.mouse.move(*on_screen(page, 16, 80))
        page.mouse.wheel(0, -200)
        expect(page.locator("#canvas")).not_to_have_attribute("viewBox", whole)
        before = on_screen(page, 16, 80)
        page.keyboard.down(" ")
        drag(page, (500, 300), (560, 320))
        page.keyboard.up(" ")
        assert np.subtract(on_screen(page, 16, 80), before) == pytest.approx((60, 20), abs=1)
        page.keyboard.press("Escape")
        page.keyboard.press("b")
        drag(page, on_screen(page, 16, 70), on_screen(page, 16, 90))
        expect(objects).to_have_count(2)

        with opened(browser, page.url) as other:
            expect(other.locator("#objects path")).to_have_count(2)
            other.keyboard.press("z")
            expect(objects).to_have_count(1)
        page.reload()
        expect(objects).to_have_count(1)
        page.keyboard.press("y")
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("1 of 3 done")
    mask = np.array(Image.open(tmp_path / "data/masks" / name)) == 1
    assert np.array_equal(mask[:, 32:], (window | orange)[:, 32:])
    ys, xs = mask[:, :32].nonzero()
    assert (xs.mean(), ys.mean()) == pytest.approx((15.5, 79.5), abs=1)


def ask(address, path="", body=None, **headers):
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(
        method, url.path + path, text, {"Content-Type": "application/json"} | headers
    )
    response = connection.getresponse()
    return response.status, response.read()


def test_the_server_answers_only_its_own_page(address):
    root, naming = f"http://{urlsplit(address).netloc}/", {"name": "a"}
    assert urlsplit(address).hostname == "127.0.0.1"
    assert ask(address, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    refused = [
        ask(root),
        ask(root, "overview"),
        ask(f"{address[:-2]}/", "overview"),
        ask(address, "overview", Host="example.com"),
        ask(address, "classes", naming, Origin="http://localhost:1"),
        ask(address, "classes", naming, Origin="null"),
    ]
    assert {status for status, _ in refused} == {403}
    assert ask(address, "classes", **{"Content-Length": str(LARGEST_REQUEST + 1)})[0] == 413
    assert json.loads(ask(address, "overview")[1])["classes"] == []
    for path in ("../server.py", "%2e%2e/server.py", "photos/..%2F0.png/picture", "docs"):
        assert ask(address, path)[0] == 404
    assert ask(address, "photos/0.png/picture")[0] == 400
    key = json.loads(ask(address, "next", {})[1])["key"]
    for action, status in [
        ({"kind": "click", "at": [1, float("nan")], "label": 0}, 422),
        ({"kind": "click", "at": [1, 1], "label": 0}, 400),
        ({"kind": "accept", "ids": ["x"]}, 400),
    ]:
        assert ask(address, f"photos/{key}", {"action": action})[0] == status


def test_a_killed_server_loses_nothing(truth, tmp_path, lemons):
    folders = tmp_path / "photos", tmp_path / "data"
    script = (
        f"import sys; sys.path += {[str(path) for path in Path(__file__).parents[:2]]}\n"
        "import segrow, stand_ins\n"
        "segrow.label(*sys.argv[1:], port=0, browser=False, sam=stand_ins.ColourSam())"
    )
    with subprocess.Popen([sys.executable, "-c", script, *folders], stdout=subprocess.PIPE) as run:
        try:
            address = run.stdout.readline().decode().strip()
            ask(address, "classes", {"name": "grass"})
            key = json.loads(ask(address, "next", {})[1])["key"]
            click = {"action": {"kind": "click", "at": [9, 9], "label": 0}}
            shown = json.loads(ask(address, f"photos/{key}", click)[1])
        finally:
            run.kill()
    with open_session(*folders, lemons, sam=ColourSam()) as session:
        again = json.loads(json.dumps(session.open_next()))
    assert (again["key"], again["objects"]) == (key, shown["objects"])
    assert shown["objects"]
