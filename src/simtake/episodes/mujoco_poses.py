"""The `mujoco` pose backend: prims' poses from the simulator's own state, so that nobody has to update the stage."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import mujoco
import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.core.errors import InputError, listing
from simtake.episodes.pose_sampler import PoseSource
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.physics.from_usd.stage_origin import StageOrigin
from simtake.physics.to_usd.prim_paths import PrimPaths
from simtake.usd.live_poses import world_poses
from simtake.usd.stages import units_of


def mujoco_source(stage: Usd.Stage, paths: Sequence[str], model: mujoco.MjModel, data: mujoco.MjData) -> PoseSource:
    """A prim that is no body rides on the nearest body above it, as the stage has it now, or else stands still."""
    prims, units = [stage.GetPrimAtPath(path) for path in paths], units_of(stage)
    bodies = _bodies(stage, model)
    carriers = [
        next((above for above in prim.GetPath().GetAncestorsRange() if above in bodies), None) for prim in prims
    ]
    if not any(carriers):
        names = listing(model.body(body).name for body in range(1, model.nbody))
        raise InputError(f"No recorded prim ({listing(paths, 3)}) is one of the model's bodies. It has: {names}.")
    ids = np.array([bodies[carrier] if carrier else 0 for carrier in carriers])
    riders = np.flatnonzero([carrier != prim.GetPath() for carrier, prim in zip(carriers, prims, strict=True)])
    offsets = [_offset(prims[row], carriers[row] and stage.GetPrimAtPath(carriers[row]), units) for row in riders]
    shifts, rotations = (np.array([offset[part] for offset in offsets]).reshape(-1, 3 + part) for part in (0, 1))
    scratch, in_order = mujoco.MjData(model), not len(riders) and (np.diff(ids) == 1).all()
    shown = scratch.xpos[ids[0] : ids[-1] + 1], scratch.xquat[ids[0] : ids[-1] + 1]

    def read(code: float) -> Poses:
        # After mj_step, the data's own xpos is a step behind its qpos.
        scratch.qpos = data.qpos
        if model.nmocap:
            scratch.mocap_pos, scratch.mocap_quat = data.mocap_pos, data.mocap_quat
        mujoco.mj_kinematics(model, scratch)
        positions, wxyzs = shown if in_order else (scratch.xpos.take(ids, axis=0), scratch.xquat.take(ids, axis=0))
        if len(riders):
            positions[riders] += transforms.rotate(wxyzs[riders], shifts)
            wxyzs[riders] = transforms.multiply(wxyzs[riders], rotations)
        return units.positions_to_stage(positions), units.wxyzs_to_stage(wxyzs)

    return read


def _bodies(stage: Usd.Stage, model: mujoco.MjModel) -> dict[object, int]:
    """Each body's prim. A model from a stage says which, and so does simtake's own stage of a model."""
    origin = StageOrigin.of(model)
    paths = list(origin.bodies.values()) if origin else [place.path for place in PrimPaths(model).places["body"][1:]]
    ids = origin.body_ids(model).tolist() if origin else range(1, model.nbody)
    if len(paths) == len(ids) and all(UsdGeom.Xformable(stage.GetPrimAtPath(path)) for path in paths):
        return dict(zip(map(Sdf.Path, paths), ids, strict=True))
    return _by_name(stage, model)


def _by_name(stage: Usd.Stage, model: mujoco.MjModel) -> dict[object, int]:
    """The prim with a body's name as its path, as `env_<i>/name`, or as a name that only one prim has."""
    ids = {model.body(body).name: body for body in range(1, model.nbody)}
    prims = [prim for prim in stage.Traverse(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Xformable)]
    names = [prim.GetMetadata("displayName") or prim.GetName() for prim in prims]
    depths = {name: prim.GetPath().pathElementCount for name, prim in zip(names[::-1], prims[::-1], strict=True)}
    # A body's shape is often named after it, so only the prims as high up as the first of a name count.
    highest = [prim.GetPath().pathElementCount == depths[name] for name, prim in zip(names, prims, strict=True)]
    uses = Counter(compress(names, highest))
    found = {}
    for prim, name, is_highest in zip(prims, names, highest, strict=True):
        path = str(prim.GetPath())
        env, options = path.removeprefix("/World/envs/").partition("/")[0], [path]
        if is_highest:
            options += [f"{env}/{name}", name] if uses[name] == 1 else [f"{env}/{name}"]
        if match := next((option for option in options if option in ids), None):
            found[prim.GetPath()] = ids[match]
    return found


def _offset(prim: Usd.Prim, carrier: Usd.Prim | None, units: transforms.Units) -> Poses:
    """A prim's pose relative to its carrier, or else to the world, in metres with Z up."""

    def world(each: Usd.Prim) -> Poses:
        positions, wxyzs = world_poses([each], Usd.TimeCode.EarliestTime())
        return units.positions_from_stage(positions[0]), units.wxyzs_from_stage(wxyzs[0])

    return transforms.relative(world(carrier), world(prim)) if carrier else world(prim)
