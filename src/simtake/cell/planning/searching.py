"""RRT-Connect, and shortcuts through the path that it finds. Distances are in seconds at each joint's top speed."""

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


class Search:
    """Looks for a way from `start` to `goal` within (dof, 2) `bounds`.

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
        trees = [_Tree(self._start, self._speeds), _Tree(self._goal, self._speeds)]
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
            target = growing.nodes[grown]
            node: int | None = other.nearest(target)
            while node is not None and not np.array_equal(other.nodes[node], target):
                node = other.extend(node, target, self._step, is_free)
            if node is not None:
                path = np.array(growing.branch(grown)[::-1] + other.branch(node)[1:])
                return path[::-1] if side else path
        return None

    def _near(self, q: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """A pose close to `q`. Far ones pull a tree only a few ways, which in a tight place are into the walls."""
        return q + offset * 10 ** self._random.uniform(-2.5, -0.5)


class _Tree:
    def __init__(self, root: np.ndarray, speeds: np.ndarray) -> None:
        self.nodes, self._parents, self._weights = np.tile(root, (64, 1)), [-1], speeds**-2.0

    def nearest(self, q: np.ndarray) -> int:
        return int(((self.nodes[: len(self._parents)] - q) ** 2 @ self._weights).argmin())

    def any_node(self, random: np.random.Generator) -> np.ndarray:
        return self.nodes[random.integers(len(self._parents))]

    def extend(self, node: int, target: np.ndarray, step: float, is_free: EdgeCheck) -> int | None:
        """Add a node at most `step` from another towards `target`, unless something is in the way."""
        here = self.nodes[node]
        distance = ((target - here) ** 2 @ self._weights) ** 0.5
        there = target if distance <= step else here + (target - here) * (step / distance)
        if not is_free(here, there):
            return None
        added = len(self._parents)
        if added == len(self.nodes):
            self.nodes = np.tile(self.nodes, (2, 1))
        self.nodes[added] = there
        self._parents.append(node)
        return added

    def branch(self, node: int) -> list[np.ndarray]:
        """From a node to the root."""
        nodes = []
        while node >= 0:
            nodes.append(self.nodes[node])
            node = self._parents[node]
        return nodes


def shortened(path: np.ndarray, is_free: EdgeCheck, speeds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Drop the waypoints that are not needed, and cut across between random points on the way."""
    path = pruned = _pruned(path, is_free)
    for shares in np.sort(random.random((_SHORTCUTS * (len(path) > 2), 2))):
        along = np.append(0, np.linalg.norm(np.diff(path, axis=0) / speeds, axis=1).cumsum())
        places = shares * along[-1]
        edges = np.searchsorted(along, places, "right") - 1
        fractions = (places - along[edges]) / (along[edges + 1] - along[edges])
        first, second = path[edges] + fractions[:, None] * (path[edges + 1] - path[edges])
        saved = places[1] - places[0] - np.linalg.norm((second - first) / speeds)
        if saved > _WORTHWHILE * along[-1] and is_free(first, second):
            path = np.concatenate([path[: edges[0] + 1], [first, second], path[edges[1] + 1 :]])
    return path if path is pruned else _pruned(path, is_free)


def _pruned(path: np.ndarray, is_free: EdgeCheck) -> np.ndarray:
    """From each waypoint, go on to the farthest that can be reached."""
    kept = [0]
    while (here := kept[-1]) < len(path) - 1:
        farther = range(len(path) - 1, here + 1, -1)
        kept.append(next((there for there in farther if is_free(path[here], path[there])), here + 1))
    return path[kept]
