"""The studio in Chromium: what a seek costs, and whether a long take is slower to appear than a short one."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright
from pxr import Usd, UsdGeom

import simtake

from measuring import Result, best_of, seconds, tumbling

BODIES = 500
FPS = 60
SEEK_BUDGET = 2e-3

_SEEKS = """async () => {
    const costs = [];
    for (let round = 0; round < 10; round++) {
        const start = performance.now();
        for (let seek = 0; seek < 50; seek++) simtake.seek(Math.random() * simtake.state.duration);
        costs.push((performance.now() - start) / 50 / 1000);
        await new Promise(requestAnimationFrame);
    }
    return costs;
}"""

_SEEK_TO_THE_END = """async () => {
    const start = performance.now();
    simtake.seek(simtake.state.duration);
    do await new Promise(requestAnimationFrame);
    while (!simtake.ready);
    return (performance.now() - start) / 1000;
}"""


def studio_seek() -> Result:
    """Script time to pose every body between two frames and update the panels. Drawing follows, once a screen frame."""
    with tempfile.TemporaryDirectory() as folder, _chromium() as browser:
        recording = _record(Path(folder), 10)
        with simtake.studio(recording, open_browser=False, port=0) as studio:
            page = _opened(browser, studio.url)
            page.evaluate("simtake.select('/World/body_7')")
            for moment in np.arange(0, 10.5, 0.5):
                page.evaluate("(time) => simtake.seek(time)", moment)
                page.wait_for_function("() => simtake.ready")
            page.wait_for_selector(".plot canvas")
            requests: list[str] = []
            page.on("request", lambda request: requests.append(request.url))
            cost = statistics.median(page.evaluate(_SEEKS))
    assert not requests, f"Seeking asked the server for {requests}"
    name = f"Studio: a seek with {BODIES} bodies, with no request"
    return Result(name, seconds(cost), f"{seconds(SEEK_BUDGET)} budget", cost / SEEK_BUDGET, 1, at_most=True)


def studio_first_picture() -> Result:
    """From the call to `simtake.studio` until the page has drawn the take, each time in a new browser."""
    with tempfile.TemporaryDirectory() as folder:
        recordings = [_record(Path(folder), length) for length in (600, 10)]
        long, short = best_of(3, *(lambda _, each=each: first_picture_and_seek(each)[0] for each in recordings))
    name = f"Studio: first picture of 10 minutes of {BODIES} bodies"
    return Result(name, seconds(long), f"{seconds(short)} for 10 seconds", long / short, 1.5, at_most=True)


def first_picture_and_seek(recording: Path) -> tuple[float, float]:
    """Seconds until a new browser has drawn the first frame, and from then until it has drawn the last."""
    with _chromium() as browser:
        start = time.perf_counter()
        with simtake.studio(recording, open_browser=False, port=0) as studio:
            serving, page = time.perf_counter() - start, _opened(browser, studio.url)
            return serving + page.evaluate("simtake.firstPicture") / 1000, page.evaluate(_SEEK_TO_THE_END)


@contextmanager
def _chromium() -> Iterator[Browser]:
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def _opened(browser: Browser, url: str) -> Page:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(url)
    page.wait_for_function("() => window.simtake?.firstPicture", timeout=180_000)
    return page


def _record(folder: Path, length: int) -> Path:
    paths = [f"/World/body_{number}" for number in range(BODIES)]
    stage = Usd.Stage.CreateNew(str(scene := folder / f"scene_{length}.usda"))
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    for path in paths:
        UsdGeom.Cube.Define(stage, path).CreateSizeAttr(0.05)
    stage.Save()
    positions, wxyzs = tumbling(10 * FPS, BODIES)
    with simtake.record_arrays(paths, folder / str(length), stage=scene, fps=FPS) as recorder:
        for frame in range(length * FPS + 1):
            recorder.capture(frame / FPS, positions[frame % len(positions)], wxyzs[frame % len(wxyzs)])
    return recorder.path
