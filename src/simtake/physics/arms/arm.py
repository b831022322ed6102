"""An arm in a scene, with all that is needed to steer it."""

import mujoco

from simtake.physics.arms.anatomy import examine
from simtake.physics.arms.chain import Chain, body_frame
from simtake.physics.arms.postures import Postures
from simtake.physics.compiling import reporting
from simtake.physics.start import initial_data


class Arm:
    """The arm whose root is the body `root`. `source` and `user` are for messages, as in `examine`."""

    def __init__(self, model: mujoco.MjModel, root: int, source: object, user: str) -> None:
        with reporting(str(source)):
            self.anatomy = examine(model, source, user, root=root)
        self.chain = Chain(model, self.anatomy)
        self.postures = Postures(self.chain, body_frame(initial_data(model), root))
