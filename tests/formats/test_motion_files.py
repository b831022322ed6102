"""Motion files in NumPy's formats: a real clip of the G1, and synthetic ones in other tools' layouts."""

import pickle
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError
from simtake.formats.logs import array_files

from support import assert_poses, random_motion

LEG = """<body name="{0}_thigh" pos="0 {1} -.1"><joint name="{0}_hip" axis="0 1 0"/><geom/>
<body name="{0}_shin" pos="0 0 -.4"><joint name="{0}_knee" axis="1 0 0"/><geom/>
<body name="{0}_foot" pos=".1 0 -.4"><geom/></body></body></body>"""
WALKER = f"""<mujoco><default><geom size=".05"/></default><worldbody><body name="pelvis"><freejoint/><geom/>
{LEG.format("right", -0.1)}{LEG.format("left", 0.1)}</body></worldbody></mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(WALKER)
JOINTS = np.array(["right_hip", "right_knee", "left_hip", "left_knee"])
BODIES = np.array([MODEL.body(each).name for each in range(1, MODEL.nbody)])
XYZW = [1, 2, 3, 0]


def _walk():
    rng, data, rows = np.random.default_rng(0), mujoco.MjData(MODEL), []
    qposes = np.hstack([*(each[:, 0] for each in random_motion(rng, 12, 1)), rng.uniform(-1, 1, (12, 4))])
    for data.qpos[:] in qposes:
        mujoco.mj_kinematics(MODEL, data)
        rows.append(np.hstack([data.xpos, data.xquat]))
    return qposes, *np.split(np.array(rows), [3], axis=-1)


QPOS, XPOS, XQUAT = _walk()
ANGLES, POSITIONS, WXYZS = QPOS[:, 7:], XPOS[:, 1:], XQUAT[:, 1:]
TRACKED = {"fps": [50], "joint_pos": ANGLES, "body_pos_w": POSITIONS, "body_quat_w": WXYZS}
BY_DEPTH = {"body_pos_w": POSITIONS[:, [0, 1, 4, 2, 5, 3, 6]], "body_quat_w": WXYZS[:, [0, 1, 4, 2, 5, 3, 6]]}
AMP = {
    "fps": 50,
    "dof_names": JOINTS[::-1],
    "dof_positions": ANGLES[:, ::-1],
    "body_names": BODIES[[3, 0, 6]],
    "body_positions": POSITIONS[:, [3, 0, 6]],
    "body_rotations": WXYZS[:, [3, 0, 6]],
}
RETARGETED = {"fps": 50, "root_pos": QPOS[:, :3], "root_rot": QPOS[:, 3:7][:, XYZW], "dof_pos": ANGLES}


@pytest.fixture(autouse=True)
def beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("walker.xml").write_text(WALKER)


def opened(arrays, save=np.savez, **options):
    save("clip.npz", **arrays)
    return simtake.open("clip.npz", **{"model": "walker.xml", **options})[0]


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (TRACKED, {}),
        (TRACKED | {"body_quat_w": WXYZS[..., XYZW]}, {}),
        (TRACKED | BY_DEPTH | {"joint_pos": ANGLES[:, [0, 2, 1, 3]]}, {}),
        (TRACKED | BY_DEPTH | {"joint_pos": ANGLES[:, [2, 0, 3, 1]]}, {}),
        (TRACKED | {"joint_pos": ANGLES[:, ::-1]}, {"joints": list(JOINTS[::-1])}),
        (TRACKED | {"joint_pos": np.degrees(ANGLES)}, {"degrees": True}),
        ({"fps": 50, "joint_pos": QPOS, "joint_names": JOINTS, "body_pos_w": XPOS, "body_quat_w": XQUAT}, {}),
        (AMP, {"save": np.savez_compressed}),
        (AMP | {"body_rotations": AMP["body_rotations"][..., XYZW], "dof_names": JOINTS[::-1].astype("S")}, {}),
        (RETARGETED, {"quaternion_order": "xyzw"}),
        (RETARGETED | {"body_positions": POSITIONS}, {}),
        ({"dt": 0.02, "base_pos_w": QPOS[:, :3], "base_quat_wxyz": QPOS[:, 3:7], "q": ANGLES}, {}),
        ({"time": 3 + np.arange(12) / 50, "qpos": np.asfortranarray(QPOS.astype(">f8"))}, {}),
        ({"arr_0": np.column_stack([np.arange(12) * 20, QPOS])}, {"time_unit": "ms", "quaternion_order": "wxyz"}),
    ],
)
def test_each_layout_gives_mujocos_poses(arrays, options):
    take = opened(arrays, **options)
    assert_poses((take.positions, take.wxyzs), (POSITIONS, WXYZS), 1e-9)
    assert_allclose(np.column_stack([take.joints[name] for name in JOINTS]), ANGLES)
    assert take.fps == 50 and not take.warnings


@pytest.mark.parametrize("order", [[0, 1, 2, 3], XYZW])
def test_without_a_model_rigid_links_settle_the_quaternions(order):
    take = opened(TRACKED | {"body_quat_w": WXYZS[..., order]}, model=None)
    assert_poses((take.positions, take.wxyzs), (POSITIONS, WXYZS), 1e-9)


def test_body_positions_win_over_a_flag_that_they_contradict():
    take = opened(TRACKED, quaternion_order="xyzw")
    assert_allclose(take.positions, POSITIONS, atol=1e-9)
    assert "quaternions are wxyz" in take.warnings[0]


def test_a_body_that_the_model_lacks_keeps_its_own_poses():
    extra = {
        "body_pos_w": np.hstack([POSITIONS, POSITIONS[:, :1] + 5]),
        "body_quat_w": np.hstack([WXYZS, WXYZS[:, :1]]),
    }
    take = opened(TRACKED | extra)
    assert_poses((take.positions, take.wxyzs), tuple(extra.values()), 1e-9)
    assert "1 of the 8 bodies" in take.warnings[0]


class Planted:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (TRACKED | {"joint_pos": ANGLES[:, [1, 0, 3, 2]]}, "does not fit .*walker.xml.*--joints"),
        (TRACKED | {"body_pos_w": POSITIONS * 1.2}, "does not fit"),
        (TRACKED | {"body_pos_w": POSITIONS[1:]}, r"with 12 frames, but is float64 of \(11, 7, 3\)"),
        (TRACKED | {"body_quat_w": WXYZS * 2}, "not unit quaternions"),
        (TRACKED | {"fps": 0}, "'fps' in clip.npz is not one positive number"),
        (TRACKED | {"joint_pos": np.array([Planted()])}, "'joint_pos' in clip.npz is stored as a pickle"),
        ({"arr_0": {"dof_pos": Planted()}}, "pickle, which is never loaded"),
        (AMP | {"dof_names": JOINTS[:3]}, "3 names of joints for 4 columns"),
        (RETARGETED, "order of the quaternion in 'root_rot'.*--quaternion-order"),
        ({"qpos": QPOS}, "--control-rate"),
        ({"poses": QPOS, "trans": QPOS[:, :3]}, r"no frames of joints.*poses \(12, 11\), trans"),
    ],
)
def test_what_does_not_fit_or_is_left_open_is_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        opened(arrays)
    assert not Path("ran").exists()


def test_other_arrays_are_channels_and_metadata():
    take = opened(TRACKED | {"joint_vel": ANGLES * 2, "robot": "walker", "phase": ["a", "b"] * 6, "more": Planted()})
    assert_array_equal(take.channels["joint_vel"].values, ANGLES * 2)
    assert (take.metadata, take.channels["phase"].values[3]) == ({"robot": "walker"}, "b")
    assert "'more' is left out" in take.warnings[0] and not Path("ran").exists()


def test_a_large_array_is_read_in_place(monkeypatch):
    monkeypatch.setattr(array_files, "_LARGEST_CHECKED", 0)
    monkeypatch.delattr(array_files, "spill_file")
    assert_allclose(pickle.loads(pickle.dumps(opened(TRACKED))).positions, POSITIONS, atol=1e-9)


def test_damage_is_named():
    options = {"model": "walker.xml", "control_rate": 50, "quaternion_order": "wxyz"}
    np.save(file := Path("clip.npy"), QPOS)
    take = simtake.open(file, **options)[0]
    assert_allclose(take.positions[:6], POSITIONS[:6], atol=1e-9)
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(InputError, match="has become shorter"):
        take.positions[6:]
    with pytest.raises(InputError, match=r"clip.npy is damaged.* 1,176 of the 1,184 bytes"):
        simtake.open(file, **options)
    np.savez(file := Path("clip.npz"), qpos=np.tile(QPOS, (9, 1)))
    whole = file.read_bytes()
    for broken, message in ((whole[:-99], "not a zip"), (whole[:6000] + b"damage" + whole[6006:], "Bad CRC")):
        file.write_bytes(broken)
        with pytest.raises(InputError, match=f"clip.npz is damaged.*{message}"):
            simtake.open(file, **options)


@pytest.mark.parametrize("model", ["g1_29dof_rev_1_0.xml", "g1_29dof_rev_1_0.urdf"])
def test_the_g1s_files_give_its_body_positions_in_either_order_of_joints(shared, model):
    clip, model = shared / "logs/motion/g1_moves/B_HandsUp.npz", shared / "logs/models/unitree_g1" / model
    stored = dict(np.load(clip))
    # Isaac Lab's order for this robot: hips and waist, joint by joint, and then the arms join in.
    by_depth = [
        0,
        6,
        12,
        1,
        7,
        13,
        2,
        8,
        14,
        3,
        9,
        15,
        22,
        4,
        10,
        16,
        23,
        5,
        11,
        17,
        24,
        18,
        25,
        19,
        26,
        20,
        27,
        21,
        28,
    ]
    takes = [
        simtake.open(clip, model=model)[0],
        simtake.open(clip.with_suffix(".csv"), model=model, control_rate=60, quaternion_order="xyzw")[0],
        opened(stored | {"joint_pos": stored["joint_pos"][:, by_depth]}, model=model),
    ]
    for take in takes:
        links = ["pelvis", *(name.replace("_joint", "_link").replace("waist_pitch", "torso") for name in take.joints)]
        positions = take.positions[:441][:, [take.paths.index(f"/World/{each}") for each in links]]
        assert np.linalg.norm(positions - stored["body_pos_w"], axis=-1).max() < 1e-5
