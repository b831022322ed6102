"""Which paths are ROS bags. Every path that is opened comes by here, so this module must stay quick to import."""

import os
from contextlib import suppress
from pathlib import Path

METADATA = "metadata.yaml"
METADATA_KEY = "rosbag2_bagfile_information"
ENCODINGS = ("ros1", "cdr")
MCAP_MAGIC = b"\x89MCAP0\r\n"

_PROFILES = (b"\x04\0\0\0ros1", b"\x04\0\0\0ros2")
_PROFILE_AT = slice(17, 25)


def is_bag(path: Path) -> bool:
    """Whether a path is a bag's file, a ROS 2 bag's folder, or a folder of bags' files that is no recording."""
    try:
        if not os.path.isdir(path):  # noqa: PTH112 - it never raises.
            return has_metadata(path.parent) if path.name == METADATA else _is_bag_file(path)
        if has_metadata(path):
            return True
        if not bag_files_in(path):
            return False
    except (OSError, ValueError):
        return False
    from simtake.store.folders import holds_recording

    return not holds_recording(path)


def has_metadata(folder: Path) -> bool:
    """Whether a folder has the list of files that ROS 2's recorder writes when it ends."""
    if not (folder / METADATA).is_file():
        return False
    with (folder / METADATA).open("rb") as file:
        return METADATA_KEY.encode() in file.read(4096)


def bag_files_in(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith(".") and _is_bag_file(each))


def _is_bag_file(path: Path) -> bool:
    name = path.name.lower()
    if name.endswith((".bag", ".bag.active", ".db3", ".db3.zstd", ".mcap.zstd")):
        return path.is_file()
    return name.endswith(".mcap") and path.is_file() and _is_ros_mcap(path)


def _is_ros_mcap(path: Path) -> bool:
    """Whether its profile is ROS's, or else all its channels are encoded as ROS does it."""
    with path.open("rb") as file:
        if file.read(_PROFILE_AT.stop)[_PROFILE_AT] in _PROFILES:
            return True
        with suppress(Exception):  # The reader of other MCAP files says what is wrong, or which library is missing.
            from mcap.reader import SeekingReader

            file.seek(0)
            summary = SeekingReader(file).get_summary()
            encodings = {channel.message_encoding for channel in summary.channels.values()} if summary else set()
            return bool(encodings) and encodings <= set(ENCODINGS)
    return False
