"""How far a simulated state is from a recorded one, in terms of bodies and joints."""

from collections.abc import Iterator
from dataclasses import replace

import mujoco
import numpy as np

from simtake.core import poses
from simtake.core.poses import Poses
from simtake.physics.state import Snapshot
from simtake.replay.findings import Difference
from simtake.replay.simulation.elements import Elements, Slot
from simtake.replay.simulation.player import Player

_STORED_ROUNDING = 1e-6
"""Of a float32 pose, in metres for each metre from the origin and in radians, with room to spare."""
_ROUNDED_METRES = 5
"""Positions that were not rounded to float32 get no more slack than at this distance."""

_PLACING = ("position", "quaternion", "position of joint", "quaternion of joint", "mocap position", "mocap quaternion")


class Kinematics:
    """Works out body poses on data of its own, so that the simulation is left alone."""

    def __init__(self) -> None:
        self._model: mujoco.MjModel = None
        self._data: mujoco.MjData = None

    def data_for(self, model: mujoco.MjModel) -> mujoco.MjData:
        if model is not self._model:
            self._model, self._data = model, mujoco.MjData(model)
        return self._data

    def poses(self) -> Poses:
        """Of every body, the world too, for the state that is in the data."""
        mujoco.mj_kinematics(self._model, self._data)
        return self._data.xpos, self._data.xquat


class Gauge:
    """Compares a player's state with recorded ones."""

    def __init__(self, elements: Elements, player: Player, bodies: np.ndarray) -> None:
        """`bodies` are the ids of those whose poses are stored, in the stored order."""
        self._elements, self._player, self._bodies = elements, player, bodies
        self._recorded = Snapshot(elements.model)
        self._was, self._now = Kinematics(), Kinematics()
        self._starts = np.array([slot.start for slot in elements.slots])
        self._kinds: dict[tuple[str, str], list[int]] = {}
        for number, slot in enumerate(elements.slots):
            self._kinds.setdefault((slot.quantity, slot.unit), []).append(number)

    def checksums(self, state: np.ndarray) -> tuple[int, int]:
        self._recorded.state[:] = state
        return self._recorded.checksums()

    def differences(self, state: np.ndarray, *, pose_only: bool = False) -> list[Difference]:
        """The largest difference in each quantity that has any, poses first and the solver's warm start last."""
        player = self._player
        same_state = state.tobytes() == player.state.state.tobytes()
        if same_state and player.model is player.reference:
            return []
        found = {each.quantity: each for each in self._of_bodies(state)}
        if same_state:
            return list(found.values())
        of_state = [each for each in self._of_state(state) if not pose_only or each.quantity in _PLACING]
        of_state.sort(key=lambda each: not is_physical(each))
        return [*found.values(), *(each for each in of_state if each.quantity not in found)]

    def stored_differences(self, state: np.ndarray, stored: Poses, model: mujoco.MjModel) -> list[Difference]:
        """Whether the poses that play back are those of the recorded state, in a version of the recorded model."""
        positions, wxyzs = (part[self._bodies] for part in self._poses_of(state, model))
        furthest = np.inf if (stored[0] == stored[0].astype(np.float32)).all() else _ROUNDED_METRES
        slack = _STORED_ROUNDING * np.clip(np.abs(positions).max(axis=-1), 1, furthest)
        if (np.abs(stored[0] - positions).max(axis=-1) <= slack).all() and (
            np.abs(stored[1] - wxyzs) <= _STORED_ROUNDING / 4
        ).all():
            return []
        distances, angles = _apart((positions, wxyzs), stored)
        distances[distances <= 2 * slack], angles[angles <= _STORED_ROUNDING] = 0, 0
        by_body = np.zeros((2, self._elements.model.nbody))
        by_body[:, self._bodies] = distances, angles
        found = self._largest(*by_body)
        return [replace(each, quantity=f"stored {each.quantity}") for each in found]

    def _poses_of(self, state: np.ndarray, model: mujoco.MjModel) -> Poses:
        self._recorded.state[:] = state
        self._recorded.write(self._was.data_for(model))
        return self._was.poses()

    def _of_bodies(self, state: np.ndarray) -> Iterator[Difference]:
        player = self._player
        scratch = self._now.data_for(player.model)
        scratch.qpos, scratch.mocap_pos = player.data.qpos, player.data.mocap_pos
        scratch.mocap_quat = player.data.mocap_quat
        positions, wxyzs = (part[player.binding.bodies] for part in self._now.poses())
        return self._largest(*_apart(self._poses_of(state, player.reference), (positions, wxyzs)))

    def _largest(self, distances: np.ndarray, angles: np.ndarray) -> Iterator[Difference]:
        for quantity, unit, sizes in (("position", "m", distances), ("orientation", "rad", angles)):
            if size := float(sizes.max()):
                body = self._elements.names("body")[int(sizes.argmax())]
                yield Difference(quantity=quantity, body=body, size=size, unit=unit)

    def _of_state(self, state: np.ndarray) -> Iterator[Difference]:
        now = self._player.state.state
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.nan_to_num(np.abs(now - state), nan=np.inf, posinf=np.inf)
        gaps[now.view(np.uint64) == np.ascontiguousarray(state, np.float64).view(np.uint64)] = 0
        sizes = np.hypot.reduceat(gaps, self._starts)
        for numbers in self._kinds.values():
            worst = numbers[int(sizes[numbers].argmax())]
            if sizes[worst]:
                yield self._described(self._elements.slots[worst], float(sizes[worst]))
        if gaps[0] and self._player.model.opt.timestep == self._player.reference.opt.timestep:
            yield Difference(quantity="time", size=float(gaps[0]), unit="s")

    def _described(self, slot: Slot, size: float) -> Difference:
        named = slot.kind not in ("body", "jnt") or "joint" in slot.quantity
        name = self._elements.name_of(slot) if named else None
        body = self._elements.body_of(slot)
        return Difference(quantity=slot.quantity, body=body, name=name or None, size=size, unit=slot.unit)


def is_physical(difference: Difference) -> bool:
    """The warm start is only the solver's first guess, so it counts only when every bit does."""
    return difference.quantity != "warm start"


def exceeds(difference: Difference, tolerance: float) -> bool:
    return (difference.size or 0) > tolerance and (not tolerance or is_physical(difference))


def _apart(a: Poses, b: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Metres and radians for each body; exactly 0 for equal poses, and infinity for what is not a number."""
    distances = np.linalg.norm(a[0] - b[0], axis=-1)
    angles = np.where((a[1] == b[1]).all(axis=-1), 0, poses.angle_between(a[1], np.asarray(b[1], np.float64)))
    return np.nan_to_num(distances, nan=np.inf, posinf=np.inf), np.nan_to_num(angles, nan=np.inf)
