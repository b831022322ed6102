"""What a model remembers of its stage. `MjModel` takes no attributes, so that is kept in its custom text."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

import mujoco
import numpy as np

from simtake.physics.copies import env_prefix
from simtake.physics.names import read_text

PRIMS_NOTE = "simtake/prims"
ORIGIN_SITE = "simtake/origin"
"""A site at the stage's origin. Each copy of the scene has its own, which says where the copy stands."""


@dataclass(frozen=True)
class StageOrigin:
    """Which prim each element is, by its name in a model of one copy.

    Attributes:
        stage: The file.
        joints: For each hinge and slide, its prim and the stage's word for the axis, such as `angular` or `rotX`.
        doubles: The bodies that only close a loop, and have no prim.
        geoms: The prim of each geom that is drawn.
    """

    stage: str
    bodies: dict[str, str]
    joints: dict[str, tuple[str, str]]
    doubles: list[str]
    geoms: dict[str, str] = field(default_factory=dict)

    def add_to(self, spec: mujoco.MjSpec) -> None:
        spec.add_text(name=PRIMS_NOTE, data=json.dumps(asdict(self)))

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Self | None:
        """None unless the model was made from a stage."""
        text = read_text(model, PRIMS_NOTE)
        return None if text is None else cls(**json.loads(text))

    def body_ids(self, model: mujoco.MjModel) -> np.ndarray:
        """The model's bodies in the order of a take's `paths`: that of the stage, copy after copy."""
        return np.array([model.body(prefix + name).id for prefix in origins(model) for name in self.bodies])


def origins(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Where each copy of the stage stands, by the prefix of its names. That is empty if there are no copies."""
    found: dict[str, np.ndarray] = {}
    while (site := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, env_prefix(len(found)) + ORIGIN_SITE)) >= 0:
        found[env_prefix(len(found))] = model.site_pos[site].copy()
    return found or {"": np.zeros(3)}
