"""The studio's live side: simulating a scene under the recorders, and watching a recording as it is made."""

import os
from pathlib import Path

from pxr import Usd, UsdPhysics

from simtake.core.errors import InputError
from simtake.core.files import USD_SUFFIXES, existing
from simtake.core.locks import is_locked
from simtake.formats.folder import journals_of
from simtake.usd.reading import read_take
from simtake.usd.stages import open_stage
from simtake.web.live.source import LiveSource
from simtake.web.live.watching import Watch

__all__ = ["LiveSource", "live_source"]

_MODELS = (".xml", ".mjcf", ".urdf")


def live_source(source: object, out: Path | None, simulate: bool) -> LiveSource | None:
    """What to show live, or None if `source` should be opened as a recording.

    Args:
        source: A scene, or a recording that is still being made.
        out: The folder for all that is recorded of a scene; by default `recordings`.
        simulate: Take a USD file as a scene even if it is animated, or has no rigid body.
    """
    path = Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() in (*_MODELS, *USD_SUFFIXES) and not path.is_dir():
        return _simulating(existing(path), Path(out or "recordings").expanduser().absolute(), simulate)
    if simulate:
        raise InputError(f"Only an MJCF, URDF or USD file can be simulated, and {source} is none of those.")
    return _watching(path) if path else None


def _watching(path: Path) -> LiveSource | None:
    running = list(filter(is_locked, journals_of(path)))
    if len(running) > 1:
        raise InputError(f"{len(running)} sessions are being recorded in {path}. Name one, such as {running[0].name}.")
    return LiveSource(Watch(running[0])) if running else None


def _simulating(scene: Path, out: Path, simulate: bool) -> LiveSource | None:
    physics = True
    if scene.suffix.lower() in USD_SUFFIXES:
        stage = open_stage(scene)
        physics = any(map(_is_body, stage.Traverse(Usd.TraverseInstanceProxies())))
        if not simulate and (not physics or len(read_take(stage).times) > 1):
            return None
    from simtake.web.live.bench import Bench  # Only now is MuJoCo worth its time to import.

    bench = Bench(scene, out, physics=physics)
    bench.start()
    return LiveSource(bench)


def _is_body(prim: Usd.Prim) -> bool:
    body = UsdPhysics.RigidBodyAPI(prim)
    return bool(body and body.GetRigidBodyEnabledAttr().Get())
