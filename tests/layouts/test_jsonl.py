import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simtake.cli import run
from simtake.core.errors import InputError, OutputExistsError, SimtakeWarning
from simtake.geometry.pose import Pose
from simtake.layouts.jsonl import FORMATS, convert_layouts, load_layouts, write_layouts
from simtake.layouts.layout import Layout

KEY = "scene.relation_placement"
POSE = '{"position_xyz": [1, 2, 3], "rotation_xyzw": [0, 0, 0.6, 0.8]}'
FILES = {
    "clamp_placement_replay.jsonl": ("arena-0.4", "arena-0.3"),
    "placement_replay.jsonl": ("arena-0.3", "arena-0.4"),
    "single_cap_native_seed42_layout.jsonl": ("arena-0.3", "arena-0.4"),
}


def line(pose=POSE, more="", name="jar"):
    return f'{{"placement": {{"layout_id": "a", "poses": {{"{name}": {pose}}}{more}}}}}'


def rows(path):
    return [json.loads(text) for text in path.read_text().splitlines() if text]


def block(row, format):
    return row["placement"] if format == "arena-0.4" else row["variations"][KEY]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mes scènes.jsonl"


@pytest.mark.parametrize("name", FILES)
def test_arenas_files_convert_there_and_back_byte_for_byte(shared, tmp_path, name):
    source, (own, other) = shared / "layouts" / name, FILES[name]
    convert_layouts(source, tmp_path / "there.jsonl", other)
    convert_layouts(tmp_path / "there.jsonl", tmp_path / "back.jsonl", own)
    for before, after in zip(rows(source), rows(tmp_path / "there.jsonl"), strict=True):
        assert list(after) == ["placement" if other == "arena-0.4" else "variations"]
        assert block(after, other)["poses"] == block(before, own)["poses"]
        assert "source" not in block(after, other)
    assert (tmp_path / "back.jsonl").read_text().strip() == source.read_text().strip()


def test_the_scalar_is_last(file):
    file.write_text(line())
    assert load_layouts(file)[0].poses["jar"].wxyz.tolist() == [0.8, 0, 0, 0.6]


def test_an_edited_pose_is_written_in_place_of_the_one_that_was_read(file):
    file.write_text(line())
    write_layouts(file, [replace(load_layouts(file)[0], poses={"jar": Pose((4, 5, 6))})], overwrite=True)
    assert rows(file)[0]["variations"][KEY]["poses"]["jar"]["position_xyz"] == [4, 5, 6]


numbers = st.floats(allow_nan=False, allow_infinity=False)
states = st.dictionaries(st.text(), st.lists(numbers, max_size=4).map(tuple), max_size=3)


@pytest.mark.slow
@given(st.tuples(numbers, numbers, numbers), states, states, st.none() | st.text(), st.sampled_from(FORMATS))
def test_what_is_written_is_read(tmp_path, position, joints, targets, text, format):
    layout = Layout("x", {"é/1": Pose(position)}, joints, targets, text, {"a": 1}, {"seed": 2**63}, text, targets)
    assert load_layouts(write_layouts(tmp_path / "a.jsonl", [layout], format, overwrite=True)) == [layout]


def test_episode_results_keep_their_other_keys_and_variations(file, tmp_path):
    result = json.loads(line(more=', "note": [1]')) | {"success": None, "variations": {"light": {"lux": 3}}}
    file.write_text(json.dumps(result))
    convert_layouts(file, tmp_path / "a.jsonl", "arena-0.3")
    assert set(rows(tmp_path / "a.jsonl")[0]["variations"]) == {"light", KEY}
    with pytest.warns(SimtakeWarning, match="enabled: light"):
        convert_layouts(tmp_path / "a.jsonl", tmp_path / "b.jsonl", "arena-0.4")
    assert rows(tmp_path / "b.jsonl") == [result]


def test_recorded_paths_follow_a_conversion_to_another_folder(file, tmp_path):
    write_layouts(file, [Layout("a", {"jar": Pose()}, provenance={"env_spec": "specs/desk.yaml"})])
    convert_layouts(file, tmp_path / "out/b.jsonl")
    assert load_layouts(tmp_path / "out/b.jsonl")[0].provenance == {"env_spec": "../specs/desk.yaml"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n\n"])
def test_encodings_and_line_ends_do_not_matter(file, encoding, end):
    file.write_bytes(((line(name="bol é\u2028") + end) * 2).encode(encoding))
    assert load_layouts(file) == [Layout("a", {"bol é\u2028": Pose((1, 2, 3), xyzw=(0, 0, 0.6, 0.8))})] * 2


BAD = {
    "not valid JSON": line()[:-1],
    "not a JSON object": "[1]",
    "'poses' appears twice": line(more=', "poses": {}'),
    "'x' appears twice": line(more=', "note": [{"x": 1, "x": 1}]'),
    "has no layout": '{"success": true}',
    "but line 1 has its layout under 'placement'": json.dumps({"variations": {KEY: {}}}),
    "under both": json.dumps(json.loads(line()) | {"variations": {KEY: {}}}),
    "must be an object with 'poses'": '{"placement": 3}',
    "at least one name": '{"placement": {"layout_id": "a", "poses": {}}}',
    "layout_id must be text": line().replace('"a"', '""'),
    "name in 'poses' is empty": line(name=""),
    "Missing: jar. Extra: mug": line(name="mug"),
    "It has: position_xyz.": line('{"position_xyz": [1, 2, 3]}'),
    "It has: scale, ": line(POSE.replace("{", '{"scale": 1, ')),
    "3 finite numbers, not [1, 2]": line(POSE.replace(", 3]", "]")),
    "not [True": line(POSE.replace("1", "true")),
    "not ['1'": line(POSE.replace("1", '"1"')),
    "not [nan": line(POSE.replace("1", "NaN")),
    "not [inf": line(POSE.replace("1", "1e999")),
    "not [9999": line(POSE.replace("1", "9" * 400)),
    "too many digits": line(POSE.replace("1", "9" * 5000)),
    "squared norm is 1.00011": line(POSE.replace("0.8", "0.80007")),
    "format version 2": line(more=', "simtake": {"version": 2}'),
    "simtake.joints.elbow must be a list": line(more=', "simtake": {"version": 1, "joints": {"elbow": 1}}'),
    "simtake.assets must be an object": line(more=', "simtake": {"version": 1, "assets": []}'),
    "nested to a depth": "[" * 1_000_000,
    "limit of 64": line(more=', "note": ' + "[" * 100 + "]" * 100),
    "limit of 16 MB": " " * 17 * 2**20,
    "not UTF-8": line(name="\udce9"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_line_is_named_with_its_cause(file, cause):
    file.write_text(f"{line()}\n\n{BAD[cause]}\n", "utf-8", "surrogateescape")
    with pytest.raises(InputError) as raised:
        load_layouts(file)
    assert f"{file}, line 3: " in str(raised.value)
    assert cause in str(raised.value)


def test_files_without_layouts(file, tmp_path):
    file.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        load_layouts(file)
    with pytest.raises(InputError, match="Cannot read"):
        load_layouts(tmp_path)
    file.write_text('{"success": true}')
    with pytest.raises(InputError, match="line 1: there is no layout"):
        load_layouts(file)
    assert load_layouts(file, required=False) == []


def test_writing_refuses_what_could_not_be_read_and_leaves_nothing(file, tmp_path):
    jar, mug = Layout("a", {"jar": Pose()}), Layout("b", {"mug": Pose()})
    for path, layouts, format, cause in [
        (file, [], "arena-0.3", "no layouts"),
        (file, [jar, mug], "arena-0.3", "Missing: jar"),
        (file, [jar], "arena-5", "Choose arena-0.3 or arena-0.4"),
        (tmp_path / "a.json", [jar], "arena-0.4", r"end in \.jsonl"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_layouts(path, layouts, format)
    assert not list(tmp_path.iterdir())
    write_layouts(file, [jar])
    with pytest.raises(OutputExistsError):
        write_layouts(file, [mug])


def test_the_command_converts(shared, file, capsys):
    command = ["layouts", "convert", str(shared / "layouts/placement_replay.jsonl"), str(file), "--format", "arena-0.4"]
    assert [run(command), run(command), run([*command, "--force"])] == [0, 2, 0]
    assert "Wrote 10 layouts as arena-0.4" in capsys.readouterr().out
    assert rows(file)[9]["placement"]["layout_id"] == "layout_000009"
