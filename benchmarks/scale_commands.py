"""Each command at ten times the usual size. `export` is in scale_export.py, and `demo` has no size."""

import json
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

import simtake

from measuring import Result
from scaling import Cost, command, cost, memory_within, time_within

SPEC = Path(__file__).resolve().parents[1] / "examples/layouts/tools_beside_bins.yaml"

_MODEL = """<mujoco><option timestep="0.01"/><worldbody><geom type="plane" size="5 5 .1"/>
<body pos="0 0 1"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".03"/>
<body pos=".4 0 0"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".03"/></body></body>
<body pos="1 0 .5"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>"""


def on_recordings(episodes: int = 10, length: int = 2) -> list[Result]:
    """A MuJoCo recording ten times as long, and one of ten times the episodes: the worse counts."""
    usual = _recording_costs(episodes, length)
    larger = {"length": _recording_costs(episodes, 10 * length), "episodes": _recording_costs(10 * episodes, length)}
    rows, what = [], f"{episodes} episodes of {length} s"
    for name, own in usual.items():
        axis, costs = max(larger.items(), key=lambda each: each[1][name].seconds)
        rows.append(time_within(f"`{name}` at ten times the {axis}", costs[name].seconds, own.seconds, what, 12))
    peak = max((costs["record"] for costs in larger.values()), key=lambda each: each.megabytes)
    return [*rows, memory_within("`record` at ten times either", peak, usual["record"])]


def on_layouts(count: int = 500) -> list[Result]:
    """Layouts of six objects. `evaluate` plays one in ten for half a second, and keeps each recording."""
    usual, larger, what = _layout_costs(count), _layout_costs(10 * count), f"{count} layouts"
    rows = [
        time_within(f"`{name}` at ten times the layouts", larger[name].seconds, own.seconds, what, 12)
        for name, own in usual.items()
    ]
    recorders = "layouts record", "evaluate"
    return rows + [memory_within(f"`{name}` at ten times the layouts", larger[name], usual[name]) for name in recorders]


def _recording_costs(episodes: int, length: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as home:
        model, out, killed = (Path(home, name) for name in ("model.xml", "out", "killed"))
        model.write_text(_MODEL)
        cost(_simulate, model, killed, episodes, length)
        commands = {
            "record": [model, "--out", out, "--episodes", str(episodes), "--seconds", str(length)],
            "recover": [killed],
            "info": [out],
            "episodes": [out],
            "verify": [out],
            "diff": [out, out],
            "merge": [Path(home, "merged"), out, killed],
        }
        return _costs(commands) | {"studio": cost(_serve, out)}


def _layout_costs(count: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as home:
        spec, file, experiment = (Path(home, name) for name in ("spec.yaml", "layouts.jsonl", "experiment.yaml"))
        spec.write_bytes(SPEC.read_bytes())
        run = {
            "environment": {"type": str(spec)},
            "environment_builder": {"placement_layouts_path": str(file)},
            "policy": {"type": "zero_action"},
            "task": {"episode_length_s": 0.5},
            "rollout_limit": {"num_episodes": count // 10},
        }
        experiment.write_text(json.dumps({"runs": {"still": run}}))
        commands = {
            "layouts record": [f"env_spec={spec}", f"output={file}", f"min_layouts={count}"],
            "layouts check": [file, "seconds=0.2"],
            "layouts convert": [file, Path(home, "converted.jsonl"), "--format", "arena-0.4"],
            "evaluate": ["--experiment-config", experiment, "--output-base-dir", Path(home, "out"), "--keep", "all"],
        }
        return _costs(commands) | {"layouts view": cost(_serve, file)}


def _costs(commands: dict[str, list[object]]) -> dict[str, Cost]:
    return {name: cost(command, *name.split(), *arguments) for name, arguments in commands.items()}


def _serve(path: str) -> None:
    """All that the page asks for before its first picture."""
    with simtake.studio(path, open_browser=False, port=0) as studio:
        headers = {"X-Simtake-Token": studio.token}
        for name in ("recording", "episodes?page=0", "take?take=0", "scene?take=0", "chunk?take=0&index=0"):
            with urlopen(Request(urljoin(studio.url, f"api/{name}"), headers=headers)) as answer:
                answer.read()


def _simulate(file: str, folder: str, episodes: int, length: int) -> object:
    """The recorder is left open."""
    import mujoco

    model = simtake.load_model(file)
    recorder = simtake.record(model, data := mujoco.MjData(model), folder)
    for episode in range(episodes):
        if episode:
            mujoco.mj_resetData(model, data)
            recorder.checkpoint()
        for _ in range(round(length / model.opt.timestep)):
            mujoco.mj_step(model, data)
            recorder.capture()
    return recorder
