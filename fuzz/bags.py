"""The target for ROS bags: their chunks, their messages and their clocks."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

_EXTREMES = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\xf8\x7f")
_TRANSFORMS = "tf2_msgs/msg/TFMessage"


def bag_seeds(beside: Path) -> Iterator[bytes]:
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    old, new = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
    old.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TRANSFORMS))
    (folder := beside / "seeds").mkdir()
    for writer, store, file in (
        (rosbag1.Writer(folder / "a.bag"), old, "a.bag"),
        (rosbag2.Writer(folder / "b", version=9, storage_plugin=rosbag2.StoragePlugin.MCAP), new, "b/b.mcap"),
    ):
        serialize, connections = store.serialize_ros1 if store is old else store.serialize_cdr, {}
        with writer:
            for tick in range(8):
                for topic, message in _messages(store.types, tick, is_ros1=store is old).items():
                    if not tick:
                        connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
                    writer.write(connections[topic], tick * 10**9, serialize(message, message.__msgtype__))
        yield (folder / file).read_bytes()
    shutil.rmtree(folder)


def _messages(types: dict, tick: int, *, is_ros1: bool) -> dict:
    def new(name: str, *fields: object) -> object:
        return types[name.replace("/", "/msg/")](*fields)

    header = new("std_msgs/Header", *[tick] * is_ros1, new("builtin_interfaces/Time", 1 + tick, 0), "a")
    parts = new("geometry_msgs/Vector3", tick, 0, 0), new("geometry_msgs/Quaternion", 0, 0, 0, 1)
    link = new("geometry_msgs/TransformStamped", header, "b", new("geometry_msgs/Transform", *parts))
    return {
        "/joint_states": new("sensor_msgs/JointState", header, ["a", "b"], *np.full((3, 2), tick / 10)),
        "/tf": new("tf2_msgs/TFMessage", [link]),
        "/image": new("sensor_msgs/Image", header, 2, 2, "mono8", 0, 2, np.zeros(4, np.uint8)),
    }


def overwrite(data: bytes, chance: Random) -> bytes:
    """Change a few bytes and move none, so that the index still leads to the messages."""
    at, patch = chance.randrange(len(data) + 1), chance.choice([*_EXTREMES, chance.randbytes(1), chance.randbytes(4)])
    return data[:at] + patch + data[at + len(patch) :]


def open_bag(data: bytes, folder: Path) -> None:
    import simtake

    (path := folder / "a.bag").write_bytes(data)  # The content says which storage it is.
    for take in simtake.open(path):
        for values in (take.positions, *take.joints.values(), *(each.values for each in take.channels.values())):
            list(values)
