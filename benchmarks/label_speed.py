"""How quickly the labelling page answers, in a real browser, and how much memory its server takes.

python benchmarks/label_speed.py MODEL PHOTOS [--copies N] [--finish N]. It starts `segrow label` on
N links to the photos, with an empty feature cache unless SEGROW_CACHE is set. It needs Linux.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from operator import itemgetter
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from segrow.data.images import find_images

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# From the release of the mouse button to the frame that shows the changed outlines.
WATCH = """() => {
  window.latencies = [];
  let released;
  addEventListener("pointerup", (event) => (released = event.timeStamp), true);
  new MutationObserver(() => requestAnimationFrame(() => {
    if (released) latencies.push(performance.now() - released);
    released = null;
  })).observe(document.getElementById("objects"), { childList: true });
}"""


class Visit:
    def __init__(self, page):
        self.page = page

    def ask(self, path):
        return self.page.evaluate("path => fetch(path).then(answer => answer.json())", path)

    def photo(self):
        return self.ask(f"photos/{self.page.evaluate('location.hash.slice(1)')}")

    def wait(self, condition):
        while not condition():
            time.sleep(0.1)

    def click(self):
        """In the middle of the photo. Returns the milliseconds until its outline shows."""
        box = self.page.locator("#picture").bounding_box()
        self.page.evaluate("latencies.length = 0")
        self.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.page.wait_for_function("latencies.length", polling=50)
        return self.page.evaluate("latencies[0]")

    def finish(self):
        """Returns when it pressed Done, once the next photo shows."""
        before, started = self.page.evaluate("location.hash"), time.perf_counter()
        self.page.keyboard.press("Enter")
        self.page.wait_for_function("before => location.hash != before", arg=before, polling=20)
        return started


def work(visit, count, pause):
    """Every third photo is clicked during the refit. On the others, it waits for proposals."""
    page, clicks, waits = visit.page, {False: [], True: []}, {}
    page.fill("#welcome input", "thing")
    page.keyboard.press("Enter")
    page.evaluate(WATCH)
    # A click is to reach SAM, and not to accept a proposal.
    page.evaluate("proposals.style.pointerEvents = marks.style.pointerEvents = 'none'")
    visit.wait(lambda: visit.photo()["ready"])
    clicks[False].append(visit.click())
    for number in range(1, count + 1):
        for _ in range(pause - 1):
            time.sleep(0.5)
            page.keyboard.press("z")
            time.sleep(0.4)
            clicks[visit.photo()["proposing"]].append(visit.click())
        time.sleep(1)
        started = visit.finish()
        visit.wait(lambda: visit.photo()["ready"])
        if number % 3:
            visit.wait(lambda: not visit.photo()["proposing"])
            waits[number] = time.perf_counter() - started
        is_refitting = visit.photo()["proposing"]
        clicks[is_refitting].append(visit.click())
        waited = f", proposals in {waits[number]:.1f} s" if number in waits else ""
        print(f"{number}: click {clicks[is_refitting][-1]:.0f} ms{waited}", file=sys.stderr)
    for is_refitting, times in filter(itemgetter(1), clicks.items()):
        when = "during a refit" if is_refitting else "otherwise"
        print(f"Click to mask {when}, in ms: {spread(times, 150)}")
    print(f"New proposals, in s: {spread(waits.values(), 3)}")


def spread(times, limit):
    within = f"{sum(one <= limit for one in times)} of {len(times)} within {limit}"
    return f"median {median(times):.3g}, most {max(times):.3g}, {within}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model folder, or - for none")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--finish", type=int, default=0, help="photos to label")
    parser.add_argument("--pause", type=int, default=3, help="seconds spent on each, one a click")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        root, originals = Path(name), list(find_images(options.photos))[: options.copies]
        (root / "photos").mkdir()
        files = [
            shutil.copyfile(file, root / f"{k}{file.suffix}") for k, file in enumerate(originals)
        ]
        for number, file in zip(range(options.copies), cycle(files)):
            os.link(file, root / "photos" / f"{number}{file.suffix}")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, bypass_csp=True)
        command = [sys.executable, "-m", "segrow", "label", root / "photos", "--out", root / "data"]
        command += ["--no-browser", *["--model", options.model] * (options.model != "-")]
        environment, started = (
            {"SEGROW_CACHE": str(root / "cache"), **os.environ},
            time.perf_counter(),
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
            try:
                address, printed = server.stdout.readline().decode().strip(), time.perf_counter()
                page.goto(address)
                page.wait_for_selector("#picture[href]")
                shown = time.perf_counter()
                print(f"Address in {printed - started:.1f} s, photo {shown - printed:.2f} s later")
                if options.finish:
                    work(Visit(page), options.finish, options.pause)
                status = Path(f"/proc/{server.pid}/status").read_text()
                peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
                print(f"The server's peak memory: {peak:.2f} GB")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
