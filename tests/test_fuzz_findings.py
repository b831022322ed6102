"""Inputs that once raised something other than a `SimtakeError`. Each now gets a message that names its fault."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import simtake
from simtake.config.overrides import parse_settings
from simtake.core.errors import InputError
from simtake.evaluation import evaluate
from simtake.layouts import PlacementRecordingCfg, load_environment, load_layouts

from physics.model_files import joint, link, robot, shape, write

GOLDEN = Path(__file__).with_name("formats") / "golden"
STEPS = Path(__file__).with_name("gym") / "golden/steps-v1"
ABSENT = object()
SESSION, SCHEMA, SAMPLE, EVENT, BEGIN, END = 1, 2, 4, 5, 6, 7


def changed(document, place, value):
    """JSON text with one value set or removed. `place` is its keys, with dots between."""
    *above, last = (int(key) if key.isdigit() else key for key in place.split("."))
    holder = tree = json.loads(document)
    for key in above:
        holder = holder[key]
    if value is ABSENT:
        del holder[last]
    else:
        holder[last] = value
    return json.dumps(tree).encode()


def rewrite(journal, chosen, change):
    """Change each record of one kind, and give it a correct checksum."""
    content, place, parts = journal.read_bytes(), 16, []
    while place + 16 <= len(content):
        kind, size = struct.unpack_from("<4xIQ", content, place)
        payload, place = content[place + 16 : place + 16 + size], place + 16 + size
        if place <= len(content):
            payload = change(payload) if kind == chosen else payload
            body = struct.pack("<IQ", kind, len(payload)) + payload
            parts.append(struct.pack("<I", zlib.crc32(body)) + body)
    journal.write_bytes(content[:16] + b"".join(parts))


def read_whole(path):
    with simtake.open(path) as recording:
        return [np.asarray(take.positions) for take in recording]


@pytest.fixture
def journal(tmp_path):
    return shutil.copyfile(GOLDEN / "version_1.journal", tmp_path / "episodes.journal")


@pytest.mark.parametrize("read", [read_whole, simtake.recover])
@pytest.mark.parametrize(
    ("kind", "place", "value", "message"),
    [
        (SESSION, "header.tracks", 0.5, "tracks must be a list, not 0.5"),
        (SESSION, "header.tracks.1.group", "other", "no channels for the track other"),
        (SESSION, "header.tracks.1.link_paths.0", "\ud800", r"link_paths\[0\] must be text"),
        (SESSION, "header.metadata", 0.5, "metadata must be an object"),
        (SESSION, "header.facts", "a", "facts must be an object"),
        (SESSION, "header.facts.assets", [], "facts.assets must be an object"),
        (SESSION, "channels.meta/time.sim_time.attrs.units", {"a": 1}, "attrs must be an object of texts"),
        (SCHEMA, "interpolation", ABSENT, "schema has no 'interpolation'"),
        (EVENT, "rows", ABSENT, "event has no 'rows'"),
        (EVENT, "rows", 0.5, "event.rows must be a list"),
        (EVENT, "data", ABSENT, "event has no 'data'"),
        (BEGIN, "time", None, "begin.time must be a number of seconds"),
        (BEGIN, "at", ABSENT, "begin has no 'at'"),
        (END, "metadata", 0.5, "end.metadata must be an object"),
    ],
)
def test_a_record_that_breaks_the_schema_is_named_and_the_journal_is_kept(journal, read, kind, place, value, message):
    rewrite(journal, kind, lambda payload: changed(payload, place, value))
    with pytest.raises(InputError, match=rf"episodes\.journal: .*{message}"):
        read(journal.parent)
    assert list(journal.parent.iterdir()) == [journal]


@pytest.mark.parametrize("text", [b'"\x01b"', b"\xff", b'"b", "b"'])
def test_a_sample_must_be_json_with_a_value_for_each_environment(journal, text):
    rewrite(journal, SAMPLE, lambda payload: payload.replace(b'"b"', text))
    with pytest.raises(InputError, match=r"the record at byte \d+ is invalid"):
        read_whole(journal.parent)


def test_a_damaged_journal_whose_spare_description_is_invalid_is_refused(tmp_path):
    journal = shutil.copytree(STEPS, tmp_path / "steps") / "episodes.journal"
    rewrite(journal, SESSION, lambda payload: changed(payload, "channels.meta/time.sim_time.dtype", "|O"))
    content = journal.read_bytes()
    journal.write_bytes(content[:16] + b"damage" * 9 + content[16:])
    with pytest.raises(InputError, match="damaged from byte 16, in its description"):
        read_whole(journal.parent)


def test_a_damaged_journal_without_its_clock_is_refused(journal):
    rewrite(journal, SESSION, lambda payload: payload.replace(b'"sim_time": {', b'"other": {'))
    journal.write_bytes(journal.read_bytes().replace(b'"b"', b'"c"', 1))
    with pytest.raises(InputError, match="sim_time of episode 0 is not a finite number"):
        read_whole(journal.parent)


def test_a_clock_of_text_is_refused(journal):
    rewrite(journal, SESSION, lambda payload: changed(payload, "channels.meta/time.sim_time.dtype", "|S8"))
    with pytest.raises(InputError, match="sim_time of episode 0 is not a finite number"):
        read_whole(journal.parent)


def test_a_steps_channel_needs_a_name(tmp_path):
    journal = shutil.copytree(STEPS, tmp_path / "steps") / "episodes.journal"
    rewrite(journal, BEGIN, lambda payload: changed(payload, "channels.1.0", ""))
    with pytest.raises(InputError, match=r"channels\[1\]\[0\] must be a name"):
        simtake.recover(journal.parent)


def test_a_channel_too_large_for_its_steps_is_refused(tmp_path):
    journal = shutil.copytree(STEPS, tmp_path / "steps") / "episodes.journal"
    rewrite(journal, BEGIN, lambda payload: changed(payload, "channels.0.2", [2**31 - 1]))
    with pytest.raises(InputError, match="its steps do not fit"):
        read_whole(journal.parent)


def test_facts_that_a_later_version_adds_are_stored_as_they_were(journal):
    later = {"rate": 30, "of": None, "caf\udce9": [1.0]}
    rewrite(journal, SESSION, lambda payload: changed(payload, "header.facts.later", later))
    rewrite(journal, SESSION, lambda payload: changed(payload, "header.facts.fps", 25))
    content = journal.read_bytes()
    facts = json.loads(content[32 : 32 + struct.unpack_from("<Q", content, 24)[0]])["header"]["facts"]
    simtake.recover(journal.parent)
    with h5py.File(journal.with_suffix(".hdf5")) as file:
        assert file["manifest/simtake"][()].decode() == json.dumps(facts, sort_keys=True)


def test_metadata_that_is_not_unicode_is_recovered(journal):
    rewrite(journal, SESSION, lambda payload: changed(payload, "header.metadata", {"\udce9": "caf\udce9"}))
    simtake.recover(journal.parent)
    with simtake.open(journal.parent) as recording:
        assert recording.metadata == {"\udce9": "caf\udce9"}


@pytest.mark.parametrize(
    ("kind", "place", "value", "message"),
    [
        (SESSION, "header.facts.stage_takes", "a", "stage_takes must be an object"),
        (SESSION, "header.facts.stage_takes.apply_root_anim", ABSENT, "has no 'apply_root_anim'"),
        (SESSION, "header.facts.stage_takes.takes.0.file", ABSENT, "has no 'file'"),
        (SESSION, "header.facts.stage_takes.takes.0.scope.0", "/World", r"scope\[0\] must be a list of 2"),
        (SESSION, "header.facts.stage_takes.takes.0.scope.0.0", [], "must be the path of a prim"),
        (EVENT, "data", None, r"declarations\[0\] must be an object"),
        (EVENT, "data.usda", "#usda 1.0\ndef {", "must be the USD text of a prim"),
    ],
)
def test_a_stage_take_that_breaks_the_schema_is_named(tmp_path, kind, place, value, message):
    folder = shutil.copytree(GOLDEN / "version_1_take", tmp_path / "take")
    rewrite(folder / "TimeSample_tk001.take-journal", kind, lambda payload: changed(payload, place, value))
    with pytest.raises(InputError, match=message):
        simtake.recover(folder)


@pytest.mark.parametrize(
    ("kind", "place", "value", "message"),
    [
        (SESSION, "header.facts.model", ABSENT, "facts has no 'model'"),
        (SESSION, "header.facts.steps.joints.0", 3, "does not have the bodies, joints"),
        (SESSION, "channels.state/bodies.positions.shape", [3, 1], "not those of the recording's model"),
        (BEGIN, "channels.0.1", "O", "must be a type of number"),
        (BEGIN, "edits", [-1], r"edits\[0\] must be a list of 2"),
    ],
)
def test_steps_that_break_the_schema_are_named(tmp_path, kind, place, value, message):
    folder = shutil.copytree(STEPS, tmp_path / "steps")
    rewrite(folder / "episodes.journal", kind, lambda payload: changed(payload, place, value))
    with pytest.raises(InputError, match=message):
        simtake.recover(folder)


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("tracks", "1.link_paths", 3, r"tracks\[1\].link_paths must be a list"),
        ("simtake", "assets", [], "facts.assets must be an object"),
        ("simtake", "views", {"a": {"position": ["positions"]}}, "must be a list of 4"),
        ("simtake", "views", {"a": {"position": ["positions", 99, None, {}]}}, "rows of simtake/poses/positions"),
    ],
)
def test_a_manifest_that_breaks_the_schema_is_named(tmp_path, name, place, value, message):
    session = shutil.copyfile(GOLDEN / "version_1.hdf5", tmp_path / "episodes.hdf5")
    with h5py.File(session, "r+") as file:
        file["manifest"][name] = changed(file["manifest"].pop(name)[()], place, value)
    with pytest.raises(InputError, match=message):
        read_whole(session)


def test_a_trim_beyond_any_float_is_refused(tmp_path):
    shutil.copyfile(GOLDEN / "version_1.hdf5", tmp_path / "episodes.hdf5")
    edits = changed((GOLDEN / "version_1.edits.json").read_bytes(), "episodes", {"0": {"start": 10**400}})
    write(tmp_path / "episodes.edits.json", edits)
    with pytest.raises(InputError, match=r"edits\.json: .* bounds are seconds"):
        read_whole(tmp_path)


def test_an_empty_number_in_a_setting_is_refused():
    with pytest.raises(InputError, match="the setting seed is not YAML"):
        parse_settings(["seed=!!float"])


def test_a_wrong_extension_is_named_even_if_the_name_is_not_unicode():
    with pytest.raises(InputError, match=r"end in \.jsonl, which 'caf.udce9' does not"):
        PlacementRecordingCfg.from_settings(parse_settings(["output=caf\udce9", "format=arena-0.4"]))


def test_text_that_no_file_can_be_called_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 1: .* use single quotes"):
        load_environment(write(tmp_path / "spec.yaml", r'background: {id: table, asset: "meshes\0.stl"}'))
    poses = {"cube": {"position_xyz": [0] * 3, "rotation_xyzw": [0.5] * 4}}
    row = {"placement": {"layout_id": "a", "poses": poses, "simtake": {"version": 1, "env_spec": "\0"}}}
    with pytest.raises(InputError, match=r"line 1: simtake.env_spec must be the path of a file"):
        load_layouts(write(tmp_path / "layouts.jsonl", json.dumps(row)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objects": [{"id": "pin", "asset": {"capsule": [1e-320, 0.1]}}]}, r"capsule\[0\]: it must be from 1e-6"),
        ({"env_cfg_override": {"sim": {"dt": 1e308}}}, "dt: it must be less than or equal to 10"),
    ],
)
def test_a_size_or_a_step_beyond_reason_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        load_environment({"background": {"id": "table", "registry_name": "table"}, **change})


@pytest.mark.parametrize(
    ("geometry", "origin", "mimic", "message"),
    [
        ('<sphere radius="1e308"/>', "", "", "radius of <sphere>"),
        ('<sphere radius="1"/>', '<origin xyz="1e308 0 0"/>', "", "xyz of <origin>"),
        ('<sphere radius="1"/>', "", '<mimic joint="first" multiplier="1e308"/>', "multiplier of <mimic>"),
    ],
)
def test_a_robot_beyond_reason_is_refused(tmp_path, geometry, origin, mimic, message):
    links = link("a"), link("b"), link("c", shape("collision", geometry, origin))
    joints = joint("first", "continuous", "a", "b"), joint("second", "continuous", "b", "c", mimic)
    with pytest.raises(InputError, match=rf"line \d: {message} is over the limit of 1,000,000"):
        simtake.load_model(robot(tmp_path / "robot.urdf", *links, *joints))


def test_a_picture_given_as_both_mesh_and_texture_is_refused(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "skin.png")
    visual = shape(
        "visual", '<mesh filename="skin.png"/>', '<material name="a"><texture filename="skin.png"/></material>'
    )
    with pytest.raises(InputError, match=r"line \d: .*skin\.png"):
        simtake.load_model(robot(tmp_path / "robot.urdf", link("a", visual)))


def test_a_shape_too_small_to_measure_is_left_out(tmp_path):
    links = link("a"), link("b", shape("collision", '<sphere radius="1e-320"/>'))
    with pytest.warns(UserWarning) as told:
        model = simtake.load_model(robot(tmp_path / "robot.urdf", *links, joint("axle", "continuous", "a", "b")))
    assert model.ngeom == 0
    assert any("shapes of size zero" in str(each.message) for each in told)


@pytest.mark.parametrize("change", [{"num_rebuilds": 2**63}, {"task": {"episode_length_s": 1.7e308}}])
def test_an_endless_experiment_is_refused(change):
    run = {"environment": {"type": "spec.yaml"}, "policy": {"type": "zero_action"}, **change}
    with pytest.raises(InputError, match=r"runs\.a: .* must be less than or equal to"):
        evaluate({"runs": {"a": run}})


def test_poses_of_text_are_refused(journal):
    rewrite(journal, SESSION, lambda payload: changed(payload, "channels.state/bodies.orientations.dtype", "|S4"))
    with pytest.raises(InputError, match="poses that are not numbers"):
        read_whole(journal)


def test_a_number_may_be_padded_with_any_white_space(tmp_path):
    with simtake.open(write(tmp_path / "log.csv", "time_s,a\n0,\x1e.5\n0.1,2\x1f\n")) as (take,):
        assert np.ravel(take.channels["a"].values).tolist() == [0.5, 2]
