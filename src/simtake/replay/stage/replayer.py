"""`EpisodeReplayer`: a session's frames on a live stage, under the names of Isaac Sim's class."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pxr import Usd

from simtake.capture.recordable import Recordable, ReplayPolicy
from simtake.capture.timeline import Timeline
from simtake.core.diagnostics import warn_all
from simtake.core.errors import InputError, OutOfRangeError, StateError, warn
from simtake.core.files import PathLike
from simtake.core.poses import Units
from simtake.formats.session.browsing import SessionReader
from simtake.formats.session.manifest import SessionManifest
from simtake.formats.session.tracks import in_wxyz
from simtake.replay.stage.frames import Frames
from simtake.replay.stage.tracks import BoundTracks, Remap

Hook = Callable[[int], object] | None


@dataclass
class _Playback:
    loop: bool
    seek_timeline: bool
    speed: float
    interpolate: bool
    on_applied: Hook
    on_finished: Callable[[], object] | None
    unsubscribe: Callable[[], None]
    paused: bool = False


class EpisodeReplayer:
    """Poses a stage as a session recorded it, without physics, in a layer that is removed afterwards.

    Args:
        hdf5_path: A session file or a recording folder.
        timeline: A replay that has been started advances when it steps, and seeks it. By default a new one.
        policy: Whether a track that cannot be replayed is an error or a warning, the default.
        remap: Where the recorded prims are in this stage: `{"/World/A": "/World/B"}`, or a function of the path.
        on_update: What `replay_episode` calls after each frame in place of Kit's update, such as a viewer's redraw.

    Attributes:
        current_frame: The frame that was applied last.
    """

    def __init__(
        self,
        hdf5_path: PathLike,
        *,
        stage: Usd.Stage | None = None,
        timeline: Timeline | None = None,
        policy: ReplayPolicy | None = None,
        pose_backend: str = "usd",
        remap: Remap | None = None,
        on_update: Callable[[], object] | None = None,
    ) -> None:
        if pose_backend != "usd":
            warn(f"A replay is written to the stage, so it uses the pose backend 'usd' and not {pose_backend!r}.")
        self.stage = stage or (timeline.stage if timeline else None)
        self.timeline = timeline or (Timeline(stage) if stage is not None else None)
        self.policy = policy or ReplayPolicy()
        self.pose_backend = "usd"
        self._remap, self._on_update = remap, on_update
        self._reader = SessionReader(hdf5_path)
        self._prepared: tuple[BoundTracks, Frames] | None = None
        self._playback: _Playback | None = None
        self._position = 0.0
        self.current_frame = 0
        self.list_episodes = self._reader.list_episodes
        self.num_frames = self._reader.num_frames
        self.episode_attrs = self._reader.episode_attrs

    def manifest(self) -> SessionManifest:
        return self._reader.manifest()

    def session_metadata(self) -> dict[str, Any]:
        return self.manifest().session

    @property
    def is_replaying(self) -> bool:
        return self._playback is not None

    @property
    def is_paused(self) -> bool:
        return bool(self._playback and self._playback.paused)

    @property
    def total_frames(self) -> int:
        return len(self._prepared[1].times) if self._prepared else 0

    @property
    def prepared_recordables(self) -> list[Recordable]:
        return list(self._prepared[0].recordables) if self._prepared else []

    @property
    def pose_batch_size(self) -> int:
        return self._prepared[0].pose_count if self._prepared else 0

    @property
    def pose_batch_tier_count(self) -> int:
        return len(self._prepared[0].writer.tiers) if self._prepared else 0

    def prepare_episode(self, episode: int | str) -> None:
        """Bind the tracks to the stage. Frames are read as they are needed."""
        if self.stage is None:
            raise InputError("Replaying needs stage=, an open Usd.Stage: outside Kit there is no current stage.")
        session = in_wxyz(self._reader.session)
        stored, facts = session.episodes[self._reader.number_of(episode)], session.header.facts
        self.stop_replay()
        warn_all(stored.warnings)
        units = Units(facts["meters_per_unit"], facts["up_axis"]) if "meters_per_unit" in facts else None
        frames = Frames(stored, session.header)
        self._prepared = BoundTracks(self.stage, session.header.tracks, self.policy, self._remap, units), frames

    async def prepare_episode_async(self, episode: int | str) -> None:
        """The same. Nothing is bound if it is cancelled."""
        await asyncio.sleep(0)
        self.prepare_episode(episode)

    def apply_frame(self, frame_index: int) -> None:
        """Show one frame of the prepared episode. Any order will do."""
        frames = self._frames()
        if not 0 <= frame_index < len(frames.times):
            raise OutOfRangeError(
                f"There is no frame {frame_index}: the episode has {len(frames.times)}, counted from 0."
            )
        self._show(int(frame_index), interpolate=False)

    def apply_time(self, seconds: float, *, interpolate: bool = True) -> None:
        """Show the episode `seconds` after its first frame, or without `interpolate` the last frame until then."""
        if not math.isfinite(seconds):
            raise InputError(f"The time must be finite, not {seconds}.")
        self._show(self._frames(needed=True).position_at(seconds), interpolate=interpolate)

    def replay_episode(
        self,
        episode: int | str = 0,
        *,
        render_interval: int = 1,
        start_frame: int = 0,
        end_frame: int | None = None,
        pre_frame_hook: Hook = None,
        post_frame_hook: Hook = None,
        app_update_per_frame: bool = True,
        speed: float | None = None,
    ) -> None:
        """Apply the frames from `start_frame` up to `end_frame`, and return. The last one stays on the stage.

        Args:
            render_interval: Call `post_frame_hook` on every so many frames only.
            app_update_per_frame: Call `on_update` after each frame.
            speed: 1 keeps to the recorded pace, and 2 to twice that. By default it does not wait.
        """
        if render_interval < 1 or start_frame < 0 or (end_frame is not None and end_frame < start_frame):
            raise InputError(f"Cannot replay frames {start_frame} to {end_frame} at an interval of {render_interval}.")
        pace = None if speed is None else _checked_speed(speed)
        self.prepare_episode(episode)
        times, began = self._frames().times, time.monotonic()
        for frame in range(len(times))[start_frame:end_frame]:
            if pace:
                time.sleep(max(0.0, began + (times[frame] - times[start_frame]) / pace - time.monotonic()))
            if pre_frame_hook:
                pre_frame_hook(frame)
            self.apply_frame(frame)
            if app_update_per_frame and self._on_update:
                self._on_update()
            if post_frame_hook and (frame - start_frame) % render_interval == 0:
                post_frame_hook(frame)

    def start_replay(
        self,
        *,
        episode: int | str = 0,
        loop: bool = False,
        seek_timeline: bool = True,
        on_applied: Hook = None,
        on_finished: Callable[[], object] | None = None,
        speed: float = 1.0,
        interpolate: bool = False,
    ) -> None:
        """Show frame 0 now, and go on with each `update` or step of the timeline. After the end the stage reverts."""
        pace = _checked_speed(speed)
        self.prepare_episode(episode)
        if not self.total_frames or not self.timeline:
            self.stop_replay()
            raise StateError(f"Episode {episode} has no frames to replay.")
        unsubscribe = self.timeline.subscribe(lambda event: self.update() if event == "step" else None)
        self._playback = _Playback(loop, seek_timeline, pace, interpolate, on_applied, on_finished, unsubscribe)
        self._show(0, interpolate=False)

    async def start_replay_async(self, **options: Any) -> None:
        await asyncio.sleep(0)
        self.start_replay(**options)

    def update(self, seconds: float | None = None) -> None:
        """Advance a started replay by one frame, or by `seconds` of recorded time, either times its speed."""
        playback = self._playback
        if playback is None or playback.paused:
            return
        if seconds is not None and not math.isfinite(seconds):
            raise InputError(f"The seconds to advance by must be finite, not {seconds}.")
        frames, last = self._frames(), self.total_frames - 1
        if self._position >= last and not playback.loop:
            self.stop_replay()
            if playback.on_finished:
                playback.on_finished()
        elif self._position >= last:
            self._show(0, interpolate=False)
        elif seconds is None:
            self._show(min(round(self._position + playback.speed, 9), last), interpolate=playback.interpolate)
        else:
            later = frames.time_at(self._position) + seconds * playback.speed
            self._show(frames.position_at(later), interpolate=playback.interpolate)

    def set_speed(self, speed: float) -> None:
        if self._playback:
            self._playback.speed = _checked_speed(speed)

    def pause_replay(self) -> None:
        if self._playback:
            self._playback.paused = True

    def resume_replay(self) -> None:
        if self._playback:
            self._playback.paused = False

    def step_frame(self, delta: int = 1) -> int | None:
        """Pause, and move by some frames without passing either end. Returns the frame, or None if not replaying."""
        if self._playback is None:
            return None
        self.pause_replay()
        self.apply_frame(min(max(self.current_frame + delta, 0), self.total_frames - 1))
        return self.current_frame

    def stop_replay(self) -> None:
        """Take the replay's layer off the stage."""
        playback, prepared, self._playback, self._prepared = self._playback, self._prepared, None, None
        if playback:
            playback.unsubscribe()
        if prepared:
            prepared[0].release()

    def close(self) -> None:
        self.stop_replay()
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _frames(self, needed: bool = False) -> Frames:
        if self._prepared is None:
            raise StateError("No episode is prepared: call prepare_episode or start_replay first.")
        if needed and not self.total_frames:
            raise StateError("The episode has no frames.")
        return self._prepared[1]

    def _show(self, position: float, *, interpolate: bool) -> None:
        frames, shown = self._frames(), position if interpolate else int(position)
        if self._prepared:
            self._prepared[0].apply(frames, shown)
        self._position, self.current_frame = position, int(position)
        if playback := self._playback:
            if playback.seek_timeline and self.timeline:
                self.timeline.set_time(frames.time_at(shown))
            if playback.on_applied:
                playback.on_applied(self.current_frame)


def _checked_speed(speed: float) -> float:
    if not 0 < speed < math.inf:
        raise InputError(f"speed must be a positive number, not {speed!r}.")
    return float(speed)
