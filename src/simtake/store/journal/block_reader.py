"""Episodes from a journal of MuJoCo's steps, which holds only states, inputs and edits. The rest is computed here."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import mujoco
import numpy as np

from simtake.core.channels import is_action, is_outcome
from simtake.core.errors import InputError, SimtakeError
from simtake.core.lazy import Array, LazyArray, LazyList, blocks
from simtake.core.series import Series
from simtake.geometry.transforms import Units
from simtake.physics.kept_source import kept_files
from simtake.physics.state import Snapshot
from simtake.physics.stored_model import load_compiled
from simtake.physics.stored_source import load_source
from simtake.store.folders import file_within
from simtake.store.journal.blocks import (
    BLOCK_HEAD,
    JSON_NOTES,
    NOTE_HEAD,
    NOTES,
    SPLIT,
    STEP_ROW,
    UNCHECKED,
    WITHOUT_CONTROLS,
)
from simtake.store.journal.index import Gap, Index, Span
from simtake.store.journal.lazy_tables import MappedFile, Table
from simtake.store.mujoco_frames import EpisodeFrames, StateKinematics, lazy_frames
from simtake.store.schema import Header, Provenance, SeriesKind, StepsFacts
from simtake.store.tracks import BODIES, CLOCK

_HEAD = np.dtype(
    {
        "names": ["time", "calls", "wall_time", "began", "notes"],
        "formats": ["<f8", "<u4", "<f8", "<f8", "<u8"],
        "offsets": [8, 20, 24, 32, 40],
        "itemsize": BLOCK_HEAD.size,
    }
)
_CALL = np.dtype([("time", "<f8"), ("steps", "<u4"), ("flags", "<u4")])


class Simulated(NamedTuple):
    """What an episode's steps hold.

    Attributes:
        edited_frames: For each sample of the series `edits`, the first frame that it precedes.
        gaps: Those in which this episode lost steps, and not another environment.
    """

    times: np.ndarray
    wall_times: np.ndarray
    channels: dict[str, Series]
    simulation: dict[str, Series]
    edited_frames: Sequence[int]
    gaps: Sequence[Gap]


class Derived(NamedTuple):
    """An episode's tracks and series, and the gaps in which it lost steps."""

    tracks: dict[str, dict[str, Array]]
    series: dict[SeriesKind, dict[str, Series]]
    gaps: Sequence[Gap]


class BlockEpisodes:
    """Reads each episode with the recording's own model."""

    def __init__(self, path: Path, file: MappedFile, index: Index, header: Header, steps: StepsFacts) -> None:
        facts = header.facts
        own = facts.continues.facts if facts.continues else facts
        if not (own.timestep and own.model):
            raise InputError(f"Cannot read {path}: facts has no {'model' if own.timestep else 'timestep'!r}.")
        if (compiled := file_within(path.parent, own.model)) is None:
            raise InputError(f"Cannot read {path}: its poses are worked out from {own.model}, which is missing.")
        self._path, self._file, self._index, self._timestep, self._compiled = path, file, index, own.timestep, compiled
        model = stored_model(path, compiled, own)
        self._kinematics = StateKinematics(model, steps, facts.units or Units(), compiled)
        self._tracks, self._like = header.tracks, Snapshot(model)
        self._simulated = lru_cache(maxsize=4)(self._read)
        self._frames = lru_cache(maxsize=4)(self._new_frames)

    def derive(self, number: int) -> Derived:
        span, kinematics = self._index.spans[number], self._kinematics
        if fault := self._misfit(span):
            raise InputError(f"Cannot read {self._path}: {fault}.")
        found, layout = self._simulated(number), self._index.layouts[span.layout]
        times, frames = found.times, partial(self._frames, number)
        steps = np.rint(times / self._timestep).astype(layout[CLOCK]["physics_step"].dtype)
        tracks: dict[str, dict[str, Array]] = {
            CLOCK: {"sim_time": times, "physics_step": steps, "wall_time": found.wall_times},
            BODIES: {
                name: lazy_frames(frames, name, (len(times), *each.shape), each.dtype)
                for name, each in layout[BODIES].items()
            },
        }
        properties = {
            path: Series(times, lazy_frames(frames, path, (len(times), *shape), dtype))
            for path, (dtype, shape) in kinematics.properties.items()
        }
        series: dict[SeriesKind, dict[str, Series]] = {"channels": found.channels, "properties": properties}
        return Derived(tracks, series | {"simulation": found.simulation}, found.gaps)

    def edited_frames(self, number: int) -> Sequence[int]:
        """For each sample of an episode's `edits`, the first frame that it precedes."""
        return self._simulated(number).edited_frames

    def _new_frames(self, number: int) -> EpisodeFrames:
        found = self._simulated(number)
        states, edits = found.simulation["state"].values, found.simulation.get("edits")
        assert isinstance(states, LazyArray)
        return EpisodeFrames(self._kinematics, states, edits.values if edits else (), found.edited_frames)

    def _misfit(self, span: Span) -> str | None:
        if span.begin.channels is None:
            return "begin has no 'channels'"
        layout = self._index.layouts[span.layout]
        bodies = {name: each.shape for name, each in layout.get(BODIES, {}).items()}
        has_clock = {"sim_time", "physics_step", "wall_time"} <= layout.get(CLOCK, {}).keys()
        if not (has_clock and bodies and bodies.items() <= self._kinematics.shapes.items()):
            return "its channels are not those of the recording's model"
        if any(entry["group"] not in (CLOCK, BODIES) for entry in self._tracks):
            return "it has a track that steps do not hold"
        return None if len(span.steps) else "an episode has no frames"

    def _read(self, number: int) -> Simulated:
        span, like = self._index.spans[number], self._like
        starts = np.array(span.steps, np.int64)
        if starts[-1] + BLOCK_HEAD.size > self._index.size:
            raise self._unfit()
        heads = np.asarray(self._column(starts, _HEAD))
        states = starts + BLOCK_HEAD.size + sum(np.dtype(each[1:]).itemsize for each in span.begin.channels or ())
        calls, row_size = states + like.state.nbytes, STEP_ROW.size + like.ctrl.nbytes
        notes = calls + heads["calls"].astype(np.int64) * row_size
        stops = notes + heads["notes"].clip(max=self._index.size).astype(np.int64)
        if (stops - starts).sum() != span.step_bytes or (stops > np.append(starts[1:], self._index.size)).any():
            raise self._unfit()
        times, began = heads["time"].copy(), heads["began"].copy()
        simulation, edited_frames = self._notes(notes, stops)
        simulation |= self._steps(calls, heads["calls"], row_size)
        simulation["state"] = Series(times, self._column(states, np.float64, like.state.shape), "held")
        is_lost = np.append(began != np.append(span.begin.time, times[:-1]), True)
        gaps = [gap for gap in span.gaps if is_lost[gap.steps] or self._index.rows == 1]
        channels = self._channels(span, starts + BLOCK_HEAD.size, times, began)
        return Simulated(times, heads["wall_time"].copy(), channels, simulation, edited_frames, gaps)

    def _channels(self, span: Span, places: np.ndarray, times: np.ndarray, began: np.ndarray) -> dict[str, Series]:
        """An episode's first frame follows no action, and has no outcome. An action is timed by its start."""
        channels, first = {}, int(began[0] == times[0])
        for name, dtype, shape in span.begin.channels or ():
            skipped = first if is_action(name) or is_outcome(name) else 0
            values = self._column(places[skipped:], dtype, shape)
            channels[name] = Series((began if is_action(name) else times)[skipped:], values, "held")
            places = places + np.dtype((dtype, shape)).itemsize
        return channels

    def _steps(self, starts: np.ndarray, counts: np.ndarray, row_size: int) -> dict[str, Series]:
        """The series that have a sample for each call. `starts` and `counts` are those of each block's rows."""
        ends = np.cumsum(counts, dtype=np.int64)
        if not (total := int(ends[-1])):
            return {}

        def column(shift: int, dtype: np.dtype | type, shape: tuple[int, ...] = ()) -> LazyArray:
            def read(start: int, stop: int) -> np.ndarray:
                owners = ends.searchsorted(rows := np.arange(start, stop), "right")
                places = starts[owners] + (rows - ends[owners] + counts[owners]) * row_size
                return np.asarray(self._column(places + shift, dtype, shape))

            return LazyArray((total, *shape), np.dtype(dtype), read)

        times, flags, calls = np.empty(total), np.empty(total, np.uint8), column(0, _CALL)
        for part in blocks(total, 4 * _CALL.itemsize):
            times[part], flags[part] = (rows := calls[part])["time"], rows["flags"]
        steps = LazyArray((total,), np.dtype(np.int64), lambda start, stop: calls[start:stop]["steps"].astype(np.int64))
        ctrl, stored = column(STEP_ROW.size, np.float64, self._like.ctrl.shape), column(_CALL.itemsize, np.uint32, (2,))

        def checksums(start: int, stop: int) -> np.ndarray:
            found, rows = stored[start:stop].copy(), np.flatnonzero(flags[start:stop] & WITHOUT_CONTROLS)
            for part in blocks(len(rows), 256 + row_size):
                some = rows[part]
                controls = ctrl[start + some[0] : start + some[-1] + 1][some - some[0]]
                found[some, 0] ^= _share_of_checksum(controls, self._like.applied.nbytes)
            return found

        series = {
            "steps": Series(times, steps, "held"),
            "ctrl": Series(times, ctrl, "held"),
            "checksums": Series(times, LazyArray((total, 2), np.dtype(np.uint32), checksums), "held"),
        }
        if (flags & UNCHECKED).any():
            rows = np.flatnonzero(flags & UNCHECKED == 0)
            series["checksums"] = series["checksums"].select(rows, times[rows])
        rows = np.flatnonzero(flags & SPLIT)
        series["split"] = Series(times[rows], np.ones(len(rows), bool), "held")
        return {name: each for name, each in series.items() if len(each)}

    def _notes(self, starts: np.ndarray, stops: np.ndarray) -> tuple[dict[str, Series], list[int]]:
        """The series that have a sample only now and then, and the frame that each sample of `edits` precedes."""
        like, found = self._like, defaultdict[str, list[tuple[float, int, int, int]]](list)
        lengths = dict.fromkeys(NOTES, len(like.state)) | {"applied": len(like.applied), "stages": len(like.inputs)}
        lengths["warm_start"] = self._kinematics.model.nv
        for frame in np.flatnonzero(stops > starts).tolist():
            start, at = int(starts[frame]), 0
            content = self._file.gather(starts[frame : frame + 1], int(stops[frame]) - start)[0].data
            while at + NOTE_HEAD.size <= len(content):
                kind, size, time = NOTE_HEAD.unpack_from(content, at)
                at += NOTE_HEAD.size + size
                if kind >= len(NOTES) or (NOTES[kind] not in JSON_NOTES and size != 8 * lengths[NOTES[kind]]):
                    raise self._unfit()
                found[NOTES[kind]].append((time, start + at - size, size, frame))
            if at != len(content):
                raise self._unfit()
        series = {}
        for name, samples in found.items():
            times, places, sizes, _ = map(np.array, zip(*samples, strict=True))
            if name in JSON_NOTES:
                series[name] = Series(times, LazyList(len(times), partial(self._json, places, sizes)), "held")
            else:
                series[name] = Series(times, self._column(places, np.float64, (lengths[name],)), "held")
        return series, [sample[3] for sample in found.get("edits", ())]

    def _json(self, places: np.ndarray, sizes: np.ndarray, row: int) -> object:
        try:
            return json.loads(self._file.gather(places[row : row + 1], int(sizes[row])).tobytes())
        except (ValueError, RecursionError):
            raise InputError(f"Cannot read {self._path}: the edit at byte {places[row]} is not JSON.") from None

    def _column(self, offsets: np.ndarray, dtype: np.dtype | type | str, shape: tuple[int, ...] = ()) -> LazyArray:
        return Table(self._file, offsets, 1, dtype, shape).column(0, 0, len(offsets))

    def _unfit(self) -> InputError:
        return InputError(f"Cannot read {self._path}: its steps do not fit the recording's model.")


def _share_of_checksum(controls: np.ndarray, following: int) -> np.ndarray:
    """What rows of controls add, by XOR, to the CRC-32 of so many bytes when they are put before those.

    A CRC is linear, so the effect of the controls' own checksum is that of its bits.
    """
    sums = np.fromiter(map(crc32, controls), "<u4", len(controls))
    bits = np.unpackbits(sums.view(np.uint8).reshape(-1, 4), axis=1, bitorder="little")
    return np.bitwise_xor.reduce(bits * _effects_of_bits(following), axis=1)


@lru_cache(maxsize=4)
def _effects_of_bits(following: int) -> np.ndarray:
    zeros = bytes(following)
    return np.array([crc32(zeros, 1 << bit) ^ crc32(zeros) for bit in range(32)], np.uint32)


def stored_model(journal: Path, compiled: Path, facts: Provenance) -> mujoco.MjModel:
    """The compiled model loads only in the MuJoCo that saved it. In another, its source is compiled again."""
    try:
        return load_compiled(compiled)
    except InputError:
        if (recorded := facts.versions.get("mujoco")) in (None, mujoco.__version__):
            raise
    try:
        if source := facts.source and file_within(journal.parent, facts.source):
            kept_files(source)
            return load_source(source)
    except SimtakeError:
        pass
    raise InputError(
        f"Cannot read {journal} with MuJoCo {mujoco.__version__}: its poses are worked out from a model that only "
        f'MuJoCo {recorded} loads. Run `simtake recover` once with that: pip install "mujoco=={recorded}".'
    )
