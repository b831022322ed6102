"""Body poses as frame transforms, and joint values as joint states."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat

import numpy as np
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.formats.mcap.messages import SECOND, WORLD, Message, Stream, home_of, schema_of
from simtake.formats.quantities import short_names


def frame_names(take: Take, arrangement: Arrangement) -> tuple[str, list[str]]:
    """The frame that a take's poses are in, and the frame of each body."""
    home = home_of(take, arrangement)[1:]
    names = short_names(take.paths, [WORLD])
    return home.removesuffix("/") or WORLD, [home + name if home else name for name in names]


def motion_streams(arrangement: Arrangement) -> Iterator[Stream]:
    """`/tf` with the poses of all lanes, and a topic of joint states for each lane that has joints."""
    lanes = [(lane, frame_nanoseconds(lane)) for lane in arrangement.lanes]
    transforms = [_transforms(lane.take, arrangement, times) for lane, times in lanes]
    yield Stream("/tf", schema_of(FrameTransforms), _merge_lanes(transforms))
    for lane, times in lanes:
        if lane.take.joints:
            states = _joint_states(lane.take, times, len(arrangement.lanes))
            yield Stream(f"{home_of(lane.take, arrangement)}joint_states", schema_of(JointStates), states)


def _merge_lanes(lanes: Sequence[Iterable[Message]]) -> Iterator[Message]:
    """A message for each time, with the latest transforms of every lane, each under its own timestamp.

    After a seek a viewer has only the latest message of a topic. Protobuf messages end to end are one message.
    """
    latest = [b""] * len(lanes)
    numbered = (zip(messages, repeat(number)) for number, messages in enumerate(lanes))
    for time, changes in groupby(heapq.merge(*numbered, key=lambda each: each[0][0]), lambda each: each[0][0]):
        for (_, data), number in changes:
            latest[number] = data
        yield time, b"".join(latest)


def frame_nanoseconds(lane: Lane) -> np.ndarray:
    """Nanoseconds. A viewer keeps one transform for a time, so the frame before a jump moves back by one.

    At 0 there is no room for that, and the frame after the jump moves on.
    """
    counts = np.arange(len(lane.take.times))
    exact = np.rint((lane.take.times + lane.start) * SECOND).astype(np.int64)
    return np.maximum(np.minimum.accumulate((exact - counts)[::-1])[::-1], 0) + counts


def _transforms(take: Take, arrangement: Arrangement, times: np.ndarray) -> Iterator[Message]:
    """A lane's `/tf` messages. Refilling one message is several times as fast as building each anew."""
    parent, frames = frame_names(take, arrangement)
    message = FrameTransforms()
    added = [message.transforms.add(parent_frame_id=parent, child_frame_id=frame) for frame in frames]
    parts = [(each.translation, each.rotation) for each in added]
    if arrangement.side_by_side:
        origin = message.transforms.add(parent_frame_id=WORLD, child_frame_id=parent)
        translation = origin.translation
        translation.x, translation.y, translation.z = (0.0, 0.0, 0.0) if take.origin is None else take.origin.tolist()
        origin.rotation.w = 1.0
    stamps = [each.timestamp for each in message.transforms]
    for block in blocks(len(times), 7 * 8 * len(frames) * len(arrangement.lanes)):
        poses = np.concatenate([take.positions[block], take.wxyzs[block]], axis=-1)
        for time, row in zip(times[block].tolist(), poses, strict=True):
            seconds, nanos = divmod(time, SECOND)
            for each in stamps:
                each.seconds, each.nanos = seconds, nanos
            for (translation, rotation), pose in zip(parts, row.tolist(), strict=True):
                translation.x, translation.y, translation.z, rotation.w, rotation.x, rotation.y, rotation.z = pose
            yield time, message.SerializeToString()


def _joint_states(take: Take, times: np.ndarray, lanes: int) -> Iterator[Message]:
    message = JointStates()
    joints = [message.joints.add(name=name) for name in take.joints]
    for block in blocks(len(times), 8 * len(joints) * lanes):
        values = np.stack([each[block] for each in take.joints.values()], axis=1)
        for time, row in zip(times[block].tolist(), values, strict=True):
            message.timestamp.seconds, message.timestamp.nanos = divmod(time, SECOND)
            for joint, value in zip(joints, row.tolist(), strict=True):
                joint.position = value
            yield time, message.SerializeToString()
