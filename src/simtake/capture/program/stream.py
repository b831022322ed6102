"""The steps of one data of a program, cut into episodes.

A run from a state of an episode is a planner's rollout if the episode then goes on from that state, and if this
happens at two moments of it. Once is not enough: programs also start each episode from one saved state.
"""

import math
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import mujoco

from simtake.capture.markers import Markers
from simtake.capture.program.ledger import ROLLOUT, Ledger
from simtake.capture.program.scene_folder import Scene
from simtake.capture.program.set_up import SetUp
from simtake.capture.program.spool_journal import Episode, setting_notes
from simtake.capture.step_hooks import Layer
from simtake.capture.watcher import Watch
from simtake.core.edit_series import merged
from simtake.core.series import next_frame_time
from simtake.store.journal.blocks import Block

NOT_FINITE = "not_finite"


class Surroundings(NamedTuple):
    """What the streams of a process share.

    Attributes:
        call: Calls a function in such a way that its failure cannot reach the program.
    """

    ledger: Ledger
    set_up: SetUp
    layer: Layer
    call: Callable[..., None]
    fps: float
    streams: dict[int, "Stream"]


class _Fork(NamedTuple):
    """A time within an episode that the program has gone back to, and the pose that it set there."""

    trunk: Episode
    time: float
    pose: int


class Stream:
    """Watches a data while it is in an episode, and writes its frames.

    Attributes:
        has_set_up: Whether an environment has taken set-up steps with it. Only then is that looked for at each step.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, scene: Scene, around: Surroundings) -> None:
        self._scene, self._around, self._ledger, self._data = scene, around, around.ledger, weakref.ref(data)
        self.watch = watch = Watch(model, data, scene.base, around.layer)
        watch.on_set, watch.on_due = partial(around.call, self._on_set), partial(around.call, self._on_due)
        self._journal = around.ledger.borrow(scene.folder, len(watch.now.raw), len(watch.now.controls))
        self._write_block: Callable[..., None] = self._journal.write_block
        self._qpos, self._pose_bytes = slice(0, 1 + model.nq), slice(8, 8 * (1 + model.nq + model.nv))
        self._timestep = model.opt.timestep
        self._markers: Markers | None = None
        self.episode: Episode | None = None
        self.has_set_up = self._is_copy = self._is_scratch = False
        self._due, self._thread = math.inf, threading.current_thread()
        self._fork: _Fork | None = None
        self._visited: dict[float, int] = {}  # Since the fork: by time, the pose that a step led to.
        self._copies: list[tuple[Stream, Episode]] = []  # Those that started from this data's present state.
        self._moments: list[list[Episode]] = []  # The copies of earlier states, until two show a planner.

    def start(self) -> None:
        """Begin an episode, just before a step."""
        data = self._data()
        if not self._markers and data is not None and (env := self._around.set_up.drawing_environment(data)):
            self._markers, self._write_block = Markers(env, self.watch.model), self._write_marked
        self.watch.start()
        self.watch.now.read(self._data())
        self._begin(self._original(has_jumped=True))

    def close(self, complete: bool = True) -> None:
        """The data has gone, or the process is ending."""
        is_stepping = self._thread.is_alive() and self._thread is not threading.current_thread() and self._data()
        if self._fork and not is_stepping:
            self.watch.look()  # A planner's last act may have been to restore the state.
        if not is_stepping:
            self._add_last_frame()
        self._end(complete)
        self.abandon()
        self._ledger.give_back(self._journal)

    def interrupt(self) -> None:
        """An exception of the program's has broken off a write. The next step starts another episode."""
        episode = self.episode
        self.abandon()
        self._journal.abort()
        if episode and episode.last is None:
            self._ledger.end(episode, complete=False)

    def abandon(self) -> None:
        """Stop watching, and write nothing."""
        self.watch.stop()
        self.watch.due, self.episode, self._fork, self._copies = math.inf, None, None, []

    def _on_due(self) -> None:
        watch = self.watch
        if self.episode is None:
            return
        if self.has_set_up and self._is_setting_up():  # The episode ended with the step before this one.
            self._add_kept_frame()
            self._end()
            self.abandon()
            return
        if self._copies:
            self._overtake()
        if self._fork:
            self._visited[watch.time] = self._pose(watch.last.raw)
        if watch.time >= self._due and watch.write_if_plain(self._write_block):
            self._schedule(watch.time)
        elif (watch.time >= self._due or self.has_set_up) and self._is_finite():
            watch.keep(last=True)
            if watch.time >= self._due:
                watch.look()
                self._add_frame(is_present=True)
        watch.due = -math.inf if self._fork or self.has_set_up else self._due

    def _on_set(self) -> None:
        watch, episode = self.watch, self.episode
        has_jumped = watch.went_back or watch.is_reset
        is_scratch = self._is_scratch or bool(episode and episode.is_doomed)
        if episode is None:
            watch.checkpoint()
        elif self._is_setting_up():
            self._add_last_frame()
            self._end()
            self.abandon()
            watch.checkpoint()
        elif (original := self._original(has_jumped or watch.now.time != watch.time)) or has_jumped or is_scratch:
            self._add_last_frame()
            self._is_scratch = is_scratch and not has_jumped
            if original or not self._go_back(episode):
                self._end()
                self._begin(original)
        else:
            watch.checkpoint()

    def _is_setting_up(self) -> bool:
        data = self._data()
        is_so = data is not None and self._around.set_up.is_stepping(self.watch.model, data)
        self.has_set_up |= is_so
        return is_so

    def _go_back(self, episode: Episode) -> bool:
        """See to a time that may be one which the program has saved. Returns False if it is not."""
        watch, fork = self.watch, self._fork
        time, pose = watch.now.time, self._pose(watch.now.raw)
        is_later = bool(fork and self._visited.get(time) == pose)
        if fork and (is_later or (time, pose) == fork[1:]):
            if is_later and episode is not fork.trunk:
                self._ledger.splice(fork.trunk, episode, max(episode.time - time, fork.trunk.time - fork.time))
                episode = self.episode = fork.trunk
            self._fork = _Fork(fork.trunk, time, pose)
        elif not episode.horizon and episode.start < time < episode.time:
            self._unpin()
            self._fork, episode.is_pinned = _Fork(episode, time, pose), True
        else:
            return False
        self._visited = {}
        if episode.horizon:
            self._ledger.tally.counts[ROLLOUT] += 1
            episode.journal.rewind(episode, time, self._restart().state, watch.unkept_edits())
            self._go_on(episode)
        else:
            self._ledger.end(episode)
            self._begin(None)
        return True

    def _original(self, has_jumped: bool) -> "Stream | None":
        """The stream whose latest step led to the state that this data has been set to, or at least to its time."""
        now = self.watch.now
        pose, time = now.raw[self._pose_bytes], now.time if has_jumped else math.nan
        found = [
            other
            for other in list(self._around.streams.values())
            if (other.watch.time == time or other.watch.last.raw.startswith(pose, 8))
            if other is not self and other.episode and other.watch.time > other.episode.start
        ]
        return min(found, key=lambda other: other._is_copy, default=None)

    def _overtake(self) -> None:
        """This data has gone on from a state that others were copied from."""
        assert self.episode
        for stream, copy in self._copies:
            copy.overtaken = stream.watch.time if stream.episode is copy else copy.time
        copies, self._copies = [copy for _, copy in self._copies], []
        self._moments = list(filter(None, map(_overtaken, [*self._moments, copies])))
        if self.episode.horizon or sum(any(each.last for each in moment) for moment in self._moments) > 1:
            self._ledger.drop_rollouts(self.episode, [each for moment in self._moments for each in moment])
            self._moments = []

    def _begin(self, original: "Stream | None") -> None:
        watch, self._is_copy, self._thread = self.watch, bool(original), threading.current_thread()
        opening = self._restart()
        if not self._is_finite():
            self._ledger.tally.counts[NOT_FINITE] += 1
            self.abandon()
            return
        marks = self._markers.first(opening.state) if self._markers else {}
        edits = merged([watch.unkept_edits() if self._fork else {}, watch.total_edits(), marks])
        opening = opening._replace(notes=setting_notes(opening.time, opening.state, edits))
        self._go_on(episode := self._ledger.begin(self._journal, opening, self._pose(opening.state)))
        self._moments = []
        if original:
            original._copies.append((self, episode))
            original.watch.due = -math.inf

    def _restart(self) -> Block:
        self.watch.take()  # What an interruption has left.
        self.watch.events.clear()
        return self.watch.begin(at_step=True)

    def _go_on(self, episode: Episode) -> None:
        """From the episode's latest frame, which has the data's state."""
        self.episode = episode
        self.watch.keep(last=True)
        self._schedule(self.watch.kept.time)
        self.watch.due = -math.inf if self._fork or self.has_set_up else self._due

    def _end(self, complete: bool = True) -> None:
        if episode := self.episode:
            if self._copies and episode.horizon:
                self._overtake()
            self._unpin()
            self.episode, self._fork, self._copies = None, None, []
            self._ledger.end(episode, complete)

    def _unpin(self) -> None:
        if self._fork:
            self._fork.trunk.is_pinned = False

    def _add_last_frame(self) -> None:
        if self.episode and (self.watch.time > self.episode.time or self.watch.events):
            self._add_frame()

    def _add_frame(self, is_present: bool = False) -> None:
        """Of the state that the last step led to. If that is not finite, MuJoCo is about to reset the data."""
        if self._is_finite():
            self.watch.keep(last=True)
        self._add_kept_frame(is_present)

    def _write_marked(self, time: float, state: bytes, calls: int, steps: bytes, notes: bytes, *rest: Any) -> None:
        assert self._markers
        self._journal.write_block(time, state, calls, steps, notes + self._markers.note(time, state), *rest)

    def _add_kept_frame(self, is_present: bool = False) -> None:
        """Unless the frame `is_present`, the environment may have its next goal by now."""
        watch, episode, journal = self.watch, self.episode, self._journal
        if episode is None:
            return
        if watch.kept.time > episode.time:
            block = watch.take()
            journal.add_block(0, self._markers.marked(block) if self._markers and is_present else block)
            self._schedule(self.watch.kept.time)
        if watch.events:
            for time, name, data in watch.events:
                journal.event(name, min(time, episode.time), data)
            watch.events.clear()
        journal.commit()

    def _schedule(self, time: float) -> None:
        """After a frame at that time."""
        episode = self.episode
        assert episode
        episode.time, self._due = time, next_frame_time(time, episode.start, self._around.fps, self._timestep)

    def _is_finite(self) -> bool:
        return math.isfinite(sum(self.watch.last.numbers[self._qpos]))

    def _pose(self, state: Any) -> int:
        return hash(bytes(state[self._pose_bytes]))


def _overtaken(copies: Iterable[Episode]) -> list[Episode]:
    """Those that have taken no step since their original went on."""
    return [each for each in copies if each.overtaken is not None and each.time <= each.overtaken]
