"""Anything live, as routes for the studio's server."""

import atexit
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from simtake.core.errors import InputError
from simtake.web.live.arguments import checked_arguments
from simtake.web.live.results import Results


class Show(Protocol):
    """What the page looks at. Any thread may call any of these."""

    title: str
    results: Results

    def state(self) -> dict[str, Any]:
        """All that the controls show. `ready` says that there is a scene, and `picture` changes with the picture."""

    def scene(self) -> bytes: ...

    def picture(self) -> bytes:
        """The latest frame of the scene."""

    def run(self, command: str, arguments: Mapping[str, Any]) -> Any:
        """Carry out a command. Only a malformed one raises: other failures become notices."""

    def close(self) -> None: ...


class LiveSource:
    """A scene that is being simulated, or a recording that is being made.

    Attributes:
        routes: To mount behind the server's guards. Only `POST /command` changes anything.
        on_recorded: Called with the path of each recording that is finished, or is to be replayed.
    """

    def __init__(self, show: Show) -> None:
        self.show, self.title = show, show.title
        self.on_recorded: Callable[[Path], None] = lambda path: None
        show.results.offer = lambda path: self.on_recorded(path)
        self.routes: list[BaseRoute] = [
            Route("/state", _getter(show.state)),
            Route("/scene", _getter(show.scene)),
            Route("/picture", _getter(show.picture)),
            Route("/command", self._command, methods=["POST"]),
        ]
        atexit.register(self.close)

    def close(self) -> None:
        """Finish whatever is being recorded. Closing again does nothing."""
        atexit.unregister(self.close)
        self.show.close()

    async def _command(self, request: Request) -> Response:
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            raise InputError("A command must be JSON.") from None
        return _answer(await run_in_threadpool(self._run, **checked_arguments(self._run, body)))

    def _run(self, command: str, arguments: dict) -> dict[str, Any]:
        return {"result": self.show.run(command, arguments), "state": self.show.state()}


def _getter(produce: Callable[[], object]) -> Callable[[Request], Response]:
    return lambda request: _answer(produce())


def _answer(content: object) -> Response:
    if isinstance(content, bytes):
        return Response(content, media_type="application/octet-stream")
    return Response(json.dumps(content), media_type="application/json")
