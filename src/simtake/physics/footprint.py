"""How much room a scene takes, counting everywhere that its joints can reach."""

import mujoco
import numpy as np

_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def footprint(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The (2, 3) lowest and highest corner of a box around the scene in `data`, without its planes.

    Free bodies, and slides without limits, count where they are.
    """
    # Each body is tied to a fixed pivot: its `tip` is never farther from that than `reach`.
    pivots, tips = data.xpos.copy(), data.xpos.copy()
    reach, turns = np.zeros(model.nbody), np.zeros(model.nbody, bool)
    travel = np.zeros((model.nbody, 3))
    for body in range(1, model.nbody):
        parent = model.body_parentid[body]
        for state in (pivots, tips, reach, turns, travel):
            state[body] = state[parent]
        for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            if model.jnt_type[joint] == _SLIDE:
                stroke = np.abs(model.jnt_range[joint] - data.qpos[model.jnt_qposadr[joint]]).max()
                travel[body] += model.jnt_limited[joint] * stroke * (1 if turns[body] else np.abs(data.xaxis[joint]))
            elif model.jnt_type[joint] != _FREE:
                if turns[body]:
                    reach[body] += np.linalg.norm(data.xanchor[joint] - tips[body])
                else:
                    pivots[body], turns[body] = data.xanchor[joint], True
                tips[body] = data.xanchor[joint]

    solid = model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE)
    bodies, boxes, axes = model.geom_bodyid[solid], model.geom_aabb[solid], data.geom_xmat[solid].reshape(-1, 3, 3)
    centres = data.geom_xpos[solid] + np.einsum("gij,gj->gi", axes, boxes[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(axes), boxes[:, 3:])
    swept = reach[bodies] + np.linalg.norm(data.geom_xpos[solid] - tips[bodies], axis=1) + model.geom_rbound[solid]
    centres = np.where(turns[bodies, None], pivots[bodies], centres)
    halves = np.where(turns[bodies, None], swept[:, None], halves) + travel[bodies]
    points = np.concatenate([centres - halves, centres + halves, data.xpos[1:], data.flexvert_xpos])
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros((2, 3))
