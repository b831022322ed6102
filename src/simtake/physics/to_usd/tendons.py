"""The lines along which MuJoCo draws spatial tendons: through sites, around geoms, and sagging when slack."""

from collections import defaultdict
from typing import NamedTuple

import mujoco
import numpy as np

_JOINT, _PULLEY, _SITE = (int(getattr(mujoco.mjtWrap, f"mjWRAP_{name}")) for name in ("JOINT", "PULLEY", "SITE"))
_TENDON = int(mujoco.mjtObj.mjOBJ_TENDON)
_MOST_SLICES = 100


def is_spatial(model: mujoco.MjModel) -> np.ndarray:
    """Which tendons run through space. The others only couple joints, and are not drawn."""
    return model.wrap_type[model.tendon_adr] != _JOINT


class _Branch(NamedTuple):
    """The part of a tendon between two pulleys: its sites, and how many points its line has."""

    sites: np.ndarray
    size: int


class TendonLines:
    """Finds the points of each spatial tendon. Their number is the same in every frame.

    Attributes:
        counts: By tendon, the number of points in each of its branches.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._branches = {tendon: _branches(model, tendon) for tendon in np.flatnonzero(is_spatial(model)).tolist()}
        self.counts = {tendon: [each.size for each in branches] for tendon, branches in self._branches.items()}
        self._scene = None
        if any(each.size > len(each.sites) for branches in self._branches.values() for each in branches):
            room = sum(map(sum, self.counts.values())) + _MOST_SLICES * model.nwrap
            self._scene, self._options = mujoco.MjvScene(model, room), _only_tendons()

    def points(self, data: mujoco.MjData) -> dict[int, np.ndarray]:
        """By tendon, the (N, 3) world points of its branches, one after another. Kinematics must be up to date."""
        drawn, found = self._segments(data), {}
        for tendon, branches in self._branches.items():
            segments, lines = np.array(drawn.get(tendon, ())), []
            for branch in branches:
                line = data.site_xpos[branch.sites]
                if len(segments):
                    misses = np.linalg.norm(segments[:, 1] - line[-1], axis=1)
                    last = len(segments) - 1 if branch is branches[-1] else np.argmax(misses <= misses.min() + 1e-5)
                    line, segments = np.vstack([line[0], segments[:last, 1], line[-1]]), segments[last + 1 :]
                lines.append(_with_count(line, branch.size))
            found[tendon] = np.concatenate(lines)
        return found

    def _segments(self, data: mujoco.MjData) -> dict[int, list[np.ndarray]]:
        """The two ends of each capsule that MuJoCo draws for a tendon that may bend between its sites."""
        found = defaultdict(list)
        if scene := self._scene:
            mujoco.mj_tendon(self._model, data)
            scene.ngeom = 0
            mujoco.mjv_addGeoms(
                self._model, data, self._options, mujoco.MjvPerturb(), mujoco.mjtCatBit.mjCAT_ALL, scene
            )
            for geom in scene.geoms[: scene.ngeom]:
                if geom.objtype == _TENDON:
                    found[geom.objid].append(geom.pos + np.outer([-1, 1], geom.mat.reshape(3, 3)[:, 2] * geom.size[2]))
        return {
            tendon: segments
            for tendon, segments in found.items()
            if any(each.size > len(each.sites) for each in self._branches[tendon])
        }


def _branches(model: mujoco.MjModel, tendon: int) -> list[_Branch]:
    wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    slices = min(int(model.vis.quality.numslices), _MOST_SLICES)
    may_sag = len(wraps) == 2 and (model.tendon_limited[tendon] or np.any(model.tendon_stiffness[tendon]))
    branches = []
    for part in np.split(wraps, np.flatnonzero(model.wrap_type[wraps] == _PULLEY)):
        kinds = model.wrap_type[part]
        if len(sites := model.wrap_objid[part[kinds == _SITE]]):
            geoms = int(np.count_nonzero((kinds != _SITE) & (kinds != _PULLEY)))
            branches.append(_Branch(sites, slices + 1 if may_sag else len(sites) + geoms * (slices + 1)))
    return branches


def _only_tendons() -> mujoco.MjvOption:
    options = mujoco.MjvOption()
    options.flags[:] = options.geomgroup[:] = options.sitegroup[:] = options.flexgroup[:] = options.skingroup[:] = 0
    options.flags[mujoco.mjtVisFlag.mjVIS_TENDON] = options.tendongroup[:] = 1
    return options


def _with_count(line: np.ndarray, count: int) -> np.ndarray:
    """A line of so many points. Those that it lacks are spread along its last segment, so that no corner is cut."""
    if len(line) >= count:
        return line[np.linspace(0, len(line) - 1, count).round().astype(int)]
    return np.vstack([line[:-2], np.linspace(line[-2], line[-1], count - len(line) + 2)])
