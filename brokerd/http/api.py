"""What the console's pages call. Each call is made by the logged-in user's own client.

The token travels in a header and never in a cookie. So no other site can make a browser send it,
and no other port of the same host is given it.
"""

import json
import logging
from datetime import datetime
from typing import Any

from aiohttp import web

from brokerd.http.logins import Login, Logins
from brokerd_client import BrokerError, Message
from brokerd_protocol import errors
from brokerd_protocol.text import decode

log = logging.getLogger("brokerd")

_MOST_ROWS = 2000
_MOST_MESSAGES = 50
_BODY_SHOWN = 2048  # bytes
_MESSAGE_FIELDS = (
    "id dialog group_name sequence type from_service to_service link priority enqueued_at "
    "attempts last_failure status headers"
).split()
_STATUSES: dict[type[BrokerError], int] = {
    errors.LoginFailed: 401,
    errors.PermissionDenied: 403,
    errors.DaemonBusy: 429,
    errors.ConnectionLost: 503,
    errors.TooManyConnections: 503,
}


def error_response(error: BrokerError) -> web.Response:
    return _answer({"error": str(error)}, _STATUSES.get(type(error), 400))


class Api:
    def __init__(self, logins: Logins) -> None:
        self._logins = logins

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/login", self._log_in),
            web.post("/api/logout", self._log_out),
            web.post("/api/database", self._switch),
            web.post("/api/{action:retry|discard|kill}", self._repair),
            web.get("/api/status", self._status),
            web.get("/api/view/{name}", self._view),
            web.get("/api/peek", self._peek),
        ]

    async def _log_in(self, request: web.Request) -> web.Response:
        user, password, database = await _fields(request, user=str, password=str, database=str)
        try:
            token = await self._logins.open(user, password, database)
        except errors.LoginFailed:
            # The name is not logged, as people type their password there by mistake.
            log.warning("A login to the console from %s failed.", request.remote)
            raise
        log.info("User %r logged in to the console from %s.", user, request.remote)
        return _answer({"token": token})

    async def _log_out(self, request: web.Request) -> web.Response:
        await self._logins.close(_token(request))
        return _answer({})

    async def _switch(self, request: web.Request) -> web.Response:
        login = await self._login(request)
        (database,) = await _fields(request, database=str)
        await self._logins.switch(login, database)
        return _answer({})

    async def _repair(self, request: web.Request) -> web.Response:
        login, action = await self._login(request), request.match_info["action"]
        (number,) = await _fields(request, id=int)
        await getattr(login.broker, action)(number)
        log.info("User %r ran `%s %d` in the console.", login.user, action, number)
        return _answer({})

    async def _status(self, request: web.Request) -> web.Response:
        return _answer(await (await self._login(request)).broker.status())

    async def _view(self, request: web.Request) -> web.Response:
        broker = (await self._login(request)).broker
        where: dict[str, Any] = dict(request.query)
        limit, offset = where.pop("limit", "100"), where.pop("offset", "0")
        if "body_limit" in where or not all(n.isdecimal() and len(n) < 10 for n in (limit, offset)):
            raise errors.InvalidArgument("Give 'limit' and 'offset' as numbers, and only columns.")
        rows = await broker.view(
            request.match_info["name"],
            limit=min(int(limit), _MOST_ROWS),
            offset=int(offset),
            body_limit=_BODY_SHOWN + 1,
            **where,
        )
        for row in rows:
            if row.get("message_body") is not None:
                row["message_body"] = _body(row["message_body"], row.get("encoding"))
        return _answer(rows)

    async def _peek(self, request: web.Request) -> web.Response:
        broker, query = (await self._login(request)).broker, request.query
        found = await broker.peek(
            query.get("queue", ""), top=_MOST_MESSAGES, dialog=query.get("dialog")
        )
        return _answer([_message(message) for message in found])

    async def _login(self, request: web.Request) -> Login:
        return await self._logins.find(_token(request))


def _token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


async def _fields(request: web.Request, **kinds: type) -> list[Any]:
    try:
        # A form on another site cannot send this type.
        sent = await request.json() if request.content_type == "application/json" else None
        json.dumps(sent, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, LookupError, RecursionError):
        sent = None
    if not isinstance(sent, dict) or any(type(sent.get(n)) is not k for n, k in kinds.items()):
        raise errors.InvalidArgument(f"Send application/json with: {', '.join(kinds)}.")
    return [sent[name] for name in kinds]


def _message(message: Message) -> dict[str, Any]:
    described = {field: getattr(message, field) for field in _MESSAGE_FIELDS}
    try:
        text = message.text
    except UnicodeError:
        return described | {"body": _body(message.body, None)}
    return described | {"body": text[:_BODY_SHOWN] + "…" * (len(text) > _BODY_SHOWN)}


def _body(body: bytes, encoding: str | None) -> str:
    is_cut = len(body) > _BODY_SHOWN
    for spare in range(4 if is_cut else 1):  # the cut may have split a character
        try:
            return decode(body[: _BODY_SHOWN - spare], encoding) + "…" * is_cut
        except UnicodeError:
            continue
    return f"0x{body[:_BODY_SHOWN].hex()}" + "…" * is_cut


def _answer(value: object, status: int = 200) -> web.Response:
    # Headers may hold NaN or Infinity, which JSON lacks.
    plain = json.loads(
        json.dumps(value, default=_plain, skipkeys=True), parse_constant=str, parse_int=_exact
    )
    return web.json_response(plain, status=status)


def _exact(digits: str) -> int | str:
    """A large integer goes as text, since JavaScript would round it."""
    return int(digits) if abs(int(digits)) < 2**53 else digits


def _plain(value: object) -> str:
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    return value.isoformat() if isinstance(value, datetime) else str(value)
