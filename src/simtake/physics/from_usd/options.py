"""The physics scene as MuJoCo's options."""

import mujoco
import numpy as np
from pxr import UsdPhysics

from simtake.physics.from_usd.mjc import copy_attributes, copy_flags
from simtake.physics.from_usd.source import Source, schemas
from simtake.physics.importing import GRAVITY


def set_options(source: Source, option: mujoco.MjOption) -> None:
    """Gravity and the time step. A stage without a scene falls down its up axis, as on Earth."""
    scene = source.scene
    for prim in source.prims:
        if prim.IsA(UsdPhysics.Scene) and prim != scene:
            source.lose("all bodies are simulated in the first physics scene, so these are not used", prim)
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if scene is None or "MjcSceneAPI" not in schemas(scene):
        option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10.0  # Friction that does not creep.
        # Older versions give two meshes one point of contact, on which a box never comes to rest.
        option.enableflags |= int(getattr(mujoco.mjtEnableBit, "mjENBL_MULTICCD", 0))
    if scene is None:
        return
    direction = source.vector(scene, "physics:gravityDirection") @ source.to_world[:3, :3]
    direction = direction / np.linalg.norm(direction) if direction.any() else np.array([0.0, 0.0, -1.0])
    magnitude = source.get(scene, "physics:gravityMagnitude") * source.metres
    is_on = bool(source.get(scene, "newton:gravityEnabled", True))
    option.gravity = direction * (magnitude if 0 <= magnitude < np.inf else GRAVITY) * is_on

    # PhysX's usual 60 steps a second are far too few for MuJoCo, so its rate can only shorten the step.
    physx = max(1 / option.timestep, source.get(scene, "physxScene:timeStepsPerSecond", 0))
    option.timestep = 1 / (source.get(scene, "newton:timeStepsPerSecond") or physx)
    if (iterations := source.get(scene, "newton:maxSolverIterations", 0)) > 0:
        option.iterations = iterations
    copy_attributes(source, scene, option, "mjc:option")
    copy_flags(source, scene, option)
    if not 0 < option.timestep < np.inf:
        raise source.error(scene, f"has a time step of {option.timestep:g} s, which must be positive")
