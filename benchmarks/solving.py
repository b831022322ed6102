"""Solving layouts on one core, beside the plain way to do it: one layout at a time, with MuJoCo finding overlaps."""

import time

import mujoco
import numpy as np

from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.placement import Placer

from measuring import Result, best_of

OBJECTS = ("mug", "hammer", "book")
LAYOUTS = 2048
BATCH = 64


def table_of(names):
    """These built-ins, at any yaw, on the built-in table."""
    return load_environment(
        {
            "env_name": "solving",
            "background": {"id": "table", "registry_name": "table"},
            "objects": [{"id": name, "registry_name": name} for name in names],
            "relations": [
                {"kind": "is_anchor", "subject": "table"},
                *({"kind": "on", "subject": name, "reference": "table"} for name in names),
            ],
            "placer_params": {"random_yaw_init": True},
        }
    )


def one_at_a_time(environment):
    """Draw every object again until nothing touches. It keeps no clearance, so its job is a little easier."""
    model, data, rng = environment.model, environment.make_data(), np.random.default_rng(0)
    table, objects = environment.assets["table"].bounds, environment.roots.values()
    inset = 0.05 + np.array([[np.linalg.norm(np.abs(one.bounds[:, :2]).max(axis=0))] for one in objects])
    poses = data.qpos.reshape(-1, 7)
    poses[:, 2] = [table[1, 2] + 0.01 - one.bounds[0, 2] for one in objects]
    start, found = time.process_time(), 0
    while found < LAYOUTS:
        poses[:, :2] = rng.uniform(table[0, :2] + inset, table[1, :2] - inset)
        half_yaws = rng.uniform(0, np.pi, len(poses))
        poses[:, 3], poses[:, 6] = np.cos(half_yaws), np.sin(half_yaws)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        found += data.ncon == 0
    return time.process_time() - start


def in_batches(environment):
    placer, start = Placer(environment), time.process_time()
    valid = sum(placer.solve(0, range(first, first + BATCH)).valid.sum() for first in range(0, LAYOUTS, BATCH))
    return (time.process_time() - start) * LAYOUTS / valid


def solving() -> Result:
    """Valid, checked layouts for each second of CPU time. The ratio is to the goal of 2,000 a second."""
    environment = table_of(OBJECTS)
    ours, plain = best_of(5, lambda _: in_batches(environment), lambda _: one_at_a_time(environment))
    return Result(
        f"Solve and check three-object layouts, {BATCH} at a time, on one core",
        f"{LAYOUTS / ours:,.0f} a second",
        f"The goal of 2,000 (a bare MuJoCo rejection loop: {LAYOUTS / plain:,.0f})",
        LAYOUTS / ours / 2000,
        1,
    )


if __name__ == "__main__":
    print(solving().row())
