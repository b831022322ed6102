"""How `sdk.mcap` was made, with foxglove-sdk 0.30: a base that drives along X, and carries an arm that turns."""

import math
import sys

import foxglove
from foxglove import messages as m

with foxglove.open_mcap(sys.argv[1], allow_overwrite=True):  # Log times are the wall clock's, and stamps are not.
    for step in range(20):
        stamp, angle = m.Timestamp(100, step * 20_000_000), step / 10
        turn = m.Quaternion(z=math.sin(angle / 2), w=math.cos(angle / 2))
        joints = [m.JointState(name="elbow", position=angle, velocity=5.0), m.JointState(name="rail", position=0.0)]
        foxglove.log("/joint_states", m.JointStates(timestamp=stamp, joints=joints))
        links = [
            {"parent_frame_id": "map", "child_frame_id": "base", "translation": m.Vector3(x=step / 100)},
            {"parent_frame_id": "base", "child_frame_id": "arm", "translation": m.Vector3(z=1), "rotation": turn},
        ]
        foxglove.log("/tf", m.FrameTransforms(transforms=[m.FrameTransform(timestamp=stamp, **each) for each in links]))
        tool = m.Pose(position=m.Vector3(x=0.5), orientation=m.Quaternion(w=1))
        foxglove.log("/tool", m.PoseInFrame(timestamp=stamp, frame_id="arm", pose=tool))
        foxglove.log("/battery", {"volts": 12 - step / 10, "cells": [step, 2], "state": "ok"})
        if step % 10 == 0:
            pixels = bytes([step, 0, 255] * 48)
            foxglove.log(
                "/camera", m.RawImage(timestamp=stamp, width=8, height=6, encoding="bgr8", step=24, data=pixels)
            )
            foxglove.log("/log", m.Log(timestamp=stamp, message=f"step {step}", level=m.LogLevel.Info))
            foxglove.log("/markers", m.SceneUpdate())
