"""A studio in a process of its own, for watching a loop: a server in the loop's process would share its interpreter."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, Self

from simtake.core.errors import SimtakeError, StateError

_SERVE = "import simtake, simtake.web.apart as apart; apart.serve(simtake.studio)"


class StudioProcess:
    """Has the `url`, `token`, `wait` and `stop` of a studio. It ends with this process, however that ends."""

    def __init__(self, source: str, **options: Any) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, json.dumps({"source": source, **options}, default=os.fspath)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl+C is for the loop. Windows needs the next line for that.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        line = self._process.stdout.readline() if self._process.stdout else b""
        answer = json.loads(line or b'{"error": "The studio did not start."}')
        if "error" in answer:
            self.stop()
            raise StateError(answer["error"])
        self.url: str = answer["url"]
        self.token: str = answer["token"]

    def wait(self) -> None:
        """Serve until Ctrl+C or `stop()`."""
        with suppress(KeyboardInterrupt):
            self._process.wait()
        self.stop()

    def stop(self) -> None:
        with self._process:  # Leaving closes its input, which is its signal, and waits.
            pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Studio({self.url!r})"


def serve(studio: Any) -> None:
    """The other process: say where the studio is, and serve until standard input closes."""
    if hasattr(os, "nice"):
        os.nice(10)  # Where cores are short, the loop goes first.
    try:
        running = studio(open_browser=False, **json.loads(sys.argv[1]))
    except SimtakeError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return
    with running:
        print(json.dumps({"url": running.url, "token": running.token}), flush=True)
        sys.stdin.read()
