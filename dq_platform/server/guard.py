"""What every request must pass before it is routed, and the headers that every answer carries."""

import re

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 64 * 1024
_LOOPBACK = re.compile(rb"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_POLICY = "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'self'"
_HEADERS = [
    (b"content-security-policy", f"{_POLICY}; frame-ancestors 'none'".encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),  # a `good` from a cache may no longer be true
]


class Guard:
    """Refuses requests that the server should not answer, before the app sees them."""

    def __init__(self, app: ASGIApp, loopback_only: bool) -> None:
        self._app, self._loopback_only = app, loopback_only

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = dict(scope["headers"])
        # A web page can point its own name at 127.0.0.1, but cannot change the name that the browser sends.
        if self._loopback_only and not _LOOPBACK.fullmatch(headers.get(b"host", b"")):
            return PlainTextResponse("Without sign_in in dq.yaml, this server answers to localhost only.", 421)
        if b"transfer-encoding" in headers:
            return PlainTextResponse("Send a Content-Length.", 411)
        if int(headers.get(b"content-length", 0)) > LARGEST_BODY:
            return PlainTextResponse(f"A request's body is at most {LARGEST_BODY // 1024} KiB.", 413)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, with_headers)
