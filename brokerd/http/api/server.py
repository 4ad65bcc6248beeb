"""A call's way through the API: its token, its fields and body, its work, and its answer."""

import asyncio
import base64
import codecs
import json
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from urllib.parse import unquote

from aiohttp import web

from brokerd import jsonable
from brokerd.http.api import fields, openapi, sending
from brokerd.http.api.callers import Caller, Callers
from brokerd.http.api.failures import Failure
from brokerd.http.api.fields import Values
from brokerd.http.api.leases import Leases
from brokerd.http.api.routes import DEFAULT_TIMEOUT, ROUTES
from brokerd.http.connections import Connections
from brokerd.runtime.budgets import ALLOWANCE, Budget
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.sessions import ClientSessions
from brokerd.settings import Settings
from brokerd_protocol import errors
from brokerd_protocol.fields import ENCODINGS
from brokerd_protocol.framing import FRAME_ALLOWANCE

PREFIX, DOCUMENT = "/v1/", "/openapi.json"

_HASHED_ON_THE_LOOP = 1024 * 1024
#: Types that are text by their nature, and UTF-8 unless they say otherwise.
_TEXT_TYPES = ("application/json", "application/x-www-form-urlencoded", "text/plain")
#: Charsets that are read as a wider one, as browsers read them.
_SUBSETS = {"ascii": "utf-8", "iso8859-1": "cp1252"}


def secret_of(request: web.Request) -> str:
    """A webhook can often send a secret only as the password in its URL."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(secret).decode().partition(":")[2]
    return secret.strip() if scheme.lower() == "bearer" else ""


class Api:
    def __init__(
        self,
        runtime: Runtime,
        sessions: ClientSessions,
        settings: Settings,
        connections: Connections,
    ) -> None:
        self._runtime, self._settings, self._connections = runtime, settings, connections
        self._callers = Callers(runtime, sessions)
        self._leases = Leases(runtime, settings.idle_transaction_timeout)
        self._budget = Budget(settings.max_pending)  # bodies that arrive, and answers not yet read
        self._detached: set[asyncio.Task[Values]] = set()
        runtime.on_definitions_changed.append(self._callers.end_revoked)

    def routes(self) -> list[web.RouteDef]:
        async def describe(_: web.Request) -> web.Response:
            return web.json_response(openapi.document())

        calls = [web.post(route.path, partial(self._serve, name)) for name, route in ROUTES.items()]
        return [web.get(DOCUMENT, describe), *calls]

    async def stop(self) -> None:
        """Roll the leases back, and answer the calls that wait."""
        self._callers.close()
        if self._detached and not self._runtime.failure.done():
            await asyncio.wait(self._detached, timeout=1)

    async def _serve(self, name: str, request: web.Request) -> web.StreamResponse:
        if (transport := request.transport) is None:
            raise ConnectionResetError
        with ExitStack() as stack:
            try:
                caller = self._callers.find(secret_of(request))
                stack.enter_context(
                    self._connections.in_use(transport, self._settings.max_connections)
                )
                status, answer = 200, await self._call(name, caller, request, stack)
            except (Failure, errors.BrokerError) as error:
                failure = error if isinstance(error, Failure) else Failure(error)
                status, answer = failure.status, failure.answer
                await self._runtime.gate.passed()  # a refusal may tell of a revocation
            content = json.dumps(answer, default=jsonable.as_text).encode() + b"\n"
            response = web.Response(status=status, body=content, content_type="application/json")
            if status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            stack.enter_context(self._holding(len(content)))
            try:
                async with asyncio.timeout(self._settings.unread_timeout):
                    await response.prepare(request)
                    await response.write_eof()
            except TimeoutError:
                transport.abort()
            return response

    async def _call(
        self, name: str, caller: Caller, request: web.Request, stack: ExitStack
    ) -> Values:
        route, leases, lease = ROUTES[name], self._leases, request.match_info.get("id", "")
        _require_utf8(request.rel_url.raw_query_string)
        query = fields.read_query(route.query, request.query.items())
        content = await self._read(request, route.body is None, stack)
        if route.body is None:
            op: Values = sending.as_fields(query) | {
                "body": content,
                "encoding": _encoding(request),
            }
            key = await _key(request, content)
            if name != "request":
                return await sending.send(caller, op | {"op": name}, key)
            asked = await sending.ask(caller, op, op.pop("timeout", DEFAULT_TIMEOUT), key)
            waiting = sending.await_reply(caller, asked)
            return await (self._to_the_end(waiting) if key and not asked.is_repeated else waiting)
        if openapi.KEY_HEADER in request.headers and name == "receive":
            raise errors.InvalidArgument(f"receive takes no {openapi.KEY_HEADER}. Leave it out.")
        body = fields.read_json(route.body, content)
        if name == "receive":
            self._require_room(0)
            return await leases.receive(caller, query)
        if name == "commit":
            return await self._to_the_end(leases.commit(caller, lease, body, len(content)))
        if name == "rollback":
            return await self._to_the_end(leases.rollback(caller, lease, body))
        return await self._to_the_end(leases.extend(caller, lease, query))

    async def _to_the_end(self, work: Coroutine[object, None, Values]) -> Values:
        """The work goes on if its caller hangs up, so that a repeated call finds its outcome."""

        def forget(done: asyncio.Task[Values]) -> None:
            self._detached.discard(done)
            if not done.cancelled():
                done.exception()

        self._detached.add(task := asyncio.create_task(work))
        task.add_done_callback(forget)
        return await asyncio.shield(task)

    async def _read(self, request: web.Request, is_message: bool, stack: ExitStack) -> bytes:
        """JSON has room for the largest body as base64."""
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            said = "The API takes no Content-Encoding. Leave it out, and send the body as it is."
            raise Failure(errors.InvalidArgument(said), 415)
        largest = self._settings.max_body
        limit = largest if is_message else largest * 4 // 3 + FRAME_ALLOWANCE
        pieces: list[bytes] = []
        size = 0
        try:
            while max(size, request.content_length or 0) <= limit:
                async with asyncio.timeout(self._settings.client_timeout):
                    if not (piece := await request.content.readany()):
                        return b"".join(pieces)
                size += len(piece)
                if size > ALLOWANCE:
                    self._require_room(size)
                stack.enter_context(self._holding(len(piece)))
                pieces.append(piece)
        except TimeoutError:
            raise errors.InvalidArgument(
                "The request's body stopped arriving. Send it again."
            ) from None
        except web.RequestPayloadError:
            raise errors.InvalidArgument(
                "The request's body cannot be decoded. Check its headers."
            ) from None
        raise errors.body_too_large(max(size, request.content_length or 0), limit)

    def _require_room(self, own: int) -> None:
        if self._budget.used - own > self._budget.limit:
            raise errors.daemon_busy(self._budget.limit)

    @contextmanager
    def _holding(self, size: int) -> Iterator[None]:
        self._budget.used += size
        try:
            yield
        finally:
            self._budget.used -= size


def _require_utf8(query: str) -> None:
    """aiohttp would put U+FFFD for each other byte, so that different names became one."""
    try:
        unquote(query, errors="strict")
    except UnicodeError:
        raise errors.InvalidArgument("The query is not UTF-8. Encode its values so.") from None


def _encoding(request: web.Request) -> str | None:
    """A body in a charset that messages cannot declare goes as plain bytes."""
    if request.charset is None:
        return "utf-8" if request.content_type in _TEXT_TYPES else None
    try:
        name = codecs.lookup(request.charset).name
    except (LookupError, ValueError):
        return None
    name = _SUBSETS.get(name, name)
    return name if name in ENCODINGS else None


async def _key(request: web.Request, content: bytes) -> sending.Key | None:
    if (name := request.headers.get(openapi.KEY_HEADER)) is None:
        return None
    if not (0 < len(name) <= openapi.LONGEST_KEY and name.isascii() and name.isprintable()):
        wanted = f"1 to {openapi.LONGEST_KEY} characters of ASCII"
        raise errors.InvalidArgument(f"The {openapi.KEY_HEADER} must have {wanted}.")
    digest = sha256(json.dumps([request.path, sorted(request.query.items())]).encode())
    if len(content) > _HASHED_ON_THE_LOOP:
        await asyncio.to_thread(digest.update, content)
    else:
        digest.update(content)
    return sending.Key(name, digest.digest()[:16])
