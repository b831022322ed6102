"""One step of a take as the page draws it: contact points with their forces, collision shapes and centres of mass."""

from typing import Any

import mujoco
import numpy as np

from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.display.format import digest
from simtake.physics import geoms
from simtake.physics.state import can_sleep
from simtake.physics.to_usd.meshes import height_field
from simtake.resimulation.contacts import party_names, touch_of
from simtake.resimulation.recorded_model import recorded_bodies
from simtake.resimulation.simulation import Resimulation

_SHAPING = ("geom_type", "geom_size", "geom_pos", "geom_quat", "geom_dataid", "geom_contype", "geom_conaffinity")
_SHAPING_TOO = ("hfield_size", "hfield_data", "body_ipos", "body_mass")
_WORLD = -1


class Instants:
    """Places are given in the frame of a `carrier`, so that they stay on a body while the page plays on.

    A carrier is an index into the take's paths, or -1 for the world. It is for one thread.

    Attributes:
        bodies: The id of the body that each of the take's paths stands for.
    """

    def __init__(self, take: Take) -> None:
        self.simulation, self._take = Resimulation(take), take
        model = self.simulation.model
        self.bodies, self._names = recorded_bodies(model, take), party_names(model)
        self._carriers = np.full(len(self._names), _WORLD)
        self._carriers[self.bodies] = np.arange(len(self.bodies))
        for body in range(1, model.nbody):
            if self._carriers[body] == _WORLD:
                self._carriers[body] = self._carriers[model.body_parentid[body]]

    def contacts(self, time: float, body: int | None) -> dict[str, Any]:
        """The contact points of the step under way at `time`, all or a body's.

        Each force is that on `body`, or else on the one of the two that comes later in the model.
        """
        began, approximate = self._go(time)
        model = self.simulation.model
        touch, points = touch_of(model, self.simulation.data, body), []
        for (first, second), position, force in zip(touch.parties.tolist(), touch.positions, touch.forces, strict=True):
            is_reversed = first > second if body is None else first == body
            own, other = (first, second) if is_reversed else (second, first)
            place = self._placed(own, position)
            points.append(place | {"force": (-force if is_reversed else force).tolist(), "other": self._names[other]})
        shapes = digest(*(getattr(model, name) for name in (*_SHAPING, *_SHAPING_TOO))).hex()
        return {"time": began, "points": points, "shapes": shapes, "approximate": approximate}

    def shapes(self, time: float) -> dict[str, Any]:
        """The geoms that can collide, as MuJoCo collides them, and the centre of each body that has mass.

        Planes are left out: they collide without end, and so would tint the whole picture.
        """
        self._go(time)
        model, data = self.simulation.model, self.simulation.data
        known: dict[tuple[Any, ...], int] = {}
        meshes: list[dict[str, Any]] = []
        colliders = []
        for geom in np.flatnonzero(
            geoms.collides(model) & (model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
        ).tolist():
            key = geoms.kind_of(model, geom), model.geom_dataid[geom], *model.geom_size[geom]
            if key not in known:
                known[key] = len(meshes)
                points, faces = _surface(model, geom)
                meshes.append({"positions": points.round(6).ravel().tolist(), "indices": faces.ravel().tolist()})
            body, wxyz = model.geom_bodyid[geom], np.empty(4)
            mujoco.mju_mat2Quat(wxyz, (self._frame(body)[1].T @ data.geom_xmat[geom].reshape(3, 3)).ravel())
            pose = self._placed(body, data.geom_xpos[geom]) | {"wxyz": wxyz.tolist()}
            colliders.append(pose | {"mesh": known[key]})
        masses = [
            self._placed(body, data.xipos[body]) | {"mass": float(model.body_mass[body])}
            for body in np.flatnonzero(model.body_mass > 0).tolist()
        ]
        return {"meshes": meshes, "colliders": colliders, "masses": masses}

    def _go(self, time: float) -> tuple[float, str | None]:
        """Take the step under way at `time`. Returns when it began, and why its values are approximate if they are."""
        simulation = self.simulation
        time = min(max(time, 0.0), self._take.duration)
        if can_sleep(simulation.model):  # An exact step would need all the steps before it.
            return simulation.seek(time), simulation.approximate or "Bodies that were asleep are taken to be awake"
        start = max(0.0, time - simulation.model.opt.timestep + 3 * SAME_TIME)
        steps = list(simulation.steps(start, time + 3 * SAME_TIME))
        return steps[-1] if steps else simulation.seek(time), simulation.approximate

    def _frame(self, party: int) -> tuple[np.ndarray, np.ndarray]:
        """The position and rotation of a party's carrier."""
        data, carrier = self.simulation.data, self._carriers[party]
        body = 0 if carrier == _WORLD else self.bodies[carrier]
        return data.xpos[body], data.xmat[body].reshape(3, 3)

    def _placed(self, party: int, point: np.ndarray) -> dict[str, Any]:
        origin, rotation = self._frame(party)
        return {"carrier": int(self._carriers[party]), "position": ((point - origin) @ rotation).tolist()}


def _surface(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and triangles in the geom's frame. A mesh collides as its convex hull."""
    kind, asset = geoms.kind_of(model, geom), model.geom_dataid[geom]
    if kind == "hfield":
        points, faces = height_field(model, asset).points
        return points, faces
    if kind == "sdf":
        return geoms.vertices(model, geom), model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
    from simtake.geometry.convex import hull  # SciPy takes half a second to import.

    shell = hull(geoms.outline(model, geom))
    return shell.vertices, shell.faces
