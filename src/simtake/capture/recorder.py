"""What every recorder offers beside `capture`: channels, properties, events, episodes, pausing and closing."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self, TypeGuard

import numpy as np

from simtake.capture.device_arrays import Selection, to_host
from simtake.capture.engine import Engine
from simtake.core.channels import is_action, is_outcome
from simtake.core.checks import env_numbers, is_every_number, is_mask, is_storable
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, SimtakeError
from simtake.core.series import Interpolation
from simtake.formats.transitions import SLACK
from simtake.store.schema import SeriesKind

_ATTRIBUTE_PATH = re.compile(r"(/[^/]+)+\.[A-Za-z_][\w:]*")
_INTO_STEP = 5 * SLACK
"""Seconds that put a sample within a step whose end is not known yet: past rounding, and less than any step lasts."""


class Recorder:
    """A recording in progress. Use it in a `with` block, or call `close`.

    Whatever a call records is safe once it returns: if the process dies, `simtake.recover` finishes the folder. A
    call that raises records nothing, and the recording can go on.
    """

    def __init__(self, engine: Engine, selection: Selection | None = None) -> None:
        self._engine = engine
        self._selection = selection
        self._paused = False
        self._latest_time: float | None = None
        self._has_acted = False  # Whether an action has been logged for the step that begins at that time.
        self._step: tuple[float, Collection[str]] | None = None  # When the latest step ended, and what came with it.

    @property
    def _time(self) -> float | None:
        """The time of the latest capture, even a capture that a pause passed over."""
        return self._latest_time

    @_time.setter
    def _time(self, time: float) -> None:
        if time != self._latest_time:
            self._latest_time, self._has_acted = time, False
            if self._step and self._step[0] != time:
                self._step = None

    @property
    def path(self) -> Path:
        """The recording's folder."""
        return self._engine.path

    @property
    def paused(self) -> bool:
        """Whether captures are being ignored."""
        return self._paused

    def pause(self) -> None:
        """Ignore captures, samples and events until `resume`. The episode goes on, with a gap in its times."""
        with self._engine:
            self._keep_last_state()
        self._paused = True

    def resume(self) -> None:
        """Record again after `pause`."""
        self._paused = False

    def log(self, name: str, value: Any, *, time: float | None = None) -> None:
        """Add a sample to a channel: numbers, an array or text. By default its time is that of the latest capture.

        A reward or an end flag that is logged after an action, with no capture between them, is that action's: by
        default it is timed just after it.
        """
        if self._paused:
            return
        stamp = self._stamp(time)
        if time is None and self._has_acted and is_outcome(name):
            stamp += _INTO_STEP
        with self._engine:
            self._add_sample("channels", name, value, stamp)
        if is_action(name) and abs(stamp - self._stamp(None)) <= SLACK:
            self._has_acted = True

    def set_property(
        self, path: str, value: Any, *, time: float | None = None, interpolation: Interpolation = "held"
    ) -> None:
        """Animate a USD attribute, such as `/World/cube.visibility`, from now to the end of the episode.

        Values are USD's own, in the stage's units. Visibility also takes True and False.
        """
        if interpolation not in ("held", "linear"):
            raise InputError(f"interpolation is 'held' or 'linear', not {interpolation!r}.")
        if not self._paused:
            with self._engine:
                self._add_sample("properties", path, value, self._stamp(time), interpolation)

    def event(self, name: str, data: Any = None, *, time: float | None = None, envs: Any = None) -> None:
        """Mark a moment. `data` is anything that JSON can hold; `envs` limits the event to some environments."""
        if not self._paused:
            rows = None if envs is None else list(self._outcomes(envs, None))
            with self._engine:
                self._engine.journal.event(str(name), self._stamp(time), data, rows)

    def end_episode(self, success: Any = None, *, envs: Any = None, metadata: Mapping[str, Any] | None = None) -> None:
        """End the episode at its last captured state. The next capture starts the next one.

        Args:
            success: True, False or None for unknown. With environments, one for all, or one for each of `envs`, or
                one for each environment when `envs` is a mask.
            envs: Which environments to end, as numbers or as a mask of 0s and 1s of any type; by default all.
            metadata: Stored with the episode, as JSON.
        """
        outcomes = self._outcomes(envs, success)
        with self._engine:
            self._keep_last_state()
            self._engine.end(outcomes, metadata=metadata)

    def discard_episode(self, *, envs: Any = None) -> None:
        """Drop the episode under way, in some environments or all. The next capture starts the next one."""
        outcomes = self._outcomes(envs, None)
        with self._engine:
            self._engine.end(outcomes, discard=True)

    def close(self) -> None:
        """End the episode, and write `episodes.hdf5` and the USD files. Closing again does nothing."""
        if not self._engine.journal.closed:
            try:
                self.end_episode()
            finally:
                self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, error: BaseException | None, *details: object) -> None:
        if self._engine.journal.closed or not is_failure(error):
            self.close()
            return
        with suppress(SimtakeError), self._engine:
            self._keep_last_state()
        close_after(self._engine, error)

    def _pass_over(self, time: float) -> None:
        """A capture during a pause: it records nothing, but a reset that it shows still ends the episode."""
        with self._engine:
            if self._time is not None and time < self._time:
                self._engine.end()
        self._time = time

    def _keep_last_state(self) -> None:
        """Add a frame for the latest capture, if that capture did not get a frame."""

    def _add_extras(
        self, channels: Mapping[str, Any] | None, properties: Mapping[str, Any] | None, time: float, began: float
    ) -> None:
        """Add the samples that came with a capture at `time`. Actions are timed by when their step `began`.

        A second capture at one time, as after a reset, ends no step: the step's action and outcomes are not repeated.
        """
        given: Collection[str] = ()
        # With one environment, a new episode has a clock of its own, on which the same time is another moment.
        if self._step and self._step[0] == time == self._time and (self._selection or self._engine.active[0]):
            given = self._step[1]
        for name, value in (channels or {}).items():
            if name not in given or not (is_action(name) or is_outcome(name)):
                self._add_sample("channels", name, value, began if is_action(name) else time)
        for path, value in (properties or {}).items():
            self._add_sample("properties", path, value, time)
        if began < time:
            self._step = time, tuple(channels or ())

    def _add_sample(
        self, kind: SeriesKind, name: str, value: Any, time: float, interpolation: Interpolation = "held"
    ) -> None:
        rows = self._rows(value, f"The value of {name!r}")
        if kind == "properties" and str(name).endswith(".visibility") and isinstance(rows, np.ndarray):
            rows = ["inherited" if shown else "invisible" for shown in rows.ravel()]
        check_shape(self._engine, kind, name, rows)
        self._engine.journal.add_sample(kind, name, time, rows, interpolation, None)

    def _rows(self, value: Any, what: str) -> np.ndarray | list[Any]:
        """A value as the journal takes it: numbers or JSON, with a row for each environment that is kept."""
        if (selection := self._selection) is None:
            return one_row(value, what)
        if isinstance(value, str | Mapping):
            return [value] * len(selection.envs)
        if isinstance(value, int | float | np.generic):
            return np.full(len(selection.envs), value)
        if _is_text(value):
            return [value[env] for env in selection.to_host(np.arange(len(value)), what)]
        return selection.to_host(value, what)

    def _stamp(self, time: float | None) -> float:
        """NaN means the start of the next episode, whose time is not known yet."""
        if time is not None:
            return checked_time(time)
        return self._time if self._time is not None and self._engine.active.any() else math.nan

    def _outcomes(self, envs: Any, success: Any) -> dict[int, bool | None]:
        """The success of each row that `envs` names. Environments that are not being kept are passed over."""
        if self._selection is None:
            if envs is not None:
                raise InputError("envs= needs a recording of several environments: give their origins, or num_envs.")
            (outcome,) = _per_env(success, np.arange(1), 1, by_number=False)
            return {0: outcome}
        total = self._selection.total
        chosen, mask = (np.arange(total), False) if envs is None else choose_envs(envs, total)
        outcomes = dict(zip(chosen.tolist(), _per_env(success, chosen, total, by_number=mask), strict=True))
        rows = self._selection.rows
        return {rows[env]: outcomes[env] for env in sorted(outcomes) if env in rows}


def check_shape(engine: Engine, kind: str, name: str, rows: np.ndarray | list[Any]) -> None:
    """A series may change its length from sample to sample, and nothing else about its shape."""
    shape = (rows.ndim, *rows.shape[2:]) if isinstance(rows, np.ndarray) else None
    if (kind, name) not in engine.series_shapes:
        if not isinstance(name, str) or not name or not is_storable(name):
            raise InputError(f"The name of a channel or property must be text, not {name!r}.")
        if kind == "properties" and not _ATTRIBUTE_PATH.fullmatch(name):
            raise InputError(f"{name!r} is not the path of an attribute, such as '/World/cube.visibility'.")
        engine.series_shapes[kind, name] = shape
    elif shape != (known := engine.series_shapes[kind, name]):
        raise InputError(f"{name!r} began as {_shape_in_words(known)}, so it cannot take {_shape_in_words(shape)}.")


def one_row(value: Any, what: str) -> np.ndarray | list[Any]:
    """One environment's value as the journal takes it: numbers or JSON, in a row."""
    return [value] if _is_text(value) else to_host(value, what)[None]


def is_failure(error: BaseException | None) -> TypeGuard[BaseException]:
    """Whether an exception breaks a recording off. `sys.exit(0)` is an ordinary way to end."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


class _Closable(Protocol):
    path: Path

    def close(self, *, whole: bool = True) -> None: ...


def close_after(engine: _Closable, error: BaseException) -> None:
    """Finish a recording that `error` broke off. The caller must see `error`, not a failure that it led to."""
    try:
        engine.close(whole=False)
    except SimtakeError as problem:
        error.add_note(f"To finish the recording afterwards, run `simtake recover` on {engine.path}.")
        if not isinstance(error, OSError):
            warn(str(problem))
    else:
        error.add_note(f"The frames so far are in {engine.path}.")


def checked_time(time: Any) -> float:
    """`time` as a float, refused unless it is one finite number of seconds."""
    if not isinstance(time, float):
        array = to_host(time, "time")
        if array.size != 1:
            raise InputError(f"time must be one number of seconds, which all environments share, not {array.shape}.")
        time = array.item()
    if not math.isfinite(time):
        raise InputError(f"time must be finite, not {time}.")
    return float(time)


def _is_text(value: Any) -> bool:
    """Whether a value is text, a dictionary, or a list of those."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "U"
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_text(value[0])
    return isinstance(value, str | Mapping)


def choose_envs(envs: Any, total: int) -> tuple[np.ndarray, bool]:
    """The environments that `envs` names, and whether it is a mask.

    Where it could be either, an array is a mask, as a simulator's done flags are, and a list or a range is numbers.
    """
    values = to_host(envs, "envs")
    could_be_either = is_every_number(values, total)
    is_flat_array = hasattr(envs, "shape") and values.ndim == 1
    if not is_mask(np.atleast_1d(values), total) or (could_be_either and not is_flat_array):
        return env_numbers(values, total), False
    if could_be_either:
        warn(
            f"envs={values.tolist()} is read as a mask, with an entry for each environment. To name environments by "
            "number, give a list. A mask of booleans does not get this warning."
        )
    return np.flatnonzero(values), True


def _per_env(success: Any, chosen: np.ndarray, total: int, *, by_number: bool) -> list[bool | None]:
    if success is None:
        return [None] * len(chosen)
    given = list(success) if isinstance(success, list | tuple) else to_host(success, "success").ravel().tolist()
    if by_number and len(given) == total:
        given = [given[env] for env in chosen]
    elif len(given) == 1:
        given *= len(chosen)
    if len(given) != len(chosen):
        raise InputError(f"success has {len(given)} values for {len(chosen)} episodes. Give one, or one for each.")
    return [None if each is None else bool(each) for each in given]


def _shape_in_words(shape: tuple[int, ...] | None) -> str:
    if shape is None:
        return "text"
    return "one number" if shape[0] == 1 else f"an array of shape ({', '.join(['N', *map(str, shape[1:])])})"
