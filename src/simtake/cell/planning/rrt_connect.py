"""RRT-Connect, and shortcuts through the path that it finds. Distances are in seconds at each joint's top speed."""

import math
from collections.abc import Callable

import numpy as np

EdgeCheck = Callable[[np.ndarray, np.ndarray], bool]

_STEP = 0.07
"""The longest edge of a tree, as a share of the diagonal of the joint limits."""
_STEP_SHARES = (1.0, 1.0, 0.3, 0.05)
_EASY = 200
"""After this many iterations a tree may be in a tight place. Its edges then take each of `_STEP_SHARES` in turn, and
some poses are drawn near those that it has reached."""
_ARM_ONLY = 500
_SHORTCUTS = 20
_WORTHWHILE = 0.02


class RrtConnect:
    """Searches for a path from `start` to `goal` within (dof, 2) `bounds`.

    Joints outside the `arm`, such as fingers, keep between their values at the two ends. Only if that leads nowhere
    do those that have to move anyway get their whole range.

    Attributes:
        iterations: The random poses drawn so far, over all runs.
    """

    def __init__(
        self,
        start: np.ndarray,
        goal: np.ndarray,
        bounds: np.ndarray,
        arm: np.ndarray,
        speeds: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        self._start, self._goal, self._speeds, self._random = start, goal, speeds, random
        between = np.sort([start, goal], axis=0)
        self._narrow, self._wide = (np.where(free, bounds.T, between) for free in (arm, arm | (start != goal)))
        self._step = _STEP * np.linalg.norm(np.ptp(self._wide, axis=0) / speeds)
        self.iterations = 0

    def run(self, is_free: EdgeCheck, until: int) -> np.ndarray | None:
        """(N, dof) waypoints, or None once `iterations` has reached `until`."""
        trees = [_SearchTree(self._start, self._speeds), _SearchTree(self._goal, self._speeds)]
        while self.iterations < until:
            lower, upper = self._narrow if self.iterations < _ARM_ONLY else self._wide
            side, turn = self.iterations % 2, self.iterations // 2
            step = self._step * (_STEP_SHARES[turn % len(_STEP_SHARES)] if self.iterations > _EASY else 1)
            self.iterations += 1
            growing, other = trees[side], trees[1 - side]
            target = lower + (upper - lower) * self._random.random(len(lower))
            if self.iterations > _EASY and turn % 3 == 0:
                target = self._near(growing.any_node(self._random), target - (lower + upper) / 2).clip(lower, upper)
            if (grown := growing.extend(growing.nearest(target), target, step, is_free)) is None:
                continue
            if (node := other.reach(growing.nodes[grown], self._step, is_free)) is not None:
                path = np.array(growing.branch(grown)[::-1] + other.branch(node)[1:])
                return path[::-1] if side else path
        return None

    def _near(self, q: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """A pose close to `q`. Far ones pull a tree only a few ways, which in a tight place are into the walls."""
        return q + offset * 10 ** self._random.uniform(-2.5, -0.5)


class _SearchTree:
    """`nodes` are joint values. For finding the nearest they are also kept in seconds, with half their squares."""

    def __init__(self, root: np.ndarray, speeds: np.ndarray) -> None:
        self.nodes: list[np.ndarray] = []
        self._parents: list[int] = []
        self._paces, self._places, self._half_squares = 1 / speeds, np.empty((64, len(root))), np.empty(64)
        self._add(root, -1)

    def nearest(self, q: np.ndarray) -> int:
        count = len(self.nodes)
        return int((self._half_squares[:count] - self._places[:count].dot(q * self._paces)).argmin())

    def any_node(self, random: np.random.Generator) -> np.ndarray:
        return self.nodes[random.integers(len(self.nodes))]

    def extend(self, node: int, target: np.ndarray, step: float, is_free: EdgeCheck) -> int | None:
        """Add a node at most `step` from another towards `target`, unless something is in the way."""
        here = self.nodes[node]
        change = target - here
        distance = math.hypot(*(change * self._paces).tolist())
        there = target if distance <= step else here + change * (step / distance)
        return self._add(there, node) if is_free(here, there) else None

    def reach(self, target: np.ndarray, step: float, is_free: EdgeCheck) -> int | None:
        """Extend again and again. Returns the node at `target`, if it gets there."""
        node: int | None = self.nearest(target)
        while node is not None and self.nodes[node] is not target:
            node = self.extend(node, target, step, is_free)
        return node

    def branch(self, node: int) -> list[np.ndarray]:
        """From a node to the root."""
        nodes = []
        while node >= 0:
            nodes.append(self.nodes[node])
            node = self._parents[node]
        return nodes

    def _add(self, q: np.ndarray, parent: int) -> int:
        added = len(self.nodes)
        if added == len(self._places):
            self._places, self._half_squares = np.tile(self._places, (2, 1)), np.tile(self._half_squares, 2)
        place = self._places[added] = q * self._paces
        self._half_squares[added] = place.dot(place) / 2
        self.nodes.append(q)
        self._parents.append(parent)
        return added


def shorten(path: np.ndarray, is_free: EdgeCheck, speeds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Drop the waypoints that are not needed, and cut across between random points of the path."""
    is_free = _memoize(is_free)
    path = _prune(path, is_free)
    shares = np.sort(random.random((_SHORTCUTS, 2)))
    while len(path) > 2 and (found := _shortcut(path, shares, is_free, speeds)):
        path, shares = found
    return _prune(path, is_free)


def _memoize(is_free: EdgeCheck) -> EdgeCheck:
    known: dict[bytes, bool] = {}

    def check(start: np.ndarray, end: np.ndarray) -> bool:
        if (key := start.tobytes() + end.tobytes()) not in known:
            known[key] = is_free(start, end)
        return known[key]

    return check


def _shortcut(
    path: np.ndarray, shares: np.ndarray, is_free: EdgeCheck, speeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The path with the first free cut between (N, 2) shares of its length, and the shares that are left to try."""
    steps = path[1:] - path[:-1]
    lengths = np.linalg.norm(steps / speeds, axis=1)
    along = lengths.cumsum()
    places = shares * along[-1]
    edges = along.searchsorted(places)
    ends = path[edges + 1] - ((along[edges] - places) / lengths[edges])[..., None] * steps[edges]
    saved = places[:, 1] - places[:, 0] - np.linalg.norm((ends[:, 1] - ends[:, 0]) / speeds, axis=1)
    for cut in np.flatnonzero(saved > _WORTHWHILE * along[-1]).tolist():
        if is_free(ends[cut, 0], ends[cut, 1]):
            return np.concatenate([path[: edges[cut, 0] + 1], ends[cut], path[edges[cut, 1] + 1 :]]), shares[cut + 1 :]
    return None


def _prune(path: np.ndarray, is_free: EdgeCheck) -> np.ndarray:
    """From each waypoint, go on to the farthest that can be reached."""
    kept = [0]
    while (here := kept[-1]) < len(path) - 1:
        farther = range(len(path) - 1, here + 1, -1)
        kept.append(next((there for there in farther if is_free(path[here], path[there])), here + 1))
    return path[kept]
