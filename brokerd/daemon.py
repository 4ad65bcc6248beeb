"""Wires the store, the engine, the runtime and the server into one daemon."""

import asyncio
import dataclasses
import fcntl
import ipaddress
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from brokerd import systemd
from brokerd.activation.activator import Activator
from brokerd.activation.programs import Programs
from brokerd.activation.relays import Relays
from brokerd.admin import status, views
from brokerd.admin.backups import Backups
from brokerd.admin.diagnosis import diagnose
from brokerd.engine.core import Engine
from brokerd.engine.state.entries import MASTER
from brokerd.engine.state.limits import Limits
from brokerd.http.listener import HttpListener
from brokerd.links.manager import LinkManager
from brokerd.links.pairing import Pairing
from brokerd.runtime.executor import Executor
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.sessions import ClientSessions
from brokerd.security import identity
from brokerd.security.admin import ADMIN, Admin, write_private
from brokerd.security.certificate import CertificateError, ServerCertificate
from brokerd.security.logins import Logins
from brokerd.server.accounts import Accounts
from brokerd.server.connection import ServerState
from brokerd.server.listener import Listener
from brokerd.settings import DEFAULT_HTTP, Address, Settings, parse
from brokerd.sql import startup as tsql
from brokerd.sql.activation import ProcedureLauncher, run_startup_procedures
from brokerd.sqlite.faults import is_full
from brokerd.store import STORE_FILE, Store, StoreError, is_damage
from brokerd.store.backup import AS_COPY, RESTORED
from brokerd.tables.files import TablesError
from brokerd.tds.connection import TdsServer
from brokerd.tds.encryption import Contexts
from brokerd.tds.listener import TdsListener
from brokerd_client import AsyncBroker, connect_async
from brokerd_client.address import URL_FILE, format_url
from brokerd_protocol import operations as ops

log = logging.getLogger("brokerd")

_BACKLOG = 1024


class DaemonError(Exception):
    """The daemon cannot start or go on. The message says why, and what to do."""


class Daemon(NamedTuple):
    url: str
    runtime: Runtime
    link: Address | None
    http: Address | None
    tds: Address | None


def utc_milliseconds() -> int:
    return time.time_ns() // 1_000_000


@asynccontextmanager
async def running(
    settings: Settings, clock: Callable[[], int] = utc_milliseconds
) -> AsyncIterator[Daemon]:
    """A daemon that serves clients until the block is left."""
    directory = settings.data.absolute()
    async with AsyncExitStack() as stack:
        try:
            stack.enter_context(lock_directory(directory))
            certificate = _certificate(settings, directory)
            context = (
                certificate.new_context()
                if certificate and (settings.tls or settings.tls_cert)
                else None
            )
            bound = stack.enter_context(
                _bind(settings.listen, "--listen", not (context or settings.insecure))
            )
            for_links = settings.link and stack.enter_context(_bind(settings.link, "--link", False))
            for_tds = settings.tds and stack.enter_context(_bind(settings.tds, "--tds", False))
            for_http = _bind_http(settings, stack)
            if (directory / URL_FILE).exists() and not (directory / STORE_FILE).exists():
                raise DaemonError(
                    f"{directory} has been used, but its {STORE_FILE} is missing. Put it back; or, "
                    f"to start empty, delete {URL_FILE} too."
                )
            store, entries = await Store.open(directory / STORE_FILE, settings.disk_reserve)
            stack.push_async_callback(store.close)
            admin = Admin(directory)
        except OSError as error:
            raise _unusable(directory, error) from None
        except (StoreError, CertificateError) as error:
            raise DaemonError(str(error)) from None
        limits = Limits(**{f.name: getattr(settings, f.name) for f in dataclasses.fields(Limits)})
        runtime = Runtime(
            Engine(store.rows, entries, limits, secrets.token_bytes(16), clock()),
            store,
            clock=clock,
            max_unwritten=settings.max_unwritten,
        )
        executor, logins = Executor(runtime), Logins()
        sessions = ClientSessions(
            executor, settings.max_open_transactions, settings.max_connections
        )
        accounts = Accounts(runtime, admin, logins)
        shared = ServerState(runtime, sessions, settings, accounts)
        listener = Listener(shared)
        address = Address(*bound.getsockname()[:2])
        fingerprint = (
            identity.fingerprint(certificate.der).hex() if certificate and context else None
        )
        make_url = partial(format_url, str(_reachable(address)), fingerprint=fingerprint)
        url = make_url(ADMIN, admin.secret, MASTER)
        runtime.tls_expires_at = identity.expiry(certificate.der) if certificate else 0
        runtime.engine.programs.update(settings.programs)

        # The parts stop in the reverse of this order, so readers can finish their work first.
        stack.push_async_callback(listener.close_connections)
        after_last_write = await stack.enter_async_context(AsyncExitStack())
        stack.push_async_callback(runtime.stop)
        try:
            sql = tsql.start(executor, directory, settings.max_sql_memory)
        except TablesError as error:
            raise DaemonError(str(error)) from None
        runtime.disk.tables = sql.files
        stack.push_async_callback(sql.stop)
        links = LinkManager(runtime, settings, directory)
        pairing = Pairing(links)
        await _finish_restore(directory / AS_COPY, pairing.become_copy, runtime)
        await _finish_restore(directory / RESTORED, runtime.note_restore, runtime)
        backups = Backups(runtime, sql.files)
        stack.callback(backups.discard)
        links.start(for_links or None)
        stack.push_async_callback(links.stop)
        stack.callback(runtime.on_link_work.clear)
        listener.start(bound, context)
        stack.push_async_callback(listener.stop_serving)
        tds = None
        if for_tds and certificate:
            contexts, needs_tls = (
                Contexts.of(certificate.new_context),
                _tds_needs_tls(settings, for_tds),
            )
            drivers = TdsListener(TdsServer(shared, sql, contexts, needs_tls))
            after_last_write.push_async_callback(drivers.close_connections)
            drivers.start(for_tds)
            stack.push_async_callback(drivers.stop_serving)
            tds = Address(*for_tds.getsockname()[:2])
            log.info("Listening for drivers on %s%s", tds, ", which must use TLS" * needs_tls)
        programs = Programs(settings.programs, logins, make_url)
        activator = Activator(runtime, [ProcedureLauncher(sql), programs])
        stack.push_async_callback(activator.stop)
        relays = Relays(runtime, logins, admin.secret, make_url)
        relays.start(settings.outboxes)
        stack.push_async_callback(relays.stop)
        stack.callback(sessions.stop_blaming)

        # The operations that do I/O. engine/operations.py has the rest, and who may ask for each.
        executor.serve(ops.Tsql, partial(tsql.join, sql))
        executor.serve(ops.View, partial(views.answer, runtime))
        executor.serve(ops.Peek, partial(views.answer, runtime))
        executor.serve(ops.Status, partial(status.report, runtime))
        executor.serve(ops.Diagnose, partial(diagnose, runtime))
        executor.serve(ops.Backup, backups.begin)
        executor.serve(ops.ReadBackup, backups.read)
        executor.serve(ops.CreateUser, accounts.create_user)
        executor.serve(ops.AlterUser, accounts.alter_user)
        executor.serve(ops.InviteLink, pairing.invite)
        executor.serve(ops.JoinLink, pairing.join)
        executor.serve(ops.CreateLink, pairing.create)
        executor.serve(ops.Certificate, pairing.certificate)
        executor.serve(ops.RotateKey, pairing.rotate_key)
        runtime.on_link_work += [links.pump]
        runtime.on_definitions_changed += [sql.remove_dropped, activator.review]
        stack.callback(runtime.on_definitions_changed.clear)
        runtime.engine.definitions_changed = True  # so that the hooks see what was stored
        runtime.wake_writer()
        run_startup_procedures(sql)

        log.info("Listening on %s%s", address, ", with TLS" * bool(context))
        if links.listening is not None:
            log.info("Listening for links on %s", links.listening)
        http = None
        if for_http is not None:
            http = _reachable(Address(*for_http.getsockname()[:2]))
            web = HttpListener(for_http, runtime, settings, partial(_connect, make_url))
            stack.push_async_callback(web.stop)
            log.info("The console is at http://%s/", http)
        _publish(directory / URL_FILE, url)
        log.info("Data is in %s; the URL to connect with is in %s", directory, URL_FILE)
        yield Daemon(url, runtime, links.listening, http, tds)


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, or a fault ends the runtime."""
    async with running(settings) as daemon, systemd.ready():
        failure = daemon.runtime.failure
        failure.add_done_callback(lambda _: stop.set())
        with daemon.runtime.stalls.watching():
            await stop.wait()
        if failure.done():
            if is_damage(failure.result()):
                log.critical("The store is damaged: %s. Run `brokerd check`.", failure.result())
            else:
                log.critical("Stopping after a fault", exc_info=failure.result())
            logging.shutdown()
            os._exit(70)  # as in a crash, so that recovery has one path
    if failure.done():
        raise DaemonError(f"The last changes could not be written: {failure.result()}.")
    log.info("Stopped")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """The lock has a file of its own: opening the store's by other means drops SQLite's locks."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(directory / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 20).decode(errors="replace").strip()
            raise DaemonError(
                f"The data directory {directory} is in use by another brokerd (process {holder}). "
                "Stop that one, or choose another with --data."
            ) from None
        with suppress(OSError):  # a full disk must not keep the daemon from draining it
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{os.getpid()}\n".encode())
        yield
    finally:
        os.close(descriptor)


async def _finish_restore(flag: Path, action: Callable[[], None], runtime: Runtime) -> None:
    """`brokerd restore` leaves a file for each thing that the first start must do."""
    if flag.exists():
        action()
        await runtime.gate.passed()
        flag.unlink()


def _unusable(directory: Path, error: OSError) -> DaemonError:
    cure = "Free some space." if is_full(error) else "Choose another with --data."
    return DaemonError(f"Cannot use the data directory {directory}: {error.strerror}. {cure}")


def _publish(path: Path, url: str) -> None:
    try:
        write_private(path, url)
    except OSError as error:
        with suppress(OSError):
            if path.read_bytes().strip() == url.encode():  # the last start wrote the same URL
                return
        raise _unusable(path.parent, error) from None


def _certificate(settings: Settings, directory: Path) -> ServerCertificate | None:
    if settings.tls_key and not settings.tls_cert:
        raise DaemonError("tls_key is set, but tls_cert is not. Set both.")
    if settings.tls or settings.tls_cert or settings.tds:
        return ServerCertificate(settings, directory)
    if settings.tls_names:
        raise DaemonError("tls_names is set, but nothing is served with TLS. Set tls or tds.")
    return None


def _tds_needs_tls(settings: Settings, bound: socket.socket) -> bool:
    is_local = ipaddress.ip_address(bound.getsockname()[0]).is_loopback
    return not settings.insecure and bool(settings.tls or settings.tls_cert or not is_local)


def _bind(wanted: Address, flag: str, only_loopback: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(*wanted, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda info: info[0] != socket.AF_INET)
        if only_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise DaemonError(
                f"{wanted} is beyond loopback, and connections are not encrypted. Pass "
                f"{'--tls, or ' * (flag == '--listen')}--insecure if the network is trusted."
            )
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise DaemonError(
            f"Cannot listen on {wanted}: {error}. Choose another address with {flag}."
        ) from None


def _bind_http(settings: Settings, stack: AsyncExitStack) -> socket.socket | None:
    if isinstance(settings.http, Address):
        return stack.enter_context(_bind(settings.http, "--http", not settings.insecure))
    if settings.http == "auto":
        try:
            return stack.enter_context(_bind(parse("http", DEFAULT_HTTP), "--http", True))
        except DaemonError as error:
            log.warning("Going on without the console, /healthz and /metrics. %s", error)
    return None


async def _connect(
    make_url: Callable[[str, str, str], str], user: str, secret: str, database: str
) -> AsyncBroker:
    """Log in to this daemon as any client would, so that the same permissions apply."""
    return await connect_async(make_url(user, secret, database), reconnect_timeout=5)


def _reachable(address: Address) -> Address:
    return Address(
        {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host), address.port
    )
