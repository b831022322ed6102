"""How other code takes part in a session without holding its recorder: listeners, injectors and the command bus.

An error in a listener, injector or command is only logged, so that it cannot cost a recording.
"""

import logging
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from simtake.core.errors import InputError, listing

EPISODE_CMD_EVENT = "isaacsim.replicator.episode_recorder.command"
COMMANDS = {
    "start": ("metadata",),
    "end": ("success", "metadata"),
    "toggle": ("success", "metadata"),
    "discard": (),
    "pause": (),
    "resume": (),
    "step": ("time",),
    "open_session": ("output_path",),
    "close_session": (),
}
"""Each command, and what its payload may hold."""

log = logging.getLogger("simtake")
Remover = Callable[[], None]


class Listeners:
    def __init__(self, what: str) -> None:
        self._what = what
        self.functions: list[Callable[..., object]] = []

    def add(self, function: Callable[..., object]) -> Remover:
        if not callable(function):
            raise InputError(f"A {self._what} must be a function, not {function!r}.")
        if function not in self.functions:
            self.functions.append(function)
        return lambda: self.remove(function)

    def remove(self, function: Callable[..., object]) -> None:
        with suppress(ValueError):
            self.functions.remove(function)

    def call(self, *arguments: Any) -> None:
        for function in list(self.functions):
            try:
                function(*arguments)
            except Exception:
                log.exception("A %s failed.", self._what)


class SessionEvents:
    """Each `add_*` takes a listener and returns a function that removes it.

    Listeners for an episode get its number, and those for its end also its success and its count of frames.
    """

    def __init__(self) -> None:
        self._listeners: dict[str, Listeners] = {}
        self.add_session_opened = self._declare("session_opened")
        self.add_session_closed = self._declare("session_closed")
        self.add_episode_started = self._declare("episode_started")
        self.add_episode_ended = self._declare("episode_ended")
        self.add_episode_discarded = self._declare("episode_discarded")
        self.add_paused = self._declare("paused")
        self.add_resumed = self._declare("resumed")

    def _declare(self, name: str) -> Callable[[Callable[..., object]], Remover]:
        return self._listeners.setdefault(name, Listeners(f"listener for {name}")).add

    def fire(self, name: str, *arguments: Any) -> None:
        self._listeners[name].call(*arguments)


_injectors = Listeners("session injector")


def register_session_injector(injector: Callable[[Any], object]) -> Remover:
    """Have `apply_session_injectors` call `injector(recorder)`, which can add tracks. Returns the remover."""
    return _injectors.add(injector)


def unregister_session_injector(injector: Callable[[Any], object]) -> None:
    """Remove an injector, if it is registered."""
    _injectors.remove(injector)


def registered_session_injectors() -> tuple[Callable[..., object], ...]:
    """The injectors, in the order in which they are called."""
    return tuple(_injectors.functions)


def clear_session_injectors() -> None:
    """Remove every injector."""
    _injectors.functions.clear()


def apply_session_injectors(recorder: Any) -> None:
    """Call the injectors in order, before the session is opened. The recorder does not do so by itself."""
    _injectors.call(recorder)


class Commanded(Protocol):
    @property
    def session_id(self) -> str: ...

    def obey(self, command: str, payload: dict[str, Any]) -> None: ...


listening: "weakref.WeakKeyDictionary[Commanded, None]" = weakref.WeakKeyDictionary()
_bindings: dict[str, dict[str, Any]] = {}


def dispatch_episode_command(command: str, *, session_id: str | None = None, **payload: Any) -> None:
    """Send a command to the recorder with that `session_id`, or to all. It is carried out before this returns."""
    if command not in COMMANDS:
        raise InputError(f"There is no command {command!r}. There are: {listing(COMMANDS, len(COMMANDS))}.")
    payload = {key: value for key, value in payload.items() if value is not None}
    if unknown := payload.keys() - set(COMMANDS[command]):
        raise InputError(
            f"The command {command!r} takes no {listing(unknown)}. It takes: {listing(COMMANDS[command])}."
        )
    for recorder in list(listening):
        if session_id in (None, recorder.session_id):
            try:
                recorder.obey(command, payload)
            except Exception:
                log.exception("The command %r failed for %s.", command, recorder.session_id)


def dispatch_episode_binding(
    action: str,
    *,
    binding_id: str,
    source: str,
    label: str | None = None,
    command: str | None = None,
    session_id: str | None = None,
) -> None:
    """Announce (`attach`) or withdraw (`detach`) a button that sends commands, for a user interface to show."""
    if action == "attach":
        _bindings[binding_id] = {"source": source, "label": label, "command": command, "session_id": session_id}
    elif action == "detach":
        _bindings.pop(binding_id, None)
    else:
        raise InputError(f"A binding's action is 'attach' or 'detach', not {action!r}.")


def episode_bindings() -> dict[str, dict[str, Any]]:
    """The buttons that are attached, by their ids."""
    return {name: dict(binding) for name, binding in _bindings.items()}
