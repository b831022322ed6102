"""The names of a model's elements, and its custom text, where a model remembers what it was made from."""

import mujoco

from simtake.core.files import numbered_names


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """The name of each `body`, `geom`, `jnt`, `cam` and so on; empty where it has none."""
    text = model.names
    starts = getattr(model, f"name_{kind}adr").tolist()
    return [text[start : text.index(b"\0", start)].decode(errors="replace") for start in starts]


def free_name(name: str, taken: set[str]) -> str:
    """`name`, followed by as many underscores as it takes to be none of `taken`."""
    while name in taken:
        name += "_"
    return name


class UniqueNames:
    """Hands out names that differ within each kind of element."""

    def __init__(self) -> None:
        self._taken: set[tuple[str, str]] = set()

    def claim(self, kind: str, wanted: str) -> str:
        """`wanted`, or that with the lowest number that is free."""
        name = next(each for each in numbered_names(wanted) if (kind, each) not in self._taken)
        self._taken.add((kind, name))
        return name


def read_text(model: mujoco.MjModel, name: str) -> str | None:
    """The text of that name, if there is one."""
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, name)
    if index < 0:
        return None
    start = model.text_adr[index]
    return bytes(model.text_data[start : start + model.text_size[index] - 1]).decode()
