"""Episodes from a journal of steps, which holds only states and channels. The rest is computed here."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray
from simtake.core.series import Series
from simtake.physics.state import Snapshot
from simtake.store.folders import file_within
from simtake.store.journal.index import Gap, Index, Span
from simtake.store.journal.lazy_tables import MappedFile, Table
from simtake.store.journal.records import MARK_HEAD, STEP_HEAD, STEPS_VERSION
from simtake.store.mujoco_frames import StateKinematics
from simtake.store.schema import Header, StepsFacts
from simtake.store.session import StoredEpisode
from simtake.store.tracks import BODIES, CLOCK

_STEP = np.dtype(
    {
        "names": ["time", "marks", "wall_time", "reward", "terminated", "truncated"],
        "formats": ["<f8", "<u4", "<f8", "<f8", "?", "?"],
        "offsets": [8, 20, 24, 32, 40, 41],
        "itemsize": STEP_HEAD.size,
    }
)
_OUTCOME = ("reward", "terminated", "truncated")
_MARK = np.dtype([("steps", "<i8"), ("time", "<f8")])


class StepEpisodes:
    """Reads each episode with the recording's own model."""

    def __init__(self, path: Path, file: MappedFile, index: Index, header: Header, steps: StepsFacts) -> None:
        facts = header.facts
        if steps.version != STEPS_VERSION:
            raise InputError(
                f"Cannot read {path}: its steps are of version {steps.version}. Upgrade simtake to open it."
            )
        name = (facts.continues.facts if facts.continues else facts).model
        if not (facts.timestep and name):
            raise InputError(f"Cannot read {path}: facts has no {'model' if facts.timestep else 'timestep'!r}.")
        if (model := file_within(path.parent, name)) is None:
            raise InputError(f"Cannot read {path}: its poses are worked out from {name}, which is missing.")
        self._path, self._file, self._index, self._timestep = path, file, index, facts.timestep
        self._kinematics = StateKinematics(model, steps.joints, steps.followers)
        self._shared = {key: value for key, value in header.metadata.items() if key == "action_names"}
        self._tracks = header.tracks
        self._like = Snapshot(self._kinematics.model)
        self._posed = lru_cache(maxsize=4)(self._pose)

    def episode(self, number: int) -> StoredEpisode:
        index, span = self._index, self._index.spans[number]
        if fault := self._misfit(span):
            raise InputError(f"Cannot read {self._path}: {fault}.")
        steps, marks, frames = self._places(span)
        heads, layout = np.asarray(self._column(steps, _STEP)), index.layouts[span.layout]
        times, marked = heads["time"].copy(), np.array(self._column(marks, _MARK))
        starts, gaps = self._bridge(span, heads, marked)

        def posed(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> LazyArray:
            read = partial(self._posed_rows, number, name, dtype)
            return LazyArray((len(steps), *shape), dtype, read)

        tracks: dict[str, dict[str, Array]] = {
            CLOCK: {
                "sim_time": times,
                "physics_step": np.rint(times / self._timestep).astype(layout[CLOCK]["physics_step"].dtype),
                "wall_time": heads["wall_time"].copy(),
            },
            BODIES: {name: posed(name, np.dtype(each.dtype), each.shape) for name, each in layout[BODIES].items()},
        }
        properties = {path: Series(times, posed(path, *kind)) for path, kind in self._kinematics.properties.items()}
        simulation = self._simulation(span, marks, marked) | {"state": Series(times, self._states(frames), "held")}
        channels = self._channels(span, steps, heads, starts)
        return StoredEpisode(
            number=number,
            frames=len(steps),
            tracks=tracks,
            channel_attributes=lambda group, name: layout[group][name].attributes,
            series={"channels": channels, "properties": properties, "simulation": simulation},
            events=[gap.event(times, gap.steps) for gap in gaps],
            started_at=span.begin.at,
            ended_at=span.end.at if span.end and not gaps else None,
            success=span.success,
            metadata=span.begin.metadata | self._shared,
            env=None if index.envs is None else index.envs[span.row],
            origin=None if index.envs is None else index.origins[span.row],
        )

    def _bridge(self, span: Span, heads: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, list[Gap]]:
        """When each step began, and the gaps in which this episode lost steps. The mark after one becomes an edit."""
        starts, gaps = np.append(span.begin.time, heads["time"][:-1]), []
        for gap in span.gaps:
            if gap.steps < len(heads):
                first = marks[heads["marks"][: gap.steps].sum()]
                began = first["time"] - first["steps"] * self._timestep
                if abs(began - starts[gap.steps]) < self._timestep / 2:
                    continue  # What was lost was another environment's.
                starts[gap.steps], first["steps"] = began, 0
            gaps.append(gap)
        return starts, gaps

    def _misfit(self, span: Span) -> str | None:
        if span.begin.channels is None or span.begin.edits is None:
            return f"begin has no {'channels' if span.begin.channels is None else 'edits'!r}"
        layout = self._index.layouts[span.layout]
        bodies = {name: each.shape for name, each in layout.get(BODIES, {}).items()}
        has_clock = {"sim_time", "physics_step", "wall_time"} <= layout.get(CLOCK, {}).keys()
        if not (has_clock and bodies and bodies.items() <= self._kinematics.shapes.items()):
            return "its channels are not those of the recording's model"
        if any(entry["group"] not in (CLOCK, BODIES) for entry in self._tracks):
            return "it has a track that steps do not hold"
        return None

    def _places(self, span: Span) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each step starts, where each mark does, and where each step's last mark, which is its frame."""
        steps = np.array(span.steps, np.int64)
        counts = np.asarray(self._column(steps, _STEP))["marks"].astype(np.int64)
        fixed = STEP_HEAD.size + sum(np.dtype(each[1:]).itemsize for each in span.begin.channels or ())
        size, ends = MARK_HEAD.size + self._like.state.nbytes, np.cumsum(counts)
        if not counts.all() or fixed * len(steps) + size * counts.sum() != span.step_bytes:
            raise InputError(f"Cannot read {self._path}: its steps do not fit the recording's model.")
        marks = np.repeat(steps + fixed - (ends - counts) * size, counts) + np.arange(counts.sum()) * size
        return steps, marks, marks[ends - 1]

    def _channels(self, span: Span, steps: np.ndarray, heads: np.ndarray, starts: np.ndarray) -> dict[str, Series]:
        """The first step is the reset, which has only an observation. An action is timed by its step's start."""
        times, place = heads["time"].copy(), STEP_HEAD.size
        channels = {name: Series(times[1:], heads[name][1:].copy(), "held") for name in _OUTCOME}
        for name, dtype, shape in span.begin.channels or ():
            first = int(name.startswith("actions"))
            values = self._column(steps[first:] + place, dtype, shape)
            channels[name] = Series(starts[1:] if first else times, values, "held")
            place += np.dtype((dtype, shape)).itemsize
        return channels

    def _simulation(self, span: Span, marks: np.ndarray, heads: np.ndarray) -> dict[str, Series]:
        """The series that `simtake.record` writes as it goes."""
        times, stepped, edited = heads["time"], np.flatnonzero(heads["steps"]), np.flatnonzero(heads["steps"] == 0)
        began, results = times[stepped - 1], self._states(marks[stepped])
        bits = np.asarray(self._part(marks, self._like.applied)).view(np.uint64)
        changed = stepped[(bits[stepped] != bits[stepped - 1]).any(axis=1)]
        checksums = LazyArray((len(stepped), 2), np.dtype(np.uint32), partial(self._checksums, results))
        series = {
            "checkpoint": Series(times[edited], self._states(marks[edited])),
            "steps": Series(began, heads["steps"][stepped]),
            "ctrl": Series(began, self._part(marks[stepped], self._like.ctrl)),
            "checksums": Series(began, checksums),
            "applied": Series(times[changed - 1], self._part(marks[changed], self._like.applied)),
        }
        if span.begin.edits:
            series["model_edits"] = Series(times[:1].copy(), _edits(span)[None])
        return {name: replace(each, interpolation="held") for name, each in series.items() if len(each)}

    def _checksums(self, states: LazyArray, start: int, stop: int) -> np.ndarray:
        snapshot, found = Snapshot(self._kinematics.model), []
        for state in states[start:stop]:
            snapshot.state[:] = state
            found.append(snapshot.checksums())
        return np.array(found, np.uint32).reshape(-1, 2)

    def _pose(self, number: int) -> dict[str, np.ndarray]:
        span = self._index.spans[number]
        return self._kinematics.pose(self._states(self._places(span)[2]), _edits(span))

    def _posed_rows(self, number: int, name: str, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        return self._posed(number)[name][start:stop].astype(dtype)

    def _states(self, marks: np.ndarray) -> LazyArray:
        return self._part(marks, self._like.state)

    def _part(self, marks: np.ndarray, view: np.ndarray) -> LazyArray:
        """One of a snapshot's views, at each mark."""
        shift = view.ctypes.data - self._like.state.ctypes.data
        return self._column(marks + MARK_HEAD.size + shift, view.dtype, view.shape)

    def _column(self, offsets: np.ndarray, dtype: np.dtype | str, shape: tuple[int, ...] = ()) -> LazyArray:
        return Table(self._file, offsets, 1, dtype, shape).column(0, 0, len(offsets))


def _edits(span: Span) -> np.ndarray:
    return np.array(span.begin.edits, np.uint64).reshape(-1, 2)
