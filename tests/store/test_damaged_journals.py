"""Damage costs only the damaged records. Which those are is worked out here, from the format's specification."""

import json
import shutil
import struct
import zlib
from collections import namedtuple

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import simtake
from simtake import SimtakeError
from simtake.gym import RecordEpisodes

from support import contents

SESSION, SCHEMA, FRAME, SAMPLE, EVENT, BEGIN, END = range(1, 8)
Record = namedtuple("Record", "kind start stop payload")
FRAMES = 60
EPISODES = {0: [range(20), range(20, 40), range(40, 60)], 1: [range(30), range(30, 60)]}


def records(journal):
    place, found = 16, []
    while place < len(journal):
        _, kind, size = struct.unpack_from("<IIQ", journal, place)
        found.append(Record(kind, place, place + 16 + size, journal[place + 16 : place + 16 + size]))
        place = found[-1].stop
    return found


def of_kind(journal, kind):
    return [each for each in records(journal) if each.kind == kind]


def as_version_1(journal):
    """Without what version 2 added: the head's checksum, repeated descriptions, and `began`."""
    parts, seen = [b"SIMTAKEJ" + struct.pack("<II", 1, 0)], set()
    for kind, _, _, payload in records(journal):
        if kind == END:
            payload = json.dumps({key: value for key, value in json.loads(payload).items() if key != "began"}).encode()
        if kind not in (SESSION, SCHEMA) or payload not in seen:
            body = struct.pack("<IQ", kind, len(payload)) + payload
            parts.append(struct.pack("<I", zlib.crc32(body)) + body)
        seen.add(payload)
    return b"".join(parts)


def flipped(journal, *bits):
    changed = bytearray(journal)
    for bit in bits:
        changed[bit // 8] ^= 1 << (bit % 8)
    return bytes(changed)


def wiped(journal, start, stop):
    return journal[:start] + bytes(stop - start) + journal[stop:]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Two environments on one clock, which end at different frames. Each value is its frame's number."""
    home = tmp_path_factory.mktemp("damage")
    with simtake.record_arrays(
        [f"b{n}" for n in range(4)], home / "live", origins=np.eye(3)[:2], usd=False
    ) as recorder:
        for frame in range(FRAMES):
            positions, wxyzs = np.full((2, 4, 3), frame), np.tile([1, 0, 0, 0], (2, 4, 1))
            recorder.capture(frame, positions, wxyzs, channels={"number": np.full(2, frame)})
            if frame % 10 == 5:
                recorder.event("tick", {"frame": frame})
            if ending := [env for env, each in EPISODES.items() if frame in [frames[-1] for frames in each]]:
                recorder.end_episode(True, envs=ending)
        folder = shutil.copytree(recorder.path, home / "killed")
    journal = (folder / "episodes.journal").read_bytes()
    return folder, {1: as_version_1(journal), 2: journal}


def opened(folder, journal):
    """By environment, what each episode holds; and the warnings."""
    (folder / "episodes.journal").write_bytes(journal)
    found = {0: [], 1: []}
    with simtake.open(folder) as recording:
        for take in recording:
            number = take.channels.get("number")
            found[take.env].append(
                {
                    "frames": np.asarray(take.positions)[:, 3, 2].tolist(),
                    "samples": np.asarray(number.values).tolist() if number else [],
                    "ticks": [event.data["frame"] for event in take.events if event.name == "tick"],
                    "gap": any(event.name == "damaged" for event in take.events),
                    "complete": take.complete,
                    "success": take.success,
                }
            )
        return found, " ".join(recording.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=150)
@given(data=st.data())
def test_flipped_bits_cost_only_the_records_that_they_hit(killed, version, data):
    folder, journal = killed[0], killed[1][version]
    parts = [Record(0, 0, 16, b""), *records(journal)]
    kinds = st.sampled_from(range(8)).flatmap(lambda kind: st.sampled_from([p for p in parts if p.kind == kind]))
    hit = data.draw(st.lists(kinds, min_size=1, max_size=6, unique=True))
    in_head_or_anywhere = [st.integers(0, 127) | st.integers(0, 8 * (each.stop - each.start) - 1) for each in hit]
    bits = [8 * each.start + data.draw(bit) for each, bit in zip(hit, in_head_or_anywhere, strict=True)]
    lost = {
        kind: {number for number, each in enumerate(of_kind(journal, kind)) if each in hit} for kind in (FRAME, SAMPLE)
    }

    found, warnings = opened(folder, flipped(journal, *bits))

    assert "is damaged" in warnings
    for env, episodes in EPISODES.items():
        for episode, frames in zip(found[env], episodes, strict=True):
            assert episode["frames"] == [frame for frame in frames if frame not in lost[FRAME]]
            assert episode["samples"] == [frame for frame in frames if frame not in lost[SAMPLE]]
            assert (episode["ticks"], episode["success"]) == ([frame for frame in frames if frame % 10 == 5], True)
            has_gap = not (lost[FRAME] | lost[SAMPLE]).isdisjoint(frames)
            assert (episode["gap"], episode["complete"]) == (has_gap, not has_gap)


@pytest.mark.slow
@settings(max_examples=150)
@given(data=st.data())
def test_a_wiped_sector_costs_only_its_records_and_joins_no_episodes(killed, data):
    folder, journal = killed[0], killed[1][2]
    start = 512 * data.draw(st.integers(0, len(journal) // 512 - 2))
    damaged = wiped(journal, start, start + 512)
    whole = [
        each for each in of_kind(journal, FRAME) if damaged[each.start : each.stop] == journal[each.start : each.stop]
    ]
    kept = [number for number, each in enumerate(of_kind(journal, FRAME)) if each in whole]

    found, warnings = opened(folder, damaged)

    assert "is damaged" in warnings
    for env, episodes in EPISODES.items():
        assert [each["frames"] for each in found[env]] == [[n for n in frames if n in kept] for frames in episodes]
        assert not any(each["complete"] for each, frames in zip(found[env], episodes) if set(frames) - set(kept))  # noqa: B905


def test_a_journal_whose_start_is_gone_is_read_by_the_later_descriptions(killed):
    folder, journal = killed[0], killed[1][2]
    found, _ = opened(folder, wiped(journal, 0, of_kind(journal, FRAME)[2].start))
    assert found[1][0]["frames"] == list(range(2, 30)) and found[1][0]["samples"][-1] == 29


def test_a_version_1_journal_without_its_description_is_refused_and_kept(killed, tmp_path):
    folder = shutil.copytree(killed[0], tmp_path / "out")
    (folder / "episodes.journal").write_bytes(wiped(killed[1][1], 40, 80))
    before = contents(folder)
    with pytest.raises(SimtakeError, match="damaged from byte 16, in its description"):
        simtake.recover(folder)
    assert contents(folder) == before


def test_in_version_1_a_clock_that_goes_back_shows_a_lost_boundary(tmp_path):
    with simtake.record_arrays(["a"], tmp_path / "live", usd=False) as recorder:
        for frame in range(10):
            recorder.capture(frame % 5, [[frame, 0, 0]], [[1, 0, 0, 0]])
        file = shutil.copytree(recorder.path, tmp_path / "out") / "episodes.journal"
    journal = as_version_1(file.read_bytes())
    file.write_bytes(wiped(journal, of_kind(journal, END)[0].start, of_kind(journal, BEGIN)[1].stop))
    with simtake.open(file.parent) as recording:
        assert [take.positions[:, 0, 0].tolist() for take in recording] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_each_damaged_journal_is_kept_under_a_name_of_its_own(tmp_path):
    out, kept = tmp_path / "out", []
    for _ in range(2):
        recorder = simtake.record_arrays(["a"], out, usd=False, append=True)
        for frame in range(4):
            recorder.capture(frame, [[frame, 0, 0]], [[1, 0, 0, 0]])
        recorder.end_episode()
        journal = (out / "episodes.journal").read_bytes()
        kept.append(flipped(journal, 8 * of_kind(journal, FRAME)[1].start + 88))
        with (out / "episodes.journal").open("r+b") as file:
            file.write(kept[-1])
        with pytest.warns(UserWarning, match="is damaged"):
            recorder.close()
    assert [file.read_bytes() for file in sorted(out.glob("*.damaged"))] == kept
    with simtake.open(out) as recording:
        assert [(take.times.tolist(), take.complete) for take in recording] == [([0, 2, 3], False)] * 2
        assert [(event.time, event.name) for event in recording[0].events] == [(0, "damaged")]


@pytest.mark.slow
def test_a_lost_gymnasium_step_costs_one_environment_one_step(tmp_path):
    envs = gymnasium.make_vec("Reacher-v5", 2, vectorization_mode="sync", max_episode_steps=6)
    with RecordEpisodes(envs, tmp_path / "whole") as recording:
        recording.reset(seed=1)
        for step in range(6):
            recording.step(np.full((2, 2), step / 10, np.float32))
        file = shutil.copytree(tmp_path / "whole", tmp_path / "out") / "episodes.journal"
    journal = file.read_bytes()
    step = [each for each in of_kind(journal, SAMPLE) if struct.unpack_from("<I", each.payload, 16) == (1,)][3]
    file.write_bytes(flipped(journal, 8 * step.stop - 1))

    assert simtake.recover(file.parent).frames == [7, 6]

    with simtake.open(tmp_path / "whole") as (_, whole), simtake.open(file.parent) as (other, damaged):
        assert other.complete and not damaged.complete
        assert_array_equal(damaged.positions, np.delete(whole.positions, 3, 0))
        actions, expected = damaged.channels["actions"], whole.channels["actions"]
        assert_array_equal(actions.values, np.delete(expected.values, 2, 0))
        assert actions.times == pytest.approx(np.delete(expected.times, 2))


def test_a_file_of_false_heads_is_given_up_on(killed):
    folder, journal = killed[0], killed[1][2]
    found, warnings = opened(folder, journal + struct.pack("<IIQ", 0, FRAME, 1 << 19) * (1 << 16))
    assert "is damaged" in warnings and sum(len(each["frames"]) for each in found[0]) == FRAMES
