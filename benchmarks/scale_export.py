"""Exports at training scale."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Usd, UsdGeom

import simtake
from simtake.core.lazy import LazyArray

from measuring import Result
from scaling import FPS, Cost, cost, memory_within, time_within, within_budget

Size = tuple[int, int]
"""Episodes, and the frames of each."""

FORMATS = ("usdc", "usda", "usdz", "html", "hdf5", "csv", "mcap", "lerobot", "isaaclab", "robomimic", "mp4", "gif")
_FILM = {"fps": 6, "size": (320, 240)}
_OPTIONS = {"lerobot": {"state": "state", "task": "Circle"}, "mp4": _FILM, "gif": _FILM}


def environments(count: int = 4096, frames: int = 1000) -> list[Result]:
    """Environments of 12 bodies that reset independently: baked at close, and exported whole and in part."""
    name, some = f"{count:,} environments x 12 bodies x {frames:,} frames", list(range(0, count, count // 16))
    with tempfile.TemporaryDirectory() as home:
        folder, file = Path(home, "recording"), Path(home, "export.usdc")
        rows = [within_budget(f"Record and bake {name}", cost(_record_environments, folder, count, frames))]
        _check(next(folder.glob("Animation*")), some, frames)
        for what, envs in {"all": None, "16": some}.items():
            rows.append(within_budget(f"Export {what} of them to `.usdc`", cost(_export, folder, file, "usdc", envs)))
            _check(file, some, frames)
    return rows


def long_episode() -> list[Result]:
    return _tenfold("usdc", 12, (1, 100_000), {"one episode of 1,000,000 frames": (1, 1_000_000)})


def many_episodes() -> list[Result]:
    return _tenfold("usdc", 12, (1000, 20), {"10,000 episodes of 20 frames": (10_000, 20)})


def formats(chosen: Iterable[str] = FORMATS) -> list[Result]:
    """From 20 episodes of 100 frames of 50 bodies."""
    larger = {"ten times the length": (20, 1000), "ten times the episodes": (200, 100)}
    return [row for format in chosen for row in _tenfold(format, 50, (20, 100), larger, with_steps=True)]


def _tenfold(format: str, bodies: int, tenth: Size, larger: dict[str, Size], with_steps: bool = False) -> list[Result]:
    """The worst of some exports against that of a tenth of each."""

    def export(size: Size) -> Cost:
        with tempfile.TemporaryDirectory() as home:
            _write_session(session := Path(home, "session.hdf5"), bodies, *size, with_steps)
            suffix = "hdf5" if format in ("isaaclab", "robomimic") else format
            return cost(_export, session, Path(home, f"out.{suffix}"), format, None)

    small, costs = export(tenth), {f"Export {name} as {format}": export(size) for name, size in larger.items()}
    slowest = max(costs, key=lambda name: costs[name].seconds)
    largest = max(costs, key=lambda name: costs[name].megabytes)
    return [
        time_within(slowest, costs[slowest].seconds, small.seconds, "a tenth", 12),
        memory_within(largest, costs[largest], small),
    ]


def _poses(frame: Any, envs: np.ndarray, bodies: int) -> tuple[np.ndarray, np.ndarray]:
    """Every body circles and turns, each out of step with the others."""
    angles = 0.01 * frame + 0.37 * envs[:, None] + 0.5 * np.arange(bodies)
    cosines, sines = np.cos(angles), np.sin(angles)
    positions, wxyzs = [cosines, sines, 0.5 + 0.1 * sines * cosines], [cosines, 0.6 * sines, 0 * sines, 0.8 * sines]
    return np.stack(positions, axis=-1, dtype=np.float32), np.stack(wxyzs, axis=-1, dtype=np.float32)


def _origins(envs: np.ndarray) -> np.ndarray:
    return 3.0 * np.stack([envs % 64, envs // 64, 0 * envs], axis=-1)


def _record_environments(folder: str, count: int, frames: int) -> None:
    rng, envs = np.random.default_rng(0), np.arange(count)
    resets = rng.integers(50, 251, count)
    with simtake.record_arrays([f"body_{n}" for n in range(12)], folder, origins=_origins(envs), fps=FPS) as recorder:
        for frame in range(frames):
            recorder.capture(frame / FPS, *_poses(frame, envs, 12))
            if (done := resets == frame).any():
                recorder.end_episode(envs=done)
                resets[done] += rng.integers(50, 251, done.sum())


def _write_session(file: Path, bodies: int, episodes: int, frames: int, with_steps: bool) -> None:
    """Made by an export, which is many times as fast as a capture for each frame."""
    cycle = _poses(np.arange(628)[:, None], np.zeros(1), bodies)

    def repeated(values: np.ndarray) -> LazyArray:
        return LazyArray(
            (frames, *values.shape[1:]), values.dtype, lambda *ends: values[np.arange(*ends) % len(values)]
        )

    times, (positions, wxyzs) = np.arange(frames) / FPS, map(repeated, cycle)
    names = ("action", "state") if with_steps else ()
    channels = {name: simtake.Series(times, repeated(cycle[0][:, body])) for body, name in enumerate(names)}
    paths = tuple(f"/World/body_{body}" for body in range(bodies))
    take = simtake.Take(paths=paths, times=times, positions=positions, wxyzs=wxyzs, fps=FPS, channels=channels)
    simtake.export([take] * episodes, file)


def _export(source: str, file: str, format: str, envs: list[int] | None) -> None:
    options = _OPTIONS.get(format, {})
    with simtake.open(source) as recording:
        simtake.export(recording, file, format=format, envs=envs, overwrite=True, **options)


def _check(file: Path, envs: list[int], frames: int) -> None:
    """OpenUSD must find the bodies where they were recorded."""
    homes = [f"/World/envs/env_{env}" for env in envs]
    stage = Usd.Stage.OpenMasked(str(file), Usd.StagePopulationMask(homes))
    for frame in [*range(0, frames, 37), frames - 1]:
        cache, (positions, wxyzs) = UsdGeom.XformCache(frame), _poses(frame, np.array(envs), 12)
        prims = [stage.GetPrimAtPath(f"{home}/body_{body}") for home in homes for body in range(12)]
        matrices = [cache.GetLocalToWorldTransform(prim) for prim in prims]
        turns = np.array([[each.real, *each.imaginary] for each in (m.ExtractRotationQuat() for m in matrices)])
        expected = positions + _origins(np.array(envs))[:, None]
        np.testing.assert_allclose(np.array(matrices)[:, 3, :3], expected.reshape(-1, 3), rtol=0, atol=1e-6)
        np.testing.assert_allclose(np.abs((turns * wxyzs.reshape(-1, 4)).sum(axis=1)), 1, rtol=0, atol=1e-6)
