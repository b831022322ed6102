"""An environment that, like Fetch and the Shadow hand, puts its markers in place only when it renders."""

import gymnasium
import mujoco
import numpy as np

XML = """<mujoco><option timestep="0.01"/><worldbody><site name="goal" pos="0 0 1"/><site name="trail" pos="0 0 2"/>
<site name="anchor" pos="0 0 3"/><geom name="wall" size=".1" pos="0 5 0"/>
<body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom name="cart" size=".1"/><site name="hook"/></body>
<body pos="0 1 0"><freejoint/><geom name="ghost" size=".1" contype="0" conaffinity="0"/></body></worldbody>
<tendon><spatial stiffness="9"><site site="anchor"/><site site="hook"/></spatial></tendon>
<actuator><motor joint="x"/></actuator></mujoco>"""


class MarkerEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    dt = 0.04

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data, self.parts, self.drawn = mujoco.MjData(self.model), {"model": self.model}, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.goal = self.np_random.uniform(1, 2, 3)
        return self.data.qpos[:1].copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 4)
        return self.data.qpos[:1].copy(), 0.0, False, False, {}

    def _render_callback(self):
        self.drawn.append(self.np_random.random())
        self.parts["model"].site("goal").pos = self.goal
        self.model.site("trail").pos = self.data.body("cart").xpos + 1
        self.model.site("anchor").pos = self.model.geom("wall").pos = 0.05  # These two would change the physics.
        self.goal *= -1
        self.data.qpos[1:4] = self.goal
        mujoco.mj_forward(self.model, self.data)


def play(env):
    """Of each episode: the goal, the cart's places, and all that the callback would have changed."""
    episodes, inner = [], env.unwrapped
    for seed in (0, None):
        places = [env.reset(seed=seed)[0], *(env.step(np.full(1, 50.0))[0] for _ in range(4))]
        rest = inner.model.site_pos.tolist(), inner.data.qpos.tolist(), inner.drawn
        episodes.append([inner.goal.tolist(), np.ravel(places).tolist(), *rest])
    env.close()
    return episodes
