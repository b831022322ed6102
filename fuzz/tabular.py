"""The targets for tables of text and for motion files."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

_CELLS = (
    *("", "nan", "-inf", "1e999", "9" * 30, "-1", "0", "1,5", "1.234", "n/a", "True", "[1, [2]]", '"', "#", "12:00:00"),
    *("time", "t_ns", "episode", "env", "qw", "x", "a_0_0", "a_1", "a_rad", "deg", "2025-01-31", "\n", ",", ";", " "),
)
_TABLES = (
    "Run 1\ntime;elbow_pos;load;note\nms;deg;;\n0;0,5;1;go\n10;;2;\n20;1,5;3;stop\n",
    "episode t x y z qw qx qy qz a_pos\n0 0 0 0 0 1 0 0 0 1\n0 .1 - - - - - - - 2\n"
    "0 .2 1 0 0 0 1 0 0 3\n1 0 0 0 0 1 0 0 0 1\n",
    "episode,env,success,time_s,a_rad,b_x_m,b_y_m,b_z_m,b_qw,b_qx,b_qy,b_qz,c_0,c_1,d\n"
    '0,1,1,-0.1,,,,,,,,,1,2,"[1, 2]"\n0,1,1,0.0,0.5,0,0,0,1,0,0,0,,,\'=a\n1,0,,0.0,0.5,0,0,0,1,0,0,0,3,4,\n',
    "0,0,1,0,0,0,1,0.5\n0,0,2,0,0,0,1,0.6\n",
)
_POSES = np.tile([0.0, 0, 1, 1, 0, 0, 0], (3, 2, 1))
_MOTIONS = (
    {"fps": 50, "dof_names": ["a"], "dof_positions": np.ones((3, 1)), "body_names": ["b", "c"]}
    | {"body_positions": _POSES[..., :3], "body_rotations": _POSES[..., 3:]},
    {"time": [0, 0.1, 0.2], "qpos": _POSES.reshape(3, -1), "cube_pos": _POSES[:, 0, :3], "cube_quat": _POSES[:, 0, 3:]},
)


def table_seeds(beside: Path) -> Iterator[bytes]:
    return (text.encode() for text in _TABLES)


def mutate_table(data: bytes, chance: Random) -> bytes | None:
    parts = re.split(rb"([,; \n])", data)
    parts[chance.randrange(len(parts))] = chance.choice([chance.choice(_CELLS).encode(), chance.choice(parts)])
    return b"".join(parts)


def read_table(data: bytes, folder: Path) -> None:
    (path := folder / "log.csv").write_bytes(data)
    _read(path, control_rate=None if b"t" in data else 10)


def motion_seeds(beside: Path) -> Iterator[bytes]:
    return map(_saved, _MOTIONS)


def mutate_motion(data: bytes, chance: Random) -> bytes | None:
    """A seed with arrays of another shape, type or name. A changed byte seldom gets past the checksums."""
    arrays = {key: np.asarray(value) for key, value in chance.choice(_MOTIONS).items()}
    for key in chance.sample(list(arrays), 2):
        array = arrays.pop(key)
        shape = [chance.choice([0, 1, 2, 3, 4, 7]) for _ in range(chance.randrange(4))]
        kind = chance.choice(["f2", "i1", "?", "U3", "S1", "c8", "O", "M8[s]", "f4,f4"])
        others = [array, array, np.resize(array, shape), np.zeros(array.shape, kind), np.full(array.shape, np.nan)]
        arrays[chance.choice([key, key, key, "dt", "joint_pos", "other"])] = chance.choice(others)
    return _saved(arrays)


def read_motion(data: bytes, folder: Path) -> None:
    (path := folder / "clip.npz").write_bytes(data)
    _read(path)


def _saved(arrays: dict) -> bytes:
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def _read(path: Path, **options: object) -> None:
    import simtake

    for take in simtake.open(path, quaternion_order="wxyz", **options):
        for values in (take.positions, *take.joints.values(), *(each.values for each in take.channels.values())):
            list(values)
