"""Sixty-four poles on carts in MJX, on the CPU or a GPU. Each is reset when it falls, and nine are recorded."""

import sys

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

import simtake

XML = """
<mujoco>
  <option timestep="0.02"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom type="plane" size="0 0 1" rgba=".8 .8 .8 1"/>
    <body name="goal" mocap="true" pos="0 0 0.01"><geom type="cylinder" size=".15 .01" rgba=".2 .7 .3 1"/></body>
    <body name="cart" pos="0 0 0.08">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size=".12 .08 .05" mass="1" rgba=".2 .4 .8 1"/>
      <body name="pole">
        <joint name="lean" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 .6" size=".02" mass=".1" rgba=".9 .5 .1 1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="rail"/></actuator>
</mujoco>
"""
NUM_ENVS, KEPT = 64, range(9)


def simulate(model, steps):
    """Yield the time, the batched data, the actions that led to it, and which environments have fallen."""
    device_model, blank = mjx.put_model(model), mjx.make_data(model)
    skills = jnp.arange(NUM_ENVS) % 3 / 2  # A third do nothing, and so fall.

    @jax.jit
    @jax.vmap
    def reset(key):
        lean, goal = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return blank.replace(qpos=blank.qpos.at[1].set(0.1 * lean), mocap_pos=blank.mocap_pos.at[0, 0].set(0.4 * goal))

    @jax.jit
    @jax.vmap
    def step(data, skill):
        gains = jnp.array([2.0, 35.0, 3.0, 6.0])
        action = skill * gains @ jnp.concatenate([data.qpos.at[0].add(-data.mocap_pos[0, 0]), data.qvel])
        data = mjx.step(device_model, data.replace(ctrl=action[None]))
        return data, data.ctrl, jnp.abs(data.qpos[1]) > 0.8

    choose = jax.jit(jax.vmap(lambda done, new, old: jax.tree.map(lambda a, b: jnp.where(done, a, b), new, old)))
    data, none = reset(jax.random.split(jax.random.key(0), NUM_ENVS)), jnp.zeros(NUM_ENVS, bool)
    yield 0.0, data, None, none
    for number in range(1, steps + 1):
        time = number * model.opt.timestep  # Each environment's own `data.time` starts again at its reset.
        data, actions, fallen = step(data, skills)
        yield time, data, actions, fallen
        if fallen.any():
            data = choose(fallen, reset(jax.random.split(jax.random.key(number), NUM_ENVS)), data)
            yield time, data, None, none


def record(out, steps=200):
    model = mujoco.MjModel.from_xml_string(XML)
    with simtake.record_qpos(model, out, num_envs=NUM_ENVS, envs=KEPT, fps=1 / model.opt.timestep) as recorder:
        for time, data, actions, fallen in simulate(model, steps):
            channels = None if actions is None else {"actions": actions}
            recorder.capture(time, data.qpos, mocap_positions=data.mocap_pos, channels=channels)
            recorder.end_episode(envs=fallen, success=False)


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "recordings/mjx"
    record(folder)
    print(f"Play it with: simtake studio {folder}")
