"""Keeps other users of the machine and other web pages out of the studio, and turns errors into messages.

The token is never put in a cookie: a browser sends a host's cookies to all its ports, and so to other users' servers.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from simtake.viewer.page import content_policy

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
