"""Keeps other web pages out of the studio, and turns errors into messages."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from simtake.web.page import content_policy

TOKEN_HEADER = "X-Simtake-Token"

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
"""On any port, since a tunnel may lead here from another."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": content_policy("'self'", "'self'") + "; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Lets through requests that name this machine and come from the studio's own page. Only GET needs no token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if reason := self._objection(scope):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})
            return await refusal(reason, 403)(scope, receive, send_with_headers)
        await self._app(scope, receive, send_with_headers)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
            return "The studio answers only at 127.0.0.1 and localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The studio answers only its own page."
        token = headers.get(TOKEN_HEADER, "").encode()
        if scope.get("method", "GET") != "GET" and not secrets.compare_digest(token, self._token.encode()):
            return "This page belongs to another run of the studio. Reload it."
        return None


def refusal(message: str, status: int) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)


def on_refusal(request: Request, error: Exception) -> Response:
    return refusal(str(getattr(error, "detail", error)), getattr(error, "status_code", 400))


def on_failure(request: Request, error: Exception) -> Response:
    """The server logs the traceback."""
    return refusal(f"The studio failed: {error!r}. Its terminal has the details.", 500)
