"""Kit's two recording commands, for scripts that called `omni.kit.commands.execute`."""

import inspect
from collections.abc import Callable
from typing import Any

from pxr import Usd

from simtake.capture.stage.recorder import StageRecorder
from simtake.capture.timeline import Timeline
from simtake.core.errors import InputError, StateError, listing, suggestion
from simtake.formats.stage_takes.finishing import StageTake
from simtake.usd.stages import name_of

_COMMANDS = ("StartRecording", "StopRecording")
_started: list[StageRecorder] = []


def execute(
    command: str,
    *,
    stage: Usd.Stage | None = None,
    timeline: Timeline | None = None,
    clock: Callable[[], float] | None = None,
    **arguments: Any,
) -> tuple[bool, Any]:
    """Run `StartRecording`, with the arguments of `StageRecorder.start`, or `StopRecording`.

    `live_mode` is on unless it is given. `StopRecording` needs `stage` only if several are being recorded.

    Returns:
        As in Kit, True and the command's result: the recorder, or the takes that were written. A failure raises.
    """
    if command not in _COMMANDS:
        raise InputError(f"simtake has no command {command!r}. {suggestion(str(command), _COMMANDS)}")
    _started[:] = [each for each in _started if each.is_recording]
    running = [each for each in _started if stage is None or each.stage == stage]
    if command == "StopRecording":
        return True, _stop(running, timeline, clock, arguments)
    if stage is None:
        raise InputError(
            "StartRecording needs stage=, the open Usd.Stage to record: outside Kit there is no current one."
        )
    known = list(inspect.signature(StageRecorder.start).parameters)[1:]
    if unknown := [name for name in arguments if name not in known]:
        raise InputError(f"StartRecording has no argument {unknown[0]!r}. {suggestion(unknown[0], known)}")
    if running:
        raise StateError(f"{name_of(stage)} is being recorded already. Execute StopRecording first.")
    _started.append(StageRecorder(stage, timeline, clock=clock).start(**{"live_mode": True, **arguments}))
    return True, _started[-1]


def _stop(
    running: list[StageRecorder], timeline: Timeline | None, clock: object, arguments: dict[str, Any]
) -> list[StageTake]:
    if unused := [*arguments, *["clock"] * (clock is not None)]:
        raise InputError(f"StopRecording does not take {listing(unused)}. Give them to StartRecording.")
    running = [each for each in running if timeline in (None, each.timeline)]
    if not running:
        raise StateError("There is no recording to stop. Execute StartRecording first, with the same stage.")
    if len(running) > 1:
        raise InputError(f"{len(running)} stages are being recorded. Say which to stop with stage=.")
    _started.remove(running[0])
    return running[0].stop()
