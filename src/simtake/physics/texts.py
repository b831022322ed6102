"""A model's custom text, which is where it remembers what it was made from."""

import mujoco


def read_text(model: mujoco.MjModel, name: str) -> str | None:
    """The text of that name, if there is one."""
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, name)
    if index < 0:
        return None
    start = model.text_adr[index]
    return bytes(model.text_data[start : start + model.text_size[index] - 1]).decode()
