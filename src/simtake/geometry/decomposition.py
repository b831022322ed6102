"""Cutting a mesh into convex parts with CoACD, which is an optional extra."""

from functools import lru_cache

import numpy as np


def convex_parts(points: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """The vertices of each part, the same on every run. It takes seconds, so a repeated mesh is cut once.

    Raises:
        ImportError: CoACD is not installed.
    """
    return _decomposed(np.asarray(points, float).tobytes(), np.asarray(faces, np.int64).tobytes())


@lru_cache(maxsize=64)
def _decomposed(points: bytes, faces: bytes) -> list[np.ndarray]:
    import coacd

    coacd.set_log_level("off")
    mesh = coacd.Mesh(np.frombuffer(points).reshape(-1, 3).copy(), np.frombuffer(faces, np.int64).reshape(-1, 3).copy())
    parts = coacd.run_coacd(mesh, max_convex_hull=32, mcts_nodes=10, mcts_iterations=40, mcts_max_depth=2, seed=0)
    return [np.array(vertices) for vertices, _ in parts]
