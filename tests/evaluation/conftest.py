import json
from pathlib import Path

import pytest
import yaml

from simtake.evaluation import evaluate

BIN = [0.45, 0.25, 0.0]
USER_CODE = """
import time
import numpy as np

def slow(model, data):
    time.sleep(0.002)

def noisy(model, data, episode):
    episode.state["calls"] = episode.state.get("calls", 0) + 1
    assert episode.state["calls"] == episode.step + 1 and episode.instruction == "Put the cube in the bin."
    return data.ctrl + episode.rng.normal(0, episode.params.get("sigma", 0.01), model.nu)

def carry(model, data, episode):
    for step, key, position in episode.params["moves"]:
        if step == episode.step:
            start = model.jnt_qposadr[model.body(episode.environment.assets[key].body).jntadr[0]]
            data.qpos[start : start + 3] = position

def heavier(model, data, episode):
    if episode.step == 0:
        model.body_mass[:] *= 1.5

def breaks(model, data, episode):
    return 1 / (episode.index - 1) * data.ctrl

def too_few(model, data):
    return [0.0]

def in_even_episodes(model, data, episode):
    return episode.index % 2 == 0 and episode.step == 2

def never(model, data):
    return False

def vague(model, data):
    return 0.5

def lonely(model):
    return None
"""


class Bench:
    """A working directory with a scene, ten layouts for it, and a user's code."""

    def __init__(self, folder):
        self.folder = folder
        self.write_spec()
        self.cubes = [[0.35 + 0.02 * number, -0.2, 0.02] for number in range(10)]
        self.write_layouts("layouts.jsonl", self.cubes)
        (folder / "mine.py").write_text(USER_CODE)

    def write_spec(self, *subtasks, composition="atomic", **changes):
        spec = {
            "env_name": "cube_in_bin",
            "embodiment": {"id": "robot", "registry_name": "arm"},
            "background": {"id": "table", "registry_name": "table"},
            "objects": [{"id": key, "registry_name": kind} for key, kind in self.OBJECTS.items()],
            "relations": [
                {"kind": "is_anchor", "subject": "table"},
                *({"kind": "on", "subject": key, "reference": "table"} for key in self.OBJECTS),
            ],
            "task": {
                "composition": composition,
                "description": "Put the cube in the bin.",
                "subtasks": list(subtasks or [self.move("cube", "bin", episode_length_s=0.1)]),
            },
        } | changes
        (self.folder / "scene.yaml").write_text(yaml.safe_dump({key: each for key, each in spec.items() if each}))

    OBJECTS = {"bin": "bin", "cube": "cube", "book": "book"}  # noqa: RUF012

    @staticmethod
    def move(target, destination, **more):
        return {
            "kind": "PickAndPlaceTask",
            "params": {"pick_up_object": target, "destination_location": destination, **more},
        }

    def write_layouts(self, name, cubes, prefix="layout"):
        def row(number, cube):
            places = {"bin": BIN, "book": [0.68, -0.3, 0.0], "cube": cube, "robot": [0.0, 0.0, 0.0]}
            poses = {key: {"position_xyz": xyz, "rotation_xyzw": [0, 0, 0, 1]} for key, xyz in places.items()}
            return json.dumps({"placement": {"layout_id": f"{prefix}_{number:06d}", "poses": poses}}) + "\n"

        (self.folder / name).write_text("".join(row(number, cube) for number, cube in enumerate(cubes)))

    def run(self, policy="zero_action", episodes=2, builder=None, replay="layouts.jsonl", **more):
        return {
            "environment": {"type": "scene.yaml"},
            "environment_builder": {"placement_layouts_path": replay, **(builder or {})},
            "policy": policy if isinstance(policy, dict) else {"type": policy},
            "rollout_limit": {"num_episodes": episodes},
        } | more

    def evaluate(self, keep="none", options=None, **runs):
        return evaluate({"runs": runs}, "out", allow_code=True, keep=keep, **(options or {}))

    def rows(self, *arguments, **more):
        """Those of one run that completes."""
        run = self.evaluate(only=self.run(*arguments, **more)).runs["only"]
        assert (run.status, run.error) == ("completed", None)
        return run.episodes

    def write_experiment(self, name="experiment.yaml", **document):
        (file := Path(name)).parent.mkdir(exist_ok=True)
        file.write_text(yaml.safe_dump(document, sort_keys=False))
        return name


@pytest.fixture
def bench(tmp_path, monkeypatch):
    (folder := tmp_path / "mes expériences").mkdir()
    monkeypatch.chdir(folder)
    return Bench(folder)
