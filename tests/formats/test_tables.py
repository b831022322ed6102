"""Tables as logs: as people save them, as real robots wrote them, and as simtake exports them."""

import pickle
from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.core.take import JointPrim
from simtake.formats.logs import text_table

from support import assert_poses, random_motion

CLEAN = "time,elbow_pos,wrist_pos,load\n0,0.5,-1.25,3\n0.25,0.75,-1.5e-1,4\n0.5,1,2.5,5\n"
HEADER, BODY = CLEAN.split("\n", 1)
ARM = """<mujoco><compiler angle="radian"/><worldbody><body name="trunk"><freejoint/><geom size=".1"/>
<body name="arm" pos=".2 0 0"><joint name="elbow" axis="0 1 0" range="-2 2"/><geom size=".1"/>
<body name="hand" pos=".3 0 0"><joint name="wrist"/><geom size=".1"/></body></body></body></worldbody></mujoco>"""


@pytest.fixture(autouse=True)
def in_small_blocks(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.xml").write_text(ARM)
    if "shared" not in request.fixturenames:
        monkeypatch.setattr(text_table, "_BLOCK_CELLS", 8)


def opened(text, **options):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return simtake.open("log.csv", **options)


def lists(named):
    return {name: np.asarray(getattr(each, "values", each)).tolist() for name, each in named.items()}


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "spaces, also before units": "time (s) elbow_pos [rad] wrist_pos load\n" + BODY.replace(",", " "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted decimal commas": '"' + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "BOM and CR CR LF": "\ufeff" + CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": 'Run 7 of 12\nRate,100\n"Arm, left",,,\n\n' + CLEAN,
    "a title as wide as the table": "Robot,UR3,Operator,Ann\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "an empty first column": "," + CLEAN.replace("\n", "\n,"),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "comments and a footer": "# log, v2\n" + CLEAN.replace("\n0.5", "\n# paused, 3, 4, 5\n0.5") + "End of log\n",
    "a repeated header": CLEAN.replace("\n0.5", f"\n{HEADER}\n0.5"),
    "a row of units": f"{HEADER}\n[s],[rad],[rad],\n{BODY}",
    "a last row cut short": CLEAN + "0.75,1.",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_is_the_same_however_it_was_saved(form):
    recording = opened(SAVED[form])
    assert recording[0].times.tolist() == [0, 0.25, 0.5]
    assert lists(recording[0].joints) == {"elbow": [0.5, 0.75, 1], "wrist": [-1.25, -0.15, 2.5]}
    assert lists(recording[0].channels) == {"load": [3, 4, 5]}
    assert bool(recording.warnings) == (form in ("comments and a footer", "a last row cut short"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (HEADER, "no rows of numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (
            CLEAN.replace("0.75", "about 1").replace("\n", "\r\r\n"),
            "line 3: 'about 1' is not a plain number.*'elbow_pos'",
        ),
        (CLEAN.replace("0.25", "#DIV/0!"), "line 3: '#DIV/0!'"),
        ("t,a\n0,(1.5)\n.1,(2.5)\n", r"line 2: '\(1.5\)' is not a plain number"),
        ("t;a\n0;1.234,5\n0,1;2.000,5\n", "line 2: '1.234,5' is not a plain number"),
        ("t;a\n0;1.234\n0,1;12\n", "line 2: the '.' in '1.234' may be a decimal mark, or separate thousands"),
        ('t,a\n0,"1,234"\n.1,12\n', "the ',' in '1,234'"),
        (CLEAN.replace("0.75,", ""), "line 3, has 3 cells between commas, but the header has 4"),
        (CLEAN.replace("0.25", "0.6"), "line 4: 'time' goes back from 0.6 to 0.5"),
        (CLEAN.replace("0.25", ""), "line 3: '' in 'time' is not a time"),
        ("t,a\n0,1\n10,2\n20,3\n", "unit of 't', which goes from 0 in steps of 10.*--time-unit"),
        ("time,a\n45688.58690,1\n45688.58691,2\n", "unit of 'time'"),
        ("time (min),a\n0,1\n.1,2\n", r"unit of 'time \(min\)'"),
        (
            "date,a\n01/02/2025 10:00:00,1\n01/02/2025 10:00:01,2\n",
            "line 2: '01/02/2025 10:00:00' in 'date' is not a time",
        ),
        ("time,a\n10:00:00,1\n10:00:00,2\n10:00:01,3\n10:00:01,4\n", "only 2 different times"),
        ("a,solve_time\n1,.1\n2,.2\n", "neither times nor a rate.*--control-rate"),
        ("0,0,1,0,0,0,1,.5,.5\n0,0,2,0,0,0,1,.5,.5\n", "quaternion in columns 4 to 7.*--quaternion-order"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(text, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        opened(text)


@pytest.mark.parametrize(
    ("title", "readings", "options", "start"),
    [
        ("Time (ms)", "1000|1250", {}, 1),
        ("timestampUs", "0|250000", {}, 0),
        ("t [µs]", "0|250000", {}, 0),
        ("%time", "1700000000000000000|1700000000250000000", {}, 1.7e9),
        ("header.stamp.sec,header.stamp.nanosec", "7,875000000|8,125000000", {}, 7.875),
        ("t", "0|250", {"time_unit": "ms"}, 0),
        ("Zeit", "2|2.25", {"time_unit": "s"}, 2),
        ("t", "9|3", {"control_rate": 4}, 0),
        ("timestamp", "1970-01-02T01:00:00+01:00|1970-01-02 00:00:00.25", {}, 86400),
        ("Date,Time", "2025-01-31,1:00:00|2025-01-31,01:00:00.250", {}, 3600),
    ],
)
def test_the_clock_is_found_by_name_and_read_in_its_unit(title, readings, options, start):
    first, second = readings.split("|")
    take = opened(f"{title},a_pos\n{first},1\n{second},2\n", **options)[0]
    assert (take.start_time, take.times.tolist(), lists(take.joints)) == (start, [0, 0.25], {"a": [1, 2]})


def test_units_come_from_their_row_and_counters_are_no_joints():
    take = opened(",frame,t,a,b\n,,ms,deg,deg\n0,1,0,90,0\n1,2,500,45,180\n", model="arm.xml")[0]
    assert lists(take.joints) == {"elbow": [np.pi / 2, np.pi / 4], "wrist": [0, np.pi]}
    assert take.duration == 0.5


def test_a_header_may_number_its_columns():
    assert lists(opened("time,1,2,3\n0,4,5,6\n.1,7,8,9\n")[0].channels) == {"1": [4, 7], "2": [5, 8], "3": [6, 9]}


def test_each_column_keeps_its_own_rows_and_joints_are_bridged():
    take = opened("t,elbow,wrist,load,note\n0,0,1,,go\n.1,,,7,\n.25,,2,n/a,\n.5,1,3,nan,stop\n", model="arm.xml")[0]
    assert (take.times.tolist(), lists(take.joints)) == ([0, 0.25, 0.5], {"elbow": [0, 0.5, 1], "wrist": [1, 2, 3]})
    assert take.warnings == ["Empty cells of elbow are interpolated."]
    load, note = take.channels.values()
    assert (load.times.tolist(), note.times.tolist(), list(note.values)) == ([0.1, 0.5], [0, 0.5], ["go", "stop"])
    assert_array_equal(load.values, [7, np.nan])


def test_an_empty_pose_is_bridged_the_short_way_round():
    take = opened("t,x,y,z,qw,qx,qy,qz,a_pos\n0,0,0,0,1,0,0,0,0\n.1,,,,,,,,1\n.2,2,0,0,-.6,-.8,0,0,2\n")[0]
    assert_poses((take.positions[1], take.wxyzs[1]), ([[1, 0, 0]], [np.array([2, 1, 0, 0]) / 5**0.5]))


def test_rows_of_environments_may_alternate():
    recording = opened("t,env_id,a_pos\n0,4,1\n0,5,2\n.1,4,3\n.1,5,4\n")
    assert [(take.env, lists(take.joints)["a"]) for take in recording] == [(4, [1, 3]), (5, [2, 4])]


@pytest.mark.parametrize(
    ("header", "order", "options"),
    [
        ("x,y,z,qw,qx,qy,qz,elbow,wrist", "wxyz", {}),
        ("root_pos_x,root_pos_y,root_pos_z,root_rot_x,root_rot_y,root_rot_z,root_rot_w,q0,q1", "xyzw", {}),
        (
            ",".join([*(f"pose.position.{a}" for a in "xyz"), *(f"pose.orientation.{a}" for a in "xyzw"), "a,b"]),
            "xyzw",
            {},
        ),
        ("trunk tx (m),trunk ty (m),trunk tz (m),trunk qx,trunk qy,trunk qz,trunk qw,elbow,wrist", "xyzw", {}),
        (",".join(f"qpos_{each}" for each in range(9)), "wxyz", {"quaternion_order": "wxyz"}),
        ("0,1,2,3,4,5,6,7,8", "xyzw", {"quaternion_order": "xyzw"}),
        ("", "xyzw", {"quaternion_order": "xyzw"}),
    ],
)
def test_a_root_pose_carries_the_model_as_in_mujoco(header, order, options):
    model, rng = mujoco.MjModel.from_xml_string(ARM), np.random.default_rng(0)
    data, expected = mujoco.MjData(model), []
    qposes = np.hstack([*(each[:, 0] for each in random_motion(rng, 5, 1)), rng.uniform(-1, 1, (5, 2))])
    for data.qpos[:] in qposes:
        mujoco.mj_kinematics(model, data)
        expected.append(np.hstack([data.xpos, data.xquat])[1:])
    stored = qposes[:, [0, 1, 2, *(3 + "wxyz".index(each) for each in order), 7, 8]]
    np.savetxt("log.txt", stored, delimiter=",", header=header, comments="")
    take = simtake.open("log.txt", model="arm.xml", control_rate=10, **options)[0]
    assert_poses((take.positions, take.wxyzs), np.split(np.array(expected), [3], axis=-1), 1e-9)


def test_the_ur3es_tool_is_where_its_controller_logged_it(shared):
    model, file = shared / "logs/models/ur3e/ur3e.urdf", shared / "logs/csv/ur3e_moving/jointData.csv"
    take = simtake.open(file, model=model, control_rate=125)[0]
    logged = np.loadtxt(file, skiprows=1)[:, 6:9] * [-1, -1, 1]  # The controller's base is turned half round.
    assert np.linalg.norm(take.positions[:, take.paths.index("/World/tool0")] - logged, axis=1).max() < 2e-3


def test_the_tiagos_decorated_columns_are_joints(shared):
    take = simtake.open(file := shared / "logs/csv/tiago/tiago_position.csv")[0]
    assert list(take.joints) == ["torso_lift_joint", *(f"arm_{each}_joint" for each in range(1, 8))]
    assert_array_equal(
        np.column_stack([take.times, *take.joints.values()]), np.loadtxt(file, delimiter=",", skiprows=1)
    )


def episode(seed, **fields):
    rng, times = np.random.default_rng(seed), np.array([0, 0.1, 0.1, 0.25])
    texts = ["=1+1", 'a, "b"\r\nc', "N/A", "'quoted", " 3 of 4", "[no JSON"]
    channels = {
        "actions": Series(np.array([-0.1, 0, 0.1, 0.2]), rng.normal(size=(4, 2)).astype(np.float32)),
        "matrix": Series(times[:2], rng.normal(size=(2, 2, 3))),
        "single": Series(times[:2], rng.normal(size=(2, 1))),
        "reward": Series(times, np.array([1.5, np.nan, -np.inf, 0])),
        "count": Series(times, np.arange(4)),
        "stamp": Series(times, np.arange(4) + 2**62),
        "finger": Series(times, np.arange(4)[:, None]),
        "finger_1": Series(times[:2], np.arange(2)),
        "distance_m": Series(times, rng.normal(size=4)),
        "elbow_rad": Series(times, rng.normal(size=4)),
        "force": Series(times, rng.normal(size=(4, 3)), parts=("x_N", "y_N", "z_N")),
        "-phase": Series(np.arange(6) / 25, texts),
        "code": Series(times[:2], ["007", "010"]),
        "ragged": Series(times[:2], [np.array([0.5, 2]), np.array([1.5])]),
        "never": Series(times[:0], np.empty(0)),
    }
    joints = {name: rng.normal(size=4) * 50 for name in ("elbow", "left rail", "wheel_speed")}
    prims = {"elbow": JointPrim("/World/elbow", "angular"), "left rail": JointPrim("/World/rail", "linear")}
    paths, motion = ["/World/cube", "/World/a/tip", "/World/b/tip", "/World/root"], random_motion(rng, 4, 4)
    return simtake.Take.from_arrays(
        paths, times, *motion, joints=joints, joint_prims=prims, channels=channels, **fields
    )


def test_an_export_reads_back_as_its_source():
    takes = [
        episode(0, number=2, env=1, success=False),
        episode(1, number=5, env=0),
        episode(2, number=6, success=True),
    ]
    simtake.export(takes, "out.csv")
    for read, take in zip(pickle.loads(pickle.dumps(simtake.open("out.csv"))), takes, strict=True):
        facts = [(each.number, each.env, each.success, each.paths, lists(each.joints)) for each in (read, take)]
        assert facts[0] == facts[1] and not read.warnings
        assert_array_equal(read.times, take.times)
        assert_array_equal(read.positions, take.positions)
        assert_allclose(read.wxyzs, take.wxyzs, atol=1e-15)
        assert list(read.channels) == list(take.channels)
        for name, series in take.channels.items():
            assert_allclose(read.channels[name].times, series.times, atol=1e-12)
            for found, wanted in zip(read.channels[name].values, series.values, strict=True):
                assert_array_equal(found, wanted)
                assert (np.shape(found), np.asarray(found).dtype.kind) == (
                    np.shape(wanted),
                    np.asarray(wanted).dtype.kind,
                )


def test_an_export_of_a_few_columns_keeps_their_kinds():
    simtake.export([take := episode(0)], "out.csv", channels=["reward", "cube", "joints/*"])
    read = simtake.open("out.csv")[0]
    assert (read.paths, lists(read.joints), list(read.channels)) == (take.paths[:1], lists(take.joints), ["reward"])
    simtake.export([take], "out.csv", channels=["actions"], overwrite=True)
    assert simtake.open("out.csv")[0].channels["actions"].times.tolist() == [-0.1, 0, 0.1, 0.2]


def test_joints_without_a_model_survive_a_session():
    simtake.export(source := opened(CLEAN), "out.hdf5")
    with simtake.open("out.hdf5") as session:
        assert (lists(session[0].joints), session.warnings) == (lists(source[0].joints), [])


def test_text_is_not_read_from_a_file_that_has_changed():
    take = opened("t,note\n" + "".join(f"{row / 10},row {row}\n" for row in range(9)))[0]
    opened(CLEAN)
    with pytest.raises(InputError, match="has changed since it was opened"):
        take.channels["note"].values[5]


def test_an_export_of_the_first_release_reads_back():
    recording = simtake.open(Path(__file__).parent / "golden/version_1.csv")
    assert [(take.success, take.paths, list(take.joints)) for take in recording] == [
        (success, ("/World/arm",), ["elbow", "rail"]) for success in (False, True)
    ]
    assert lists(recording[1].channels) == {
        "actions": [[4, 0.5], [9, 0.5]],
        "phase": ["-reach", "-reach"],
        "reward": [4 / 3, 3],
    }
