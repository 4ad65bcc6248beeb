"""What the console's pages call. Each call is made by the logged-in user's own client.

The token travels in a header and never in a cookie. So no other site can make a browser send it,
and no other port of the same host is given it.
"""

import asyncio
import json
import logging
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from brokerd.http.logins import Login, Logins
from brokerd_client import AsyncBroker, BrokerError, Message
from brokerd_client.internal import ask_async, search_async, searching
from brokerd_client.options import SearchFilters
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame
from brokerd_protocol.text import decode

log = logging.getLogger("brokerd")

_MOST_ROWS = 2000
_MOST_MESSAGES = 50
_MOST_FOUND = 100
_MOST_CAUSES = 20
_BODY_SHOWN, _WHOLE_BODY = 2048, 1024 * 1024  # bytes in a list, and on a message's own page
_SENT_TEXTS = ("from", "to", "type", "contract", "group", "body")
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


class Console:
    def __init__(self, logins: Logins) -> None:
        self._logins = logins

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/login", self._log_in),
            web.post("/api/logout", self._log_out),
            web.post("/api/database", self._switch),
            web.post("/api/{action:retry|discard|kill}", self._act),
            web.post("/api/repair", self._repair),
            web.post("/api/{action:redirect|purge}", self._sweep),
            web.post("/api/send", self._send),
            web.post("/api/find", self._find),
            web.post("/api/causes", self._causes),
            web.get("/api/rights", self._rights),
            web.get("/api/status", self._status),
            web.get("/api/view/{name}", self._view),
            web.get("/api/peek", self._peek),
        ]

    async def _log_in(self, request: web.Request) -> web.Response:
        user, password, database = await _fields(request, user=str, password=str, database=str)
        try:
            # Hanging up must not free a guesser's place in line.
            token = await asyncio.shield(self._logins.open(user, password, database))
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
        login = await self._logins.find(_token(request))
        (database,) = await _fields(request, database=str)
        await self._logins.broker(login, database)
        login.database = database
        return _answer({})

    async def _rights(self, request: web.Request) -> web.Response:
        login = await self._logins.find(_token(request))
        return _answer(await self._logins.entrance.rights(login.user, _database(request, login)))

    async def _act(self, request: web.Request) -> web.Response:
        broker, action = await self._broker(request), request.match_info["action"]
        (number,) = await _fields(request, id=int)
        await self._note(request, f"{action} {number}")
        await getattr(broker, action)(number)
        return _answer({})

    async def _repair(self, request: web.Request) -> web.Response:
        """One slice. The page asks for the next with the `next` that it is given."""
        broker, (action, going) = (
            await self._broker(request),
            await _fields(request, action=str, next=dict),
        )
        asked = list(op := await _filters(request))
        try:
            after, held_back = (
                going.get("after"),
                list(map(bytes.fromhex, going.get("held_back", ()))),
            )
            op |= {"after": after and bytes.fromhex(after), "held_back": held_back}
        except (TypeError, ValueError):
            raise errors.InvalidArgument("'next' must come from the previous slice.") from None
        op |= {"op": "repair", "action": action, "before": going.get("before")}
        if not going.get("dry_run") and after is None:
            await self._note(request, f"{action[:16]!r} by {', '.join(map(repr, asked))}")
        page = await ask_async(broker, op | {"dry_run": going.get("dry_run", False)})
        after, held_back = page.pop("after"), [one.hex() for one in page.pop("held_back")]
        going = going | {
            "after": after and after.hex(),
            "before": page["before"],
            "held_back": held_back,
        }
        return _answer(page | {"next": after and going})

    async def _sweep(self, request: web.Request) -> web.StreamResponse:
        """Its answer is a line of JSON for each report of progress, and then the counts."""
        broker, action = await self._broker(request), request.match_info["action"]
        old, new, dry_run = await _fields(request, old=str, new=str, dry_run=bool)
        reports = asyncio.Queue[object]()

        async def run() -> None:
            options: dict[str, Any] = {
                "dry_run": dry_run,
                "progress": lambda done: reports.put_nowait({"progress": done}),
            }
            try:
                if action == "redirect":
                    reports.put_nowait({"counts": await broker.redirect(old, new, **options)})
                else:
                    reports.put_nowait({"counts": await broker.purge(to_service=old, **options)})
            except BrokerError as error:
                reports.put_nowait({"error": str(error)})
            finally:
                reports.put_nowait(None)

        if not dry_run:
            await self._note(request, f"{action} for {old!r}")
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run())
            while (report := await reports.get()) is not None:
                with suppress(ConnectionError):
                    await response.write(json.dumps(report, default=_plain).encode() + b"\n")
        return response

    async def _send(self, request: web.Request) -> web.Response:
        broker, kinds = await self._broker(request), dict.fromkeys(_SENT_TEXTS, str)
        source, target, kind, contract, group, body, headers = await _fields(
            request, **kinds, headers=dict
        )
        options: dict[str, Any] = {
            "type": kind,
            "contract": contract,
            "target_group": group,
            "headers": headers,
        }
        await self._note(request, f"post to {target!r}")
        async with broker.transaction() as tx:
            await tx.post(
                source, target, body, **{name: one for name, one in options.items() if one}
            )
        return _answer({})

    async def _find(self, request: web.Request) -> web.Response:
        broker = await self._broker(request)
        limit, offset, is_whole = await _fields(request, limit=int, offset=int, is_whole=bool)
        shown = _WHOLE_BODY if is_whole else _BODY_SHOWN
        limit = 1 if is_whole else min(limit, _MOST_FOUND)
        op = await _filters(request) | {"offset": offset, "body_limit": shown}
        rows = await search_async(broker, searching.find, op, limit, None)
        for row in rows:
            if (body := row["body"]) is not None:
                text = f"0x{body.hex()}" if row["text"] is None else row["text"]
                row["body"] = text + "…" * (len(body) < row["size"])
            del row["text"]
        return _answer(rows)

    async def _causes(self, request: web.Request) -> web.Response:
        broker, filters = await self._broker(request), await _filters(request)
        rows = await search_async(broker, searching.count_causes, filters, None)
        total = sum(row["messages"] for row in rows)
        own = sum(row["messages"] for row in rows if row["cause"] is not None)
        stopped = sum(row["stopped"] for row in rows)
        counts = {"kinds": len(rows), "total": total, "own": own, "stopped": stopped}
        return _answer(counts | {"causes": rows[:_MOST_CAUSES]})

    async def _status(self, request: web.Request) -> web.Response:
        return _answer(await (await self._broker(request)).status())

    async def _view(self, request: web.Request) -> web.Response:
        broker = await self._broker(request)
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
        broker, query = await self._broker(request), request.query
        found = await broker.peek(
            query.get("queue", ""), top=_MOST_MESSAGES, dialog=query.get("dialog")
        )
        return _answer([_message(message) for message in found])

    async def _broker(self, request: web.Request) -> AsyncBroker:
        login = await self._logins.find(_token(request))
        return await self._logins.broker(login, _database(request, login))

    async def _note(self, request: web.Request, action: str) -> None:
        login = await self._logins.find(_token(request))
        place = _database(request, login)
        log.info("User %r asked for %s in the console, in database %r.", login.user, action, place)


def _database(request: web.Request, login: Login) -> str:
    """Each request names its own, so that two tabs of one login cannot disturb each other."""
    named = request.headers.get("Brokerd-Database")
    return login.database if named is None else unquote(named.encode(errors="replace").decode())


async def _filters(request: web.Request) -> Frame:
    (filters,) = await _fields(request, filters=dict)
    try:
        return searching.read_filters(filters, [*SearchFilters.__annotations__, "id_ranges"])
    except TypeError as error:
        raise errors.InvalidArgument(str(error)) from None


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
