"""Installing as a user would, into new environments outside the checkout. It checks what is committed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
SPEC = ROOT / "examples/layouts/tools_beside_bins.yaml"
EXPERIMENT = {
    "environment": {"type": str(SPEC)},
    "environment_builder": {"placement_layouts_path": "layouts.jsonl"},
    "policy": {"type": "scripted_pick_and_place"},
}


def run(*words, cwd, status=0):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    run(sys.executable, "-m", "build", "--outdir", folder, "clone", cwd=folder)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_and_the_studio_work(sources, tmp_path, kind):
    (work := tmp_path / "my wörk").mkdir()
    run(sys.executable, "-m", "venv", "env", cwd=work)
    programs = work / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "--quiet", "--no-compile", sources[kind], cwd=work)
    simtake = programs / "simtake"

    assert "8 of 8 cubes lifted" in run(simtake, "demo", "--out", "demo", "--no-open", cwd=work)
    words = [simtake, "studio", "demo", "--no-open", "--port", "0"]
    with subprocess.Popen(words, cwd=work, stdout=subprocess.PIPE, text=True) as studio, sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
            page = browser.new_page(viewport={"width": 480, "height": 320})
            page.goto(studio.stdout.readline().strip())
            page.wait_for_function("() => window.simtake && simtake.ready", timeout=300_000)
            assert page.evaluate("() => simtake.state.duration") > 3
        finally:
            studio.terminate()

    if kind == "wheel":  # It has the rest of the package's data too, and no extra.
        run(simtake, "layouts", "record", f"env_spec={SPEC}", "output=layouts.jsonl", cwd=work)
        (work / "experiment.yaml").write_text(json.dumps({"runs": {"one": EXPERIMENT}}))
        assert "1 of 1 episode" in run(simtake, "evaluate", "--experiment_config", "experiment.yaml", cwd=work)
        assert 'pip install ".[video]"' in run(simtake, "export", "demo", "demo.mp4", cwd=work, status=2)
    shutil.rmtree(work / "env")
