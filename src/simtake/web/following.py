"""Keeps a page on the newest take, when a program goes on making them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from simtake.core.take import Take

Feed = Callable[[Callable[[Take], None]], Callable[[], None]]
"""Starts handing takes to a function, and returns the function that stops that."""

_POLL_SECONDS = 0.1
_SCRIPT = """\
const shown = Number(document.currentScript.dataset.revision);
const socket = new WebSocket(`ws://${location.host}/api/follow${location.search}`);
socket.onmessage = ({ data }) => Number(data) > shown && location.reload();
const starting = setInterval(() => {
  if (!window.simtake?.ready) return;
  clearInterval(starting);
  document.querySelector('button[aria-label="Play"]')?.click();
}, 50);
"""


def script_tag(revision: int, token: str) -> str:
    """For a page that shows a revision: it plays that, and loads again when there is a newer one."""
    return f'<script src="follow.js?token={token}" data-revision="{revision}"></script>'


def routes(latest: Callable[[], int]) -> list[BaseRoute]:
    """The script, and a socket that says the latest revision whenever that has changed and then stayed for a moment."""

    def script(request: Request) -> Response:
        return Response("{" + _SCRIPT + "}", media_type="text/javascript")

    async def announce(socket: WebSocket) -> None:
        await socket.accept()
        left, said = asyncio.ensure_future(socket.receive()), 0
        while not left.done():
            revision = latest()
            await asyncio.wait([left], timeout=_POLL_SECONDS)
            if not left.done() and said != revision == latest():
                said = revision
                with suppress(WebSocketDisconnect):
                    await socket.send_text(str(revision))

    return [Route("/follow.js", script), WebSocketRoute("/api/follow", announce)]
