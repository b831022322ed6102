"""Writing and reading 200 bodies x 5,000 frames, against OpenUSD's own Python calls."""

import tempfile
import time
from pathlib import Path

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

import simtake
from simtake.geometry.transforms import wxyzs_of

from measuring import Result, best_of, seconds, tumbling

FRAMES, BODIES = 5000, 200
PATHS = [f"/World/body_{number}" for number in range(BODIES)]


def export() -> Result:
    positions, wxyzs = tumbling(FRAMES, BODIES)

    def ours(folder: Path) -> None:
        take = simtake.Take.from_arrays(PATHS, np.arange(FRAMES) / 60, positions, wxyzs)
        simtake.export(take, folder / "take.usdc")

    def through_sdf(folder: Path) -> float:
        start = time.perf_counter()
        layer = Sdf.Layer.CreateNew(str(folder / "take.usdc"))
        set_sample, codes = layer.SetTimeSample, list(map(float, range(FRAMES)))
        with Sdf.ChangeBlock():
            for body, path in enumerate(PATHS):
                prim = Sdf.CreatePrimInLayer(layer, path)
                translate = Sdf.AttributeSpec(prim, "xformOp:translate", Sdf.ValueTypeNames.Double3).path
                orient = Sdf.AttributeSpec(prim, "xformOp:orient", Sdf.ValueTypeNames.Quatd).path
                for code, position, wxyz in zip(
                    codes, positions[:, body].tolist(), wxyzs[:, body].tolist(), strict=True
                ):
                    set_sample(translate, code, Gf.Vec3d(*position))
                    set_sample(orient, code, Gf.Quatd(*wxyz))
        layer.Save()
        return time.perf_counter() - start

    own, baseline = best_of(3, ours, through_sdf)
    return Result("Export to `.usdc`, speed-up", seconds(own), seconds(baseline), baseline / own, 60)


def read() -> Result:
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "take.usdc")
        simtake.export(simtake.Take.from_arrays(PATHS, np.arange(FRAMES) / 60, *tumbling(FRAMES, BODIES)), file)
        found = {}

        def ours(_: Path) -> None:
            with simtake.open(file) as (take,):
                found["ours"] = np.asarray(take.positions), np.asarray(take.wxyzs)

        def through_xform_cache(_: Path) -> None:
            stage, cache = Usd.Stage.Open(str(file)), UsdGeom.XformCache()
            prims = [stage.GetPrimAtPath(path) for path in PATHS]
            matrices = np.empty((BODIES, 4, 4))
            positions, wxyzs = np.empty((FRAMES, BODIES, 3)), np.empty((FRAMES, BODIES, 4))
            for frame in range(FRAMES):
                cache.SetTime(frame)
                for body, prim in enumerate(prims):
                    matrices[body] = cache.GetLocalToWorldTransform(prim)
                positions[frame], wxyzs[frame] = matrices[:, 3, :3], wxyzs_of(matrices[:, :3, :3])
            found["theirs"] = positions, wxyzs

        own, baseline = best_of(3, ours, through_xform_cache)
    np.testing.assert_allclose(found["ours"][0], found["theirs"][0], atol=1e-9)
    np.testing.assert_allclose(np.abs((found["ours"][1] * found["theirs"][1]).sum(axis=-1)), 1, atol=1e-9)
    return Result("Read it back, speed-up", seconds(own), seconds(baseline), baseline / own, 3)
