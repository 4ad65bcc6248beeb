"""The HTTP server: its routes, and the checks that every request passes."""

import asyncio
import hmac
import ipaddress
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.resources import files
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from brokerd.admin.status import find_problems
from brokerd.http import console, metrics
from brokerd.http.api import server as api
from brokerd.http.connections import Connections
from brokerd.http.logins import Entrance, Logins
from brokerd.runtime.replication import ClusterStatus
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.sessions import ClientSessions
from brokerd.settings import Address, Settings
from brokerd_client import BrokerError

log = logging.getLogger("brokerd")

#: These reveal nothing, so any host name may ask. So may whoever has a token for the API.
_PUBLIC = ("/healthz", "/primary", api.DOCUMENT)
_MAX_REQUEST = 256 * 1024  # from the console
_KEEP_ALIVE = 75
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "brokerd",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def for_daemon(
    runtime: Runtime,
    sessions: ClientSessions,
    settings: Settings,
    entrance: Entrance,
    connections: Connections,
) -> AsyncIterator[web.Server]:
    """Yields the protocol factory for accepted connections."""

    async def health(_: web.Request) -> web.Response:
        if runtime.failure.done() or find_problems(runtime):
            return web.Response(status=503, text="unhealthy: run `brokerd status` to see why\n")
        return web.Response(text="ok\n")

    async def role(_: web.Request) -> web.Response:
        is_leaving = runtime.replication is not None and not runtime.replication.status.is_primary
        if runtime.failure.done() or is_leaving:
            return web.Response(status=503, text="stopping\n")
        return web.Response(text="primary\n")

    scraping = asyncio.Lock()

    async def render() -> bytes:
        async with scraping:  # so that scrapers take one thread between them
            return await asyncio.to_thread(metrics.render, await metrics.read(runtime))

    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.shield(render())
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    logins = Logins(entrance, lambda: runtime.now() / 1000)
    calls = api.Api(runtime, sessions, settings, connections)
    routes = [web.get("/healthz", health), web.get("/primary", role), web.get("/metrics", scrape)]
    routes += [web.get("/", _file), web.get("/static/{name}", _file)]
    routes += [*console.Console(logins).routes(), *calls.routes()]
    reaping = asyncio.create_task(logins.reap())
    try:
        async with _serving(settings, routes) as server:
            try:
                yield server
            finally:
                await calls.stop()
    finally:
        reaping.cancel()
        await logins.close_all()


def for_standby(node: ClusterStatus, settings: Settings) -> AbstractAsyncContextManager[web.Server]:
    async def health(_: web.Request) -> web.Response:
        if node.problems:
            return web.Response(status=503, text="unhealthy: see this node's log for why\n")
        return web.Response(text="ok\n")

    async def scrape(_: web.Request) -> web.Response:
        body = metrics.render(metrics.read_standby(node))
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def decline(_: web.Request) -> web.Response:
        return web.Response(status=503, text="standby: only the cluster's primary serves this\n")

    routes = [web.get("/healthz", health), web.get("/metrics", scrape)]
    return _serving(settings, [*routes, web.route("*", "/{path:.*}", decline)])


@asynccontextmanager
async def _serving(settings: Settings, routes: list[web.RouteDef]) -> AsyncIterator[web.Server]:
    app = web.Application(middlewares=[_guard(settings)], client_max_size=_MAX_REQUEST)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(routes)
    # aiohttp would log the bytes of a malformed request, which may hold a password.
    silent = logging.Logger("brokerd.http", logging.CRITICAL + 1)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=silent,
        shutdown_timeout=1,
        keepalive_timeout=_KEEP_ALIVE,
        auto_decompress=False,  # aiohttp takes gzip that was cut short for a whole body
        handler_cancellation=True,  # so that a long poll whose caller has gone takes nothing
    )
    await runner.setup()
    try:
        assert runner.server is not None
        yield runner.server
    finally:
        await runner.cleanup()


async def _file(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    kind = _TYPES.get(name.rpartition(".")[2])
    if name not in _FILES or kind is None:
        raise web.HTTPNotFound
    return web.Response(body=_FILES[name], content_type=kind, charset="utf-8")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _guard(settings: Settings) -> Middleware:
    names = {"localhost", *(settings.http_names or ())}
    if isinstance(settings.http, Address):
        names.add(settings.http.host.lower())

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "localhost").lower()
        is_guarded = request.path == "/metrics" and settings.metrics_token is not None
        if is_guarded and not _has_token(request, settings.metrics_token or ""):
            text = "Send the setting metrics_token as a bearer token.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        is_open = is_guarded or request.path in _PUBLIC or request.path.startswith(api.PREFIX)
        if not (is_open or _is_ours(host, names)):
            text = "brokerd does not answer to this host name. Add it to the setting http_names.\n"
            return web.Response(status=421, text=text)
        origin = request.headers.get("Origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            text = "Requests from other sites are refused. A proxy must pass on the Host header.\n"
            return web.Response(status=403, text=text)
        try:
            return await handler(request)
        except BrokerError as error:
            return console.error_response(error)
        except (web.HTTPException, ConnectionError):
            raise
        except web.RequestPayloadError:
            raise web.HTTPBadRequest from None
        except Exception:
            log.exception("An HTTP request failed unexpectedly")
            return web.Response(status=500, text="The daemon met a fault. See its log.\n")

    return guard


def _has_token(request: web.Request, token: str) -> bool:
    return hmac.compare_digest(api.secret_of(request).encode(errors="replace"), token.encode())


def _is_ours(host: str, names: set[str]) -> bool:
    """Against DNS rebinding: accepts only the configured host names, and IP addresses."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or ipaddress.ip_address(name) is not None
    except ValueError:
        return False
