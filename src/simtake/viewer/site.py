"""The studio's addresses. None of them names a file: all that is served is made from the recording."""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock, RLock
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from simtake.core.errors import InputError, SimtakeError, StateError
from simtake.core.take import Take
from simtake.viewer.answers import ALL, Answers, as_json
from simtake.viewer.exports import FORMATS, Saver
from simtake.viewer.library import Library
from simtake.viewer.live.endpoints import LiveSource
from simtake.viewer.page import built, content_policy, served_page

Feed = Callable[[Callable[[Take], None]], Callable[[], None]]
"""Starts handing takes to a function, and returns the function that stops that."""

_FOLLOW_SECONDS = 0.1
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


def follow_routes(latest: Callable[[], int]) -> list[BaseRoute]:
    """The script, and a socket that says the latest revision whenever that has changed and then stayed for a moment."""

    def script(request: Request) -> Response:
        return Response("{" + _SCRIPT + "}", media_type="text/javascript")

    async def announce(socket: WebSocket) -> None:
        await socket.accept()
        left, said = asyncio.ensure_future(socket.receive()), 0
        while not left.done():
            revision = latest()
            await asyncio.wait([left], timeout=_FOLLOW_SECONDS)
            if not left.done() and said != revision == latest():
                said = revision
                with suppress(WebSocketDisconnect):
                    await socket.send_text(str(revision))

    return [Route("/follow.js", script), WebSocketRoute("/api/follow", announce)]


# Keeps other users of the machine and other web pages out of the studio, and turns errors into messages.
#
# The token is never put in a cookie: a browser sends a host's cookies to all its ports, and so to other users' servers.

TOKEN_HEADER = "X-Simtake-Token"

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
"""On any port, since a tunnel may lead here from another."""
_NO_TOKEN = (
    "This simtake studio needs its token, which is new at each start. Open the whole address that it printed, "
    "with ?token=... at the end; in Python that is studio.url. If you started yours on another port, "
    "this one is someone else's."
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": content_policy("'self'", "'self'") + "; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Lets through requests that have the token, name this machine, and come from no page but the studio's own."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        reason = self._objection(scope)
        if scope["type"] == "websocket":
            scope["query_string"] = b""  # Or uvicorn logs the token, in a program that logs at INFO.
        if reason:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            is_visit = "text/html" in Headers(scope=scope).get("accept", "")
            response = PlainTextResponse(reason, 403) if is_visit else refusal(reason, 403)
            return await response(scope, receive, send_with_headers)
        await self._app(scope, receive, send_with_headers)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
            return "The studio answers only at 127.0.0.1 and localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The studio answers only its own page."
        token = headers.get(TOKEN_HEADER) or QueryParams(scope["query_string"]).get("token", "")
        return None if secrets.compare_digest(token.encode(), self._token.encode()) else _NO_TOKEN


def refusal(message: str, status: int) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)


def on_refusal(request: Request, error: Exception) -> Response:
    return refusal(str(getattr(error, "detail", error)), getattr(error, "status_code", 400))


def on_failure(request: Request, error: Exception) -> Response:
    """The server logs the traceback."""
    return refusal(f"The studio failed: {error!r}. Its terminal has the details.", 500)


_KEPT_REVISIONS = 3
"""A page goes on playing a recording for a while after a newer one is finished."""
_POLL_SECONDS = 0.25


class Site:
    """Shows a recording, or something live and what it has recorded. Closing it closes all that it was given.

    Args:
        feed: Of newer takes, each of which replaces what is shown.
    """

    def __init__(
        self, shown: Library | LiveSource, other: Library | None, saver: Saver, feed: Feed | None = None
    ) -> None:
        self.token = secrets.token_hex(24)
        self._title, self._other, self._saver = shown.title, other, saver
        self._revisions: dict[int, Answers] = {}
        self._lock, self._reading = Lock(), RLock()  # The second is for the files, since revisions share `other`.
        self._live = None if isinstance(shown, Library) else shown
        routes: list[BaseRoute] = [
            Route("/", self._page),
            Route("/studio.js", _constant(built("studio.js"), "text/javascript")),
            Route("/studio.css", _constant(built("studio.css"), "text/css")),
            Route("/api/studio", self._studio),
            Route("/api/download", self._download),
            Route("/api/mark", self._mark, methods=["POST"]),
            Route("/api/export", self._export, methods=["POST"]),
            WebSocketRoute("/api/presence", self._presence),
            Route("/api/{name}", self._answer),
        ]
        if isinstance(shown, Library):
            self._add(shown)
        else:
            shown.on_recorded = self._on_recorded
            routes.append(Mount("/live", routes=shown.routes))
        if feed:
            routes += follow_routes(self._latest)
        self._unsubscribe = feed(self._on_take) if feed else None
        handlers: Any = {SimtakeError: on_refusal, HTTPException: on_refusal, Exception: on_failure}
        self.app = Guard(Starlette(routes=routes, exception_handlers=handlers), self.token)

    def close(self) -> None:
        if self._unsubscribe:
            self._unsubscribe()
        try:
            if self._live:
                self._live.close()
        finally:
            for each in (self._saver, *self._revisions.values(), self._other):
                if each:
                    each.close()

    def _on_recorded(self, path: Path) -> None:
        self._add(Library(path))

    def _on_take(self, take: Take) -> None:
        self._add(Library(take))

    def _latest(self) -> int:
        with self._lock:
            return max(self._revisions, default=0)

    def _add(self, library: Library) -> None:
        with self._lock:
            revision = max(self._revisions, default=0) + 1
            self._revisions[revision] = Answers(library, self._other, lock=self._reading)
            old = self._revisions.pop(revision - _KEPT_REVISIONS, None)
        if old:
            old.close()

    def _answers(self, request: Request) -> Answers:
        """Those of the revision that the page is showing; by default the latest."""
        with self._lock:
            by_name = {str(revision): answers for revision, answers in self._revisions.items()}
            name = request.query_params.get("revision", str(max(self._revisions, default=0)))
        if name not in by_name:
            raise StateError("There is a newer recording. Reload the page." if by_name else "Nothing is recorded yet.")
        return by_name[name]

    def _page(self, request: Request) -> Response:
        scripts = script_tag(self._latest(), self.token) if self._unsubscribe else ""
        return HTMLResponse(served_page(self._title, self.token, scripts).encode(errors="replace"))

    def _studio(self, request: Request) -> Response:
        revision = self._latest()
        facts = {"title": self._title, "live": self._live is not None, "revision": revision, "formats": FORMATS}
        return _json(facts | {"out": self._saver.folder and str(self._saver.folder)})

    def _answer(self, request: Request) -> Response:
        answer = self._answers(request).answer(request.path_params["name"], request.query_params)
        return Response(answer, media_type="application/octet-stream")

    async def _mark(self, request: Request) -> Response:
        body, answers = await _body(request), self._answers(request)
        key, outcome, dropped = map(body.get, ("key", "outcome", "dropped"))
        return _json(await run_in_threadpool(answers.mark, body["take"], key, outcome, dropped))

    async def _export(self, request: Request) -> Response:
        body, answers = await _body(request), self._answers(request)
        name = Path(answers.library.title).stem + ("" if body["take"] == ALL else f"_episode{body['take']}")
        return _json(await run_in_threadpool(lambda: self._saver.save(answers.takes(body["take"]), name, body)))

    def _download(self, request: Request) -> Response:
        file = self._saver.download()
        return FileResponse(file, filename=file.name, media_type="application/octet-stream")

    async def _presence(self, socket: WebSocket) -> None:
        """Says each revision's version whenever one changes. When it closes, the page knows that the studio has."""
        await socket.accept()
        left, said = asyncio.ensure_future(socket.receive()), None
        while not left.done():
            if (versions := await run_in_threadpool(self._versions)) != said:
                said = versions
                with suppress(WebSocketDisconnect, RuntimeError):  # The page may have left meanwhile.
                    await socket.send_json(versions)
            await asyncio.wait([left], timeout=_POLL_SECONDS)

    def _versions(self) -> dict[int, int]:
        with self._lock:
            revisions = dict(self._revisions)
        return {revision: answers.version() for revision, answers in revisions.items()}


async def _body(request: Request) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(body := await request.json(), dict) and isinstance(body.get("take"), str):
            return body
    raise InputError("The request must be a JSON object that names a take.")


def _json(value: Any) -> Response:
    return Response(as_json(value), media_type="application/json")


def _constant(content: bytes, media_type: str) -> Callable[[Request], Response]:
    return lambda request: Response(content, media_type=media_type)
