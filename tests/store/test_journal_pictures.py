"""Pictures are compressed in a journal. Its records are decoded here from the format's specification."""

import shutil
import struct
import zlib
from pathlib import Path

import gymnasium
import lz4.block
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simtake
from simtake import SimtakeError
from simtake.core import limits
from simtake.gym import RecordEpisodes
from simtake.store.journal.reader import read_journal
from simtake.store.journal.tail import Tail
from simtake.store.journal.writer import JournalWriter
from simtake.store.schema import ChannelDescriptor, Header

GOLDEN = Path(__file__).parents[1] / "formats/golden/version_2_pictures.journal"
SAMPLE, COMPRESSED_FRAME, COMPRESSED_SAMPLE = 4, 8, 9


def picture(number):
    """A grey square that moves across a plain background."""
    pixels = np.full((48, 64, 3), (10, 20, 30), np.uint8)
    pixels[8:24, number : number + 16] = 100 + number
    return pixels


def depth(number):
    return picture(number)[..., 0].astype(np.float32) / 7


def noise(number):
    return np.random.default_rng(number).integers(0, 256, (48, 64, 3), np.uint8)


def records(journal):
    """The kind, start and payload of each."""
    place = 16
    while place < len(journal):
        _, kind, size = struct.unpack_from("<IIQ", journal, place)
        yield kind, place, journal[place + 16 : (place := place + 16 + size)]


def record_environments(folder):
    """The journal of two environments, as a kill leaves it. The first is reset after three of the six frames."""
    with simtake.record_arrays(["cube"], folder, origins=np.eye(3)[:2], usd=False) as recorder:
        for frame in range(6):
            channels = {"rgb": np.stack([picture(frame), picture(frame + 20)]), "number": np.full(2, frame)}
            channels["depth"] = np.stack([depth(frame), depth(frame + 20)])
            recorder.capture(frame, np.full((2, 1, 3), frame), np.tile([1, 0, 0, 0], (2, 1, 1)), channels=channels)
            if frame == 2:
                recorder.end_episode(True, envs=[0])
        return (recorder.path / "episodes.journal").read_bytes()


def pictures_in(folder, journal):
    """For each episode, the numbers of its pictures, which must be right in every pixel."""
    (folder / "episodes.journal").write_bytes(journal)
    found = []
    with simtake.open(folder) as recording:
        for take in recording:
            assert_array_equal(take.positions[:, 0, 0], take.channels["number"].values)
            for name, draw in (("depth", depth), ("rgb", picture)):
                numbers = (take.channels[name].times + take.start_time + 20 * take.env).astype(int).tolist()
                assert_array_equal(take.channels[name].values, list(map(draw, numbers)), strict=True)
            found.append(numbers)
    return found


def test_pictures_of_environments_are_small_and_read_back_unchanged(tmp_path):
    journal = record_environments(tmp_path / "live")
    assert len(journal) < 12 * (picture(0).nbytes + depth(0).nbytes) / 5
    assert pictures_in(tmp_path, journal) == [[0, 1, 2], [20, 21, 22, 23, 24, 25], [3, 4, 5]]
    payload = next(payload for kind, _, payload in records(journal) if kind == COMPRESSED_SAMPLE)
    *table, count = struct.unpack("<7I", payload[-28:])
    expanded = [lz4.block.decompress(payload[at : at + stored], size) for at, stored, size in (table[:3], table[3:])]
    assert count == 2 and expanded == [picture(0).tobytes(), picture(20).tobytes()]


def test_the_golden_journal_of_pictures_opens_whole(tmp_path):
    assert pictures_in(tmp_path, GOLDEN.read_bytes()) == [[0, 1, 2], [20, 21, 22, 23, 24, 25], [3, 4, 5]]


def test_damage_and_a_kill_cost_only_their_own_pictures(tmp_path):
    journal = GOLDEN.read_bytes()
    colour = [(at, len(payload)) for kind, at, payload in records(journal) if kind == COMPRESSED_SAMPLE][::2]
    start, size = colour[1]
    for at in (start, start + 4, start + 8, start + 40, start + 16 + size - 10):
        damaged = journal[:at] + bytes([journal[at] ^ 1]) + journal[at + 1 :]
        assert pictures_in(tmp_path, damaged) == [[0, 2], [20, 22, 23, 24, 25], [3, 4, 5]]
    (tmp_path / "episodes.journal").write_bytes(journal[: colour[-1][0] + 100])
    with simtake.open(tmp_path) as recording:
        assert "damaged" not in " ".join(recording.warnings)
        assert_array_equal(recording[2].channels["rgb"].values, [picture(3), picture(4)])


@pytest.mark.parametrize(
    ("back", "value", "cause"),
    [(4, 2**31, "number of"), (4, 0, "number of"), (8, 2**31, "place or size"), (28, 0, "place"), (12, 60, "expand")],
)
def test_a_wrong_table_of_pictures_is_refused(tmp_path, back, value, cause):
    journal = GOLDEN.read_bytes()
    start, payload = next((at, bytearray(each)) for kind, at, each in records(journal) if kind == COMPRESSED_SAMPLE)
    if cause == "expand":
        payload[16:60] = b"\xff" * 44
    else:
        struct.pack_into("<I", payload, len(payload) - back, value)
    body = journal[start + 4 : start + 16] + payload
    with pytest.raises(SimtakeError, match=cause):
        pictures_in(
            tmp_path, journal[:start] + struct.pack("<I", zlib.crc32(body)) + body + journal[start + 4 + len(body) :]
        )


def test_a_record_over_the_limit_is_neither_expanded_nor_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", picture(0).nbytes)
    with pytest.raises(SimtakeError, match="RECORD_BYTES"):
        pictures_in(tmp_path, GOLDEN.read_bytes())
    assert len(pictures_in(tmp_path, record_environments(tmp_path / "live"))) == 3


def test_noise_is_stored_as_it_is_and_later_pictures_are_compressed_again(tmp_path):
    model = mujoco.MjModel.from_xml_string(
        "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>"
    )
    data, shown = mujoco.MjData(model), [picture(0), noise(1), *(picture(number)[::-1] for number in range(30))]
    with simtake.record(model, data, tmp_path, usd=False) as recorder:
        for each in shown:
            mujoco.mj_step(model, data)
            recorder.capture(channels={"rgb": each})
        journal = (tmp_path / "episodes.journal").read_bytes()
    kinds = [kind for kind, _, payload in records(journal) if kind in (SAMPLE, COMPRESSED_SAMPLE) and payload[7] == 0]
    assert kinds[:2] == [COMPRESSED_SAMPLE, SAMPLE] and kinds[-10:] == [COMPRESSED_SAMPLE] * 10
    with simtake.open(tmp_path) as recording:
        assert_array_equal(recording[0].channels["rgb"].values, shown)


def test_pictures_in_frames_survive_damage_and_are_seen_live(tmp_path):
    path, channels = tmp_path / "episodes.journal", {"sim_time": ChannelDescriptor((), "f8")}
    tracks = [{"type": "sim_time", "group": "clock"}, {"type": "sensor", "group": "eye"}]
    eye = {"rgb": ChannelDescriptor((48, 64, 3), "u1"), "n": ChannelDescriptor((), "i4")}
    writer = JournalWriter(path)
    writer.describe(Header(tracks=tracks), {"eye": eye, "clock": channels}, None, None)
    writer.begin([0], 0, None)
    for frame in range(5):
        writer.write_frame({"clock": {"sim_time": frame}, "eye": {"rgb": picture(frame), "n": frame}})
    writer.close()
    (tail := Tail(path)).look()
    assert tail.frames == 5
    assert_array_equal(tail.latest()[0].channels["eye/rgb"].values, [picture(4)])
    journal = bytearray(path.read_bytes())
    journal[[at for kind, at, _ in records(journal) if kind == COMPRESSED_FRAME][2] + 30] ^= 1
    path.write_bytes(journal)
    session, is_damaged = read_journal(path)
    (episode,) = session.episodes
    assert is_damaged and episode.tracks["eye"]["n"][:].tolist() == [0, 1, 3, 4]
    assert_array_equal(episode.tracks["eye"]["rgb"], [picture(number) for number in (0, 1, 3, 4)])
    session.close()


def test_observed_pictures_are_compressed_within_steps(tmp_path):
    numbers, states = iter(range(100)), []
    space = gymnasium.spaces.Dict(
        rgb=gymnasium.spaces.Box(0, 255, (48, 64, 3), np.uint8), own=gymnasium.spaces.Box(-9, 9, (4,), float)
    )
    inner = gymnasium.make("InvertedPendulum-v5")
    seeing = gymnasium.wrappers.TransformObservation(
        inner, lambda own: {"rgb": picture(next(numbers)), "own": own}, space
    )
    with RecordEpisodes(seeing, tmp_path / "live") as env:
        env.reset(seed=0)
        for _ in range(8):
            states.append(env.step(np.float32([0.01]))[0]["own"])
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    kinds = [kind for kind, _, _ in records((killed / "episodes.journal").read_bytes())]
    assert kinds.count(COMPRESSED_SAMPLE) == 9
    (tail := Tail(killed / "episodes.journal")).look()
    assert tail.latest()[0].joints["hinge"][0] == states[-1][1]
    simtake.recover(killed)
    with simtake.open(killed) as recording:
        assert_array_equal(recording[0].channels["observation/rgb"].values, list(map(picture, range(9))))
        assert_array_equal(recording[0].channels["observation/own"].values[1:], states)
    assert simtake.verify(killed).ok
