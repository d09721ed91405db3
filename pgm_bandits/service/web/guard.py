"""What stands before the routes: the token, and the limit on a body's size."""

import ipaddress
import json
import secrets
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgm_bandits.service.web.bodies import MOST_BYTES

TOKEN = "PGM_BANDITS_TOKEN"
_TOO_LARGE = f"body: it may have at most {MOST_BYTES:,} bytes"


def require_safe(host: str, token: str | None) -> None:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not (is_loopback or token):
        raise ValueError(
            f"other machines can reach {host!r}, so set a long random {TOKEN} in the environment, "
            "and have clients send it as 'Authorization: Bearer TOKEN'"
        )


def answer(content: Any, status: int = 200, headers: Any = None) -> Response:
    """JSON in ASCII, which can carry any text that came in."""
    return Response(json.dumps(content), status, headers, "application/json")


class Guard:
    """Middleware that refuses a request before any route sees it."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._refusal(scope["path"], dict(scope["headers"])):
            return await refusal(scope, receive, send)
        size = 0

        async def counted() -> Message:  # a chunked body does not say its length
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self._app(scope, counted, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        if self._token and path != "/health":
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(given, self._token):
                detail = "Authorization: send the server's token, as 'Bearer TOKEN'"
                return answer({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if int(headers.get(b"content-length", 0)) > MOST_BYTES:
            return answer({"detail": _TOO_LARGE}, 413)
        return None
