"""The stored format. `version_1.golden` is `pinned`'s run on MuJoCo 3.3.7, and is never rewritten."""

import json
import struct
import zlib
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simtake import SimtakeError, Tolerance
from simtake.golden.check import GoldenCheck
from simtake.golden.run_file import read_run

from golden_scenes import compiled, program

PINNED = Path(__file__).with_name("version_1.golden")
ACROSS_VERSIONS = Tolerance(position=1e-4, angle=1e-3, velocity=1e-2)


def pinned(path, tolerance=ACROSS_VERSIONS, scene=()):
    def damp(model, data):
        model.dof_damping[6] = 0.2

    model, data = compiled(*scene)
    with (check := GoldenCheck(model, data, path, tolerance)).watching():
        program(model, data, gain=3, at=20, do=damp, reset=155)
    return check


def unpacked(path):
    """As docs/formats.md says."""
    stored = path.read_bytes()
    assert struct.unpack_from("<8sII", stored) == (b"SIMTAKEG", 1, zlib.crc32(stored[16:]))
    content = zlib.decompress(stored[16:])
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def packed(header, arrays):
    text = json.dumps(header).encode()
    body = zlib.compress(struct.pack("<Q", len(text)) + text + arrays)
    return struct.pack("<8sII", b"SIMTAKEG", 1, zlib.crc32(body)) + body


def test_the_pinned_file_of_an_older_mujoco_still_passes_and_still_finds_a_change(tmp_path):
    assert pinned(PINNED).compare(lambda: tmp_path) is None
    report = pinned(PINNED, scene=('damping="0.1"', 'damping="0.5"')).compare(lambda: tmp_path)
    assert report.startswith("The model changed first, at step 0")
    assert report.splitlines()[1] == "  dof_damping of joint 'swing' was 0.1 and is 0.5"
    assert not report.splitlines()[2].startswith(" ")


def test_a_new_file_is_laid_out_as_the_pinned_one_and_holds_mujocos_own_numbers(tmp_path):
    pinned(path := tmp_path / "new.golden").update()
    (header, arrays), (old, old_arrays) = unpacked(path), unpacked(PINNED)
    assert header.keys() == old.keys() and len(arrays) == len(old_arrays)
    assert all(header[key] == old[key] for key in ("steps", "inputs", "states", "marks"))
    assert header["model"][1] == old["model"][1] == [20, {"dof_damping": {"swing": [0.2]}}]
    tables = []
    for rows, parts in ((200, header["inputs"]), (len(header["marks"]), header["states"])):
        size = 8 * rows * sum(part[2] for part in parts)
        planes, arrays = np.frombuffer(arrays[:size], np.uint8).reshape(8, -1, rows), arrays[size:]
        tables.append(np.frombuffer(planes.T.tobytes(), "<f8").reshape(rows, -1))
    model, data = compiled()
    program(model, data, 10, gain=3)
    assert header["inputs"][0] == ["control of actuator", "lift", 1, ""] and tables[0][9, 0] == data.ctrl[0]
    assert header["marks"][1] == [10, False]
    assert sorted(tables[1][1]) == sorted([data.time, *data.qpos, *data.qvel])


def test_the_same_run_gives_the_same_bytes_and_a_file_that_holds_it_is_left_alone(tmp_path):
    first, second = tmp_path / "first.golden", tmp_path / "second.golden"
    assert pinned(first).update() and pinned(second).update()
    assert first.read_bytes() == second.read_bytes()
    header, arrays = unpacked(first)
    first.write_bytes(elsewhere := packed(header | {"machine": "Darwin arm64"}, arrays))
    assert not pinned(first).update() and first.read_bytes() == elsewhere


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(28, "No space left on device")

    (path := tmp_path / "run.golden").write_bytes(b"old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(SimtakeError, match="No space left"):
        pinned(path).update()
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: b"", "not a golden file"),
        (lambda stored: stored[:-1], "is damaged: it was cut short or changed"),
        (lambda stored: stored.replace(b"\n", b"\r\n"), "is damaged"),
        (lambda stored: stored[:8] + b"\2" + stored[9:], "has version 2, and this simtake reads 1"),
        (lambda stored: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Run `git lfs pull`"),
        (lambda stored: packed(unpacked(PINNED)[0], b""), "its arrays do not have the sizes"),
        (lambda stored: packed([], b""), "is damaged: its header"),
    ],
)
def test_damage_is_named_and_an_update_repairs_it(tmp_path, damage, message):
    (path := tmp_path / "run.golden").write_bytes(damage(PINNED.read_bytes()))
    with pytest.raises(SimtakeError, match=rf"run\.golden.*{message}"):
        (check := pinned(path)).compare(lambda: tmp_path)
    assert check.update() and pinned(path, 0).compare(lambda: tmp_path) is None


JSON = st.recursive(st.none() | st.integers() | st.text(max_size=2), lambda inner: st.lists(inner, max_size=4))


@given(st.sampled_from(["steps", "defaults", "model", "inputs", "states", "marks"]), JSON)
def test_a_header_of_other_values_is_refused(tmp_path_factory, key, value):
    header, arrays = unpacked(PINNED)
    (path := tmp_path_factory.getbasetemp() / "odd.golden").write_bytes(packed(header | {key: value}, arrays))
    if value != header[key]:
        with pytest.raises(SimtakeError, match="is damaged"):
            read_run(path, path.name)


@pytest.mark.parametrize("file", ["scene.xml", "panda.xml"])
@pytest.mark.parametrize("controls", ["smooth", "random"])
def test_a_thousand_steps_of_the_panda_take_under_100_kb(panda, tmp_path, controls, file):
    model = mujoco.MjModel.from_xml_path(str(panda.with_name(file)))
    data, rng, (low, high) = mujoco.MjData(model), np.random.default_rng(0), model.actuator_ctrlrange.T
    with (check := GoldenCheck(model, data, path := tmp_path / "panda.golden", 0)).watching():
        for _ in range(1000):
            share = rng.random(model.nu) if controls == "random" else (1 + np.sin(data.time + np.arange(model.nu))) / 2
            data.ctrl = low + share * (high - low)
            mujoco.mj_step(model, data)
    check.update()
    print(path.stat().st_size)
    assert path.stat().st_size < 100_000
    assert all(
        each.keys() == {"count", "norm", "crc"} for each in unpacked(path)[0]["model"][0][1]["mesh_vert"].values()
    )
