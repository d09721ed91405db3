"""What stands before the routes: the token, a barrier to web pages, and the limits on a body."""

import base64
import ipaddress
import json
import os
import re
import secrets
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgm_bandits.service.web.bodies import MOST_BYTES

TOKEN = "PGM_BANDITS_TOKEN"
NOT_JSON = "body: send a JSON object, with 'Content-Type: application/json'"
_TOO_LARGE = f"body: it may have at most {MOST_BYTES:,} bytes"
_USE_A_TOKEN = (
    f"set a long random {TOKEN} in the server's environment, and have clients send it as "
    "'Authorization: Bearer TOKEN'"
)
_ASK_A_PERSON = 'Basic realm="Any user name, and the token as the password", charset="UTF-8"'
_JSON = re.compile(rb"application/([^;]*\+)?json\s*(;|$)", re.IGNORECASE)

Headers = dict[bytes, bytes]


def token_for(host: str) -> str | None:
    """The environment's token, which any address but loopback needs."""
    token = os.environ.get(TOKEN, "").strip()  # one that is read from a file ends in a newline
    if not token.isprintable():
        raise ValueError(f"{TOKEN} holds a line break or the like, which no client could send")
    if not (token or _is_loopback(host)):
        raise ValueError(f"other machines can reach {host!r}, so {_USE_A_TOKEN}")
    return token or None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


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
        if refusal := self._refusal(scope, dict(scope["headers"])):
            return await refusal(scope, receive, send)
        size = 0

        async def counted() -> Message:  # a chunked body does not say its length
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self._app(scope, counted, send)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if not self._token:
            if detail := _foreign(headers):
                return answer({"detail": detail}, 403)
        elif scope["path"] != "/health":
            is_reading = scope["method"] == "GET"
            if not secrets.compare_digest(_given_token(headers, is_reading), self._token):
                detail = "Authorization: send the server's token, as 'Bearer TOKEN'"
                challenge = _ASK_A_PERSON if is_reading and scope["path"] == "/" else "Bearer"
                return answer({"detail": detail}, 401, {"WWW-Authenticate": challenge})
        if (length := int(headers.get(b"content-length", 0))) > MOST_BYTES:
            return answer({"detail": _TOO_LARGE}, 413)
        # A page may post text, a form or a body of no type to any server, but not JSON.
        kind, has_body = (
            headers.get(b"content-type", b""),
            length or b"transfer-encoding" in headers,
        )
        if scope["method"] == "POST" and (kind or has_body) and not _JSON.match(kind):
            return answer({"detail": NOT_JSON}, 415)
        return None


def _given_token(headers: Headers, is_reading: bool) -> bytes:
    """A browser sends it as a password, and then on any site's behalf, so that may only read."""
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic" and is_reading:
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return given if scheme.lower() == b"bearer" else b""


def _foreign(headers: Headers) -> str | None:
    """Why a request is not from a program on this machine. Any page in a browser here is near."""
    host = headers.get(b"host", b"localhost")
    # A page can make its own name resolve to this machine, but it still sends that name.
    if not _is_loopback(re.sub(rb"^\[|\]?(:\d*)?$", b"", host).decode("latin-1")):
        return f"Host: with no token only localhost is served; for other names, {_USE_A_TOKEN}"
    origin = headers.get(b"origin")
    is_link = headers.get(b"sec-fetch-dest") == b"document"
    is_embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_link
    if is_embedded or (origin is not None and origin.partition(b"://")[2] != host):
        return "Origin: other sites' pages may not call this server; call it from your backend"
    return None
