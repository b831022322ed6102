"""A notebook, executed by a real kernel and played in JupyterLab; and the manual's calls of trackers, offline.

Run by `make check-notebook`. Everything listens on loopback only, and every report home is switched off.
"""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import mujoco
import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect, sync_playwright

import simtake

MANUAL = Path(__file__).parents[1] / "docs/notebooks.md"
TASK = "<b>Drop</b> it from $a$ to $b$"
SCENE = """<mujoco><worldbody><light pos="0 -1 2"/><geom name="floor" type="plane" size=".6 .6 1"/>
  <body name="cube" pos="0 0 .4" euler="20 30 0"><freejoint/><geom type="box" size=".08 .08 .08" rgba="1 .4 .2 1"/>
  </body></worldbody></mujoco>"""
CELLS = [
    "import simtake\nrecording = simtake.open('out')\nrecording",
    "take = recording[0]\ntake",
    "simtake.show('out')",
    "simtake.show(take, measure='contact_force/cube', height=480)",
    "simtake.verify('out')",
    "simtake.diff(recording[0], recording[1])",
    "simtake.contacts(take, 'cube')",
    "simtake.measure(take, ['contact_force/cube', 'energy'])",
]
SETTINGS = {
    "ServerApp": {"ip": "127.0.0.1", "open_browser": False, "allow_root": True, "port_retries": 0},
    "LabApp": {
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "news_url": None,
        "extension_manager": "readonly",
        "expose_app_in_browser": True,
    },
}
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the recording `out`, and all that Jupyter keeps."""
    folder = tmp_path_factory.mktemp("notebook")
    model = mujoco.MjModel.from_xml_string(SCENE)
    data, heights = mujoco.MjData(model), []
    with simtake.record(model, data, folder / "out", fps=50) as recorder:
        for episode in range(2):
            if episode:
                mujoco.mj_resetData(model, data)
                data.qvel[0] = 0.3
                recorder.capture()
            for _ in range(50):
                mujoco.mj_step(model, data, 10)
                recorder.capture()
            heights.append(data.qpos[2])
            recorder.end_episode(success=not episode, metadata={"task": TASK})
    (folder / "heights.json").write_text(json.dumps(heights))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder / name.lower()))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield folder


@pytest.fixture(scope="module")
def lab(folder):
    """The address of each notebook, by name. They are opened where the recording is not."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute(cwd=str(folder))
    assert [[each.output_type for each in cell.outputs] for cell in notebook.cells] == [["execute_result"]] * len(CELLS)
    (root := folder / "notebooks").mkdir()
    nbformat.write(notebook, root / "trusted.ipynb")
    nbformat.write(nbformat.v4.new_notebook(cells=notebook.cells[2:3]), root / "foreign.ipynb")
    subprocess.run(["jupyter", "trust", root / "trusted.ipynb"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    (settings := folder / "lab.json").write_text(json.dumps(SETTINGS))
    (own := folder / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension").mkdir(parents=True)
    (own / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    command = ["jupyter-lab", f"--config={settings}", f"--port={port}", f"--IdentityProvider.token={token}"]
    with subprocess.Popen(command, cwd=root) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None
                time.sleep(0.2)
            yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}.ipynb?reset&token={token}"
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@pytest.fixture
def page():
    """It may ask nothing of any host but the notebook's server."""
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, hosts = browser.new_page(viewport={"width": 1300, "height": 2600}), set()
        page.set_default_timeout(120_000)
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
    assert hosts <= {"127.0.0.1", None}


def test_the_players_play_and_the_results_show_in_both_themes(page, lab, folder):
    page.goto(lab("trusted"))
    players, outputs = page.locator(".jp-OutputArea iframe"), page.locator(".jp-OutputArea-output")
    expect(players).to_have_count(2)
    first, second = (each.element_handle().content_frame() for each in players.all())
    for frame in (first, second):
        frame.wait_for_function("() => window.simtake?.ready")
    first.get_by_role("button", name=re.compile("^Play")).click()
    first.wait_for_function("() => simtake.state.time > 0.2")
    first.get_by_role("option").nth(1).click()
    first.wait_for_function("() => simtake.ready && simtake.state.episode === '1'")
    assert second.evaluate("simtake.state.time") == 0
    second.evaluate("simtake.seek(1)")
    height = json.loads((folder / "heights.json").read_text())[0]
    second.wait_for_function("(z) => Math.abs(simtake.poseOf('/World/cube').position[2] - z) < 1e-5", arg=height)
    expect(second.get_by_text("contact_force/cube")).to_be_visible()
    for place, words in {0: TASK, 1: TASK, 4: "Bit-identical", 5: "Different", 6: "floor", 7: "kinetic_J"}.items():
        expect(outputs.nth(place)).to_contain_text(words)
    for theme in ("Light", "Dark"):
        change = "(theme) => jupyterapp.commands.execute('apputils:change-theme', {theme})"
        page.evaluate(change, f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        for player, frame in zip(players.all(), (first, second), strict=True):
            frame.wait_for_function("(width) => innerWidth === width", arg=player.evaluate("(it) => it.clientWidth"))
            frame.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        page.screenshot(path=folder / f"{theme.lower()}.png")
    expect(outputs.locator("mjx-container")).to_have_count(0)
    page.set_viewport_size({"width": 1300, "height": 500})
    for output in (outputs.last, outputs.first, players.last):
        output.scroll_into_view_if_needed()
    assert second.evaluate("simtake.state.time") == 1


def test_a_notebook_that_is_not_trusted_says_why_it_has_no_player(page, lab):
    page.goto(lab("foreign"))
    expect(page.locator(".jp-OutputArea-output")).to_contain_text("once this notebook is trusted")


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_a_tracker_keeps_the_page_as_it_is(tracker, folder, tmp_path):
    with simtake.open(folder / "out") as recording:
        simtake.export(recording[0], tmp_path / "rollout.html")
    (code,) = re.findall(rf"```python\n(import {tracker}\n.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    offline = {
        **{f"WANDB_{name}DIR": str(tmp_path / "kept") for name in ("", "CACHE_", "CONFIG_", "DATA_")},
        **{"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
        **{"MLFLOW_TRACKING_URI": (tmp_path / "kept").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"},
        **{"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"},
    }
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | offline, check=True)
    kept = {each.read_bytes() for each in (tmp_path / "kept").rglob("*.html")}
    assert kept == {(tmp_path / "rollout.html").read_bytes()}
