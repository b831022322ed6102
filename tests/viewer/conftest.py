"""A real Chromium, and a page in it that may neither log an error nor reach beyond the address it was opened at."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from drop_scene import record_drop

import simtake

from support import need, usda

ROOT = Path(__file__).resolve().parents[2]
CHROMIUM_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"]


@pytest.fixture(scope="session")
def built():
    """Builds the page if its sources are newer."""
    studio, bundle = ROOT / "studio", ROOT / "src/simtake/viewer/static/studio.js"
    newest = max(file.stat().st_mtime for file in [*studio.glob("*.*"), *studio.glob("src/**/*")])
    if not bundle.exists() or bundle.stat().st_mtime < newest:
        need(npm := shutil.which("npm"), "npm is needed to rebuild the page")
        if not (studio / "node_modules").is_dir():
            subprocess.run([npm, "install"], cwd=studio, check=True)
        subprocess.run([npm, "run", "--silent", "build"], cwd=studio, check=True)


@pytest.fixture(scope="session")
def browser(built):
    from playwright.sync_api import sync_playwright

    need(chromium := shutil.which("chromium"), "there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def allowed_errors():
    """Patterns of the console errors that a test provokes on purpose."""
    return []


@pytest.fixture
def page(browser, allowed_errors, serve):
    """It depends on `serve` so as to close before the studios stop, and not in the middle of a request."""
    context = browser.new_context(viewport={"width": 1000, "height": 640})
    page, errors, homes, strays = context.new_page(), [], set(), []
    page.set_default_timeout(30_000)

    def check(request):
        address = urlsplit(request.url)
        place = request.url.partition("#")[0] if address.scheme == "file" else address.netloc
        if request.is_navigation_request() and address.hostname in (None, "127.0.0.1", "localhost"):
            homes.add(place)
        elif address.scheme not in ("data", "blob") and place not in homes:
            strays.append(request.url)

    page.on("request", check)
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    yield page
    context.close()
    assert not [error for error in errors if not any(re.search(pattern, error) for pattern in allowed_errors)]
    assert not strays


@pytest.fixture
def serve(built):
    """Starts studios, which stop after the test."""
    with ExitStack() as running:
        yield lambda source, **options: running.enter_context(
            simtake.studio(source, open_browser=False, port=0, **options)
        )


@pytest.fixture(scope="session")
def dropped(tmp_path_factory):
    """A recording of an arm that drops a cube, and what MuJoCo had after each step."""
    return record_drop(tmp_path_factory.mktemp("dropped") / "drop")


@pytest.fixture
def record_slides(tmp_path):
    """Records three episodes, of 2, 1 and 1 s at 20 fps.

    In episode `e` the cube is at (t, e, 0.5), turned by t radians about Z; from `swerve` seconds on, 0.25 m higher.
    """
    shapes = """def Cube "cube" { double size = 0.6 } def Sphere "ball" { double radius = 0.2 }"""
    stage = usda(tmp_path / "scene.usda", f'def Xform "World" {{ {shapes} }}')

    def record(name="slides", swerve=np.inf, words="pick"):
        folder = tmp_path / name
        with simtake.record_arrays(["/World/cube", "/World/ball"], folder, stage=stage, fps=20) as recorder:
            for episode, (frames, success) in enumerate([(41, True), (21, False), (21, None)]):
                for t in np.arange(frames) / 20:
                    positions = [[t, episode, 0.5 + 0.25 * (t >= swerve)], [0, -1, 0.2]]
                    wxyzs = [[np.cos(t / 2), 0, 0, np.sin(t / 2)], [1, 0, 0, 0]]
                    picture = np.full((12, 16, 3), (200, 0, 0) if t < 1 else (0, 0, 200), np.uint8)
                    channels = {"reward": 3 * t, "wrist": picture, "goal": words if t < 1 else "place"}
                    recorder.capture(t, positions, wxyzs, channels=channels)
                    if t == 0.75:
                        recorder.event(words, {"force": 12})
                recorder.end_episode(success=success, metadata={"task": words})
        return folder

    return record
