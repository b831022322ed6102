"""Runs Python statements in forked copies of itself, each of which may be killed or starved of disk.

It reads a JSON request a line, and answers each with a line. Forking spares every run the time of the imports.
"""

import json
import os
import resource
import signal
import sys
import traceback

import simtake
import simtake.capture.model_runner
import simtake.capture.stage.recorder
import simtake.episodes
import simtake.formats.export
import simtake.layouts.recorder
from simtake.cli import run


def is_change(event, arguments):
    return event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))


def perform(folder, code, kill_at=None, room=None):
    """`kill_at` counts the times that a file is opened for writing, renamed or removed. Each is logged."""
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    log, changes = os.open(f"{folder}.changes", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), []

    def watch(event, arguments):
        if is_change(event, arguments) and "__pycache__" not in str(arguments[0]):
            if len(changes) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            changes.append([os.path.abspath(each) for each in arguments[:2] if isinstance(each, str | os.PathLike)])  # noqa: PTH100
            if room is None:
                os.write(log, json.dumps(changes[-1]).encode() + b"\n")

    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    sys.addaudithook(watch)
    try:
        if code.startswith("simtake "):
            return run(code.split()[1:])
        exec(code, {"simtake": simtake})
    except simtake.SimtakeError:
        return 2
    return 0


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                os._exit(perform(**json.loads(line)))
            finally:
                traceback.print_exc()
                os._exit(70)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
