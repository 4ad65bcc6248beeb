"""Wires the store, the engine, the runtime and the server into one daemon."""

import asyncio
import dataclasses
import fcntl
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from brokerd import ports, systemd
from brokerd.activation.activator import Activator
from brokerd.activation.programs import Programs
from brokerd.activation.relays import Relays
from brokerd.admin import cluster, rights, status, views
from brokerd.admin.backups import Backups
from brokerd.admin.diagnosis import diagnose
from brokerd.admin.search import repairing, reports
from brokerd.engine.core import Engine
from brokerd.engine.state.entries import MASTER
from brokerd.engine.state.limits import Limits
from brokerd.http.listener import HttpListener, daemon_site, node_site
from brokerd.http.logins import Entrance
from brokerd.links.manager import LinkManager
from brokerd.links.pairing import Pairing
from brokerd.ports import PortError, Ports
from brokerd.runtime.executor import Executor
from brokerd.runtime.replication import ClusterStatus, Replication
from brokerd.runtime.runtime import Runtime, utc_milliseconds
from brokerd.runtime.sessions import ClientSessions
from brokerd.security import identity
from brokerd.security.admin import ADMIN, Admin, write_private
from brokerd.security.certificate import OWN_FILE, CertificateError, ServerCertificate
from brokerd.security.logins import Logins
from brokerd.server.accounts import Accounts
from brokerd.server.connection import ServerState
from brokerd.server.listener import Listener
from brokerd.settings import Address, Settings
from brokerd.sql import startup as tsql
from brokerd.sql.activation import ProcedureLauncher, run_startup_procedures
from brokerd.sqlite.faults import is_full
from brokerd.sqlite.positions import MEMBER_FILE
from brokerd.store import STORE_FILE, Store, StoreError, is_damage
from brokerd.store.backup import AS_COPY, RESTORED
from brokerd.store.files import membership_refusal
from brokerd.tables.files import TablesError
from brokerd.tds.connection import TdsServer
from brokerd.tds.encryption import Contexts
from brokerd.tds.listener import TdsListener
from brokerd_client import AsyncBroker, connect_async
from brokerd_client.address import URL_FILE, format_url
from brokerd_protocol import operations as ops

log = logging.getLogger("brokerd")

_OF_A_NODE = (
    "cluster cluster_key cluster_name cluster_trust_storage node_name failover_timeout".split()
)


class DaemonError(Exception):
    """The daemon cannot start or go on. The message says why, and what to do."""


class Daemon(NamedTuple):
    url: str
    runtime: Runtime
    link: Address | None
    http: Address | None
    tds: Address | None


@asynccontextmanager
async def running(
    settings: Settings, clock: Callable[[], int] = utc_milliseconds
) -> AsyncIterator[Daemon]:
    """A single daemon that serves clients until the block is left."""
    directory = settings.data.absolute()
    with ExitStack() as stack:
        with starting(directory):
            stack.enter_context(lock_directory(directory))
            _require_single(settings, directory)
            bound = stack.enter_context(ports.bound(settings))
        async with serving(settings, bound, clock) as daemon:
            with starting(directory):
                publish_url(settings, bound, str(ports.from_here(bound.clients)))
            log.info("Data is in %s; the URL to connect with is in %s", directory, URL_FILE)
            yield daemon


@asynccontextmanager
async def serving(
    settings: Settings,
    bound: Ports,
    clock: Callable[[], int],
    replication: Replication | None = None,
    on_failure: Callable[[BaseException], None] = lambda error: None,
) -> AsyncIterator[Daemon]:
    """Serves from a locked directory: as a single daemon, or with `replication` as a primary."""
    directory = settings.data.absolute()
    async with AsyncExitStack() as stack:
        with starting(directory):
            certificate = certificate_for(settings, bound)
            context = certificate.new_context() if certificate and settings.has_tls else None
            for port in filter(None, (bound.clients, bound.links, bound.tds, bound.http)):
                ports.listen(port)
            admin = Admin(directory)
            runtime = await stack.enter_async_context(_opened(settings, clock, replication))
        runtime.failure.add_done_callback(lambda failed: on_failure(failed.result()))
        executor, logins = Executor(runtime), Logins()
        sessions = ClientSessions(
            executor, settings.max_open_transactions, settings.max_connections
        )
        accounts = Accounts(runtime, admin, logins)
        shared = ServerState(runtime, sessions, settings, accounts)
        listener = Listener(shared)
        fingerprint = _fingerprint(settings, certificate)
        make_url = partial(format_url, str(ports.from_here(bound.clients)), fingerprint=fingerprint)
        url = make_url(ADMIN, admin.secret, MASTER)
        runtime.tls_expires_at = identity.expiry(certificate.der) if certificate else 0
        runtime.engine.programs.update(settings.programs)

        # The parts stop in the reverse of this order, so readers can finish their work first.
        stack.push_async_callback(listener.close_connections)
        after_last_write = await stack.enter_async_context(AsyncExitStack())
        stack.push_async_callback(runtime.stop)
        with starting(directory):
            sql = tsql.start(executor, directory, settings.max_sql_memory)
        runtime.disk.tables = sql.files
        stack.push_async_callback(sql.stop)
        links = LinkManager(runtime, settings, directory)
        pairing = Pairing(links)
        await _finish_restore(directory, runtime, pairing)
        backups = Backups(runtime, sql.files)
        stack.callback(backups.discard)
        links.start(bound.links)
        stack.push_async_callback(links.stop)
        stack.callback(runtime.on_link_work.clear)
        listener.start(bound.clients, context)
        stack.push_async_callback(listener.stop_serving)
        tds = None
        if bound.tds and certificate:
            contexts, is_local = Contexts.of(certificate.new_context), ports.is_loopback(bound.tds)
            needs_tls = not settings.insecure and (settings.has_tls or not is_local)
            drivers = TdsListener(TdsServer(shared, sql, contexts, needs_tls))
            after_last_write.push_async_callback(drivers.close_connections)
            drivers.start(bound.tds)
            stack.push_async_callback(drivers.stop_serving)
            tds = ports.address_of(bound.tds)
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
        executor.serve(ops.Peek, partial(reports.peek, runtime))
        executor.serve(ops.Find, partial(reports.find, runtime))
        executor.serve(ops.Causes, partial(reports.count_causes, runtime))
        executor.serve(ops.Repair, partial(repairing.repair, executor))
        executor.serve(ops.Status, partial(status.report, runtime))
        executor.serve(ops.Diagnose, partial(diagnose, runtime))
        executor.serve(ops.Backup, backups.begin)
        executor.serve(ops.ReadBackup, backups.read)
        executor.serve(ops.SwitchPrimary, partial(cluster.switch, runtime))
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

        log.info("Listening on %s%s", ports.address_of(bound.clients), ", with TLS" * bool(context))
        if links.listening is not None:
            log.info("Listening for links on %s", links.listening)
        if bound.http is not None:
            tls = certificate.new_context() if certificate and bound.is_https else None
            entrance = Entrance(
                partial(_connect, make_url), accounts.is_right, partial(rights.report, runtime)
            )
            site = daemon_site(runtime, sessions, settings, entrance)
            stack.push_async_callback(HttpListener(bound.http, tls, site).stop)
            log.info(
                "The console is at http%s://%s/", "s" * bound.is_https, ports.from_here(bound.http)
            )
        http = ports.from_here(bound.http) if bound.http else None
        yield Daemon(url, runtime, links.listening, http, tds)


@asynccontextmanager
async def standby_site(
    settings: Settings, bound: Ports, node: ClusterStatus
) -> AsyncIterator[None]:
    """HTTP on a node that is not the primary. A new one has no certificate until it has joined."""
    async with AsyncExitStack() as stack:
        has_certificate = settings.tls_cert or (settings.data / OWN_FILE).exists()
        if bound.http is not None and (has_certificate or not bound.is_https):
            certificate = certificate_for(settings, bound) if bound.is_https else None
            tls, site = (
                certificate.new_context() if certificate else None,
                node_site(node, settings),
            )
            stack.push_async_callback(HttpListener(ports.listen(bound.http).dup(), tls, site).stop)
        yield


async def settle(directory: Path) -> None:
    """Do what a start would do to the files, and serve no one."""
    settings = Settings(data=directory)
    async with AsyncExitStack() as stack:
        with starting(directory):
            _require_single(settings, directory)
            runtime = await stack.enter_async_context(_opened(settings, utc_milliseconds, None))
            stack.push_async_callback(runtime.stop)
            sql = tsql.start(Executor(runtime), directory, settings.max_sql_memory)
        stack.push_async_callback(sql.stop)
        await _finish_restore(
            directory, runtime, Pairing(LinkManager(runtime, settings, directory))
        )
    if runtime.failure.done():
        raise DaemonError(f"The store could not be written: {runtime.failure.result()}.")


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, or a fault ends the runtime."""
    async with running(settings) as daemon, systemd.ready():
        failure = daemon.runtime.failure
        failure.add_done_callback(lambda _: stop.set())
        with daemon.runtime.stalls.watching():
            await stop.wait()
        if failure.done():
            crash(failure.result())
    if failure.done():
        raise DaemonError(f"The last changes could not be written: {failure.result()}.")
    log.info("Stopped")


def crash(fault: BaseException) -> NoReturn:
    """Exit without cleaning up, so that recovery has one path."""
    if is_damage(fault):
        log.critical("The store is damaged: %s. Run `brokerd check`.", fault)
    else:
        log.critical("Stopping after a fault", exc_info=fault)
    logging.shutdown()
    os._exit(70)


@contextmanager
def starting(directory: Path) -> Iterator[None]:
    """Turns what can keep a daemon from starting into a DaemonError."""
    try:
        yield
    except OSError as error:
        cure = "Free some space." if is_full(error) else "Choose another with --data."
        said = f"Cannot use the data directory {directory}: {error.strerror}. {cure}"
        raise DaemonError(said) from None
    except (StoreError, TablesError, CertificateError, PortError) as error:
        raise DaemonError(str(error)) from None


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


def publish_url(settings: Settings, bound: Ports, places: str) -> None:
    directory = settings.data.absolute()
    fingerprint = _fingerprint(settings, certificate_for(settings, bound))
    url = format_url(places, ADMIN, Admin(directory).secret, MASTER, fingerprint)
    try:
        write_private(directory / URL_FILE, url)
    except OSError:
        with suppress(OSError):
            if (directory / URL_FILE).read_bytes().strip() == url.encode():  # as at the last start
                return
        raise


def certificate_for(settings: Settings, bound: Ports) -> ServerCertificate | None:
    if settings.tls_key and not settings.tls_cert:
        raise DaemonError("tls_key is set, but tls_cert is not. Set both.")
    if settings.has_tls or settings.tds or bound.is_https:
        return ServerCertificate(settings, settings.data.absolute())
    if settings.tls_names:
        raise DaemonError("tls_names is set, but nothing is served with TLS. Set tls or tds.")
    return None


def _fingerprint(settings: Settings, certificate: ServerCertificate | None) -> str | None:
    return identity.fingerprint(certificate.der).hex() if certificate and settings.has_tls else None


def _require_single(settings: Settings, directory: Path) -> None:
    if (directory / MEMBER_FILE).exists():
        raise DaemonError(membership_refusal(directory))
    usual = Settings(data=directory)
    for name in _OF_A_NODE:
        if getattr(settings, name) != getattr(usual, name):
            raise DaemonError(
                f"{name} is set, but only a node of a cluster has it. Set cluster too."
            )
    if (directory / URL_FILE).exists() and not (directory / STORE_FILE).exists():
        raise DaemonError(
            f"{directory} has been used, but its {STORE_FILE} is missing. Put it back; or, "
            f"to start empty, delete {URL_FILE} too."
        )


@asynccontextmanager
async def _opened(
    settings: Settings, clock: Callable[[], int], replication: Replication | None
) -> AsyncIterator[Runtime]:
    """The store, with an engine on it. The caller stops the runtime."""
    path = settings.data.absolute() / STORE_FILE
    store, entries = await Store.open(
        path, settings.disk_reserve, is_logged=replication is not None
    )
    try:
        limits = Limits(**{f.name: getattr(settings, f.name) for f in dataclasses.fields(Limits)})
        epoch = secrets.token_bytes(16) if replication is None else replication.epoch
        engine = Engine(store.rows, entries, limits, epoch, clock())
        yield Runtime(
            engine,
            store,
            clock=clock,
            max_unwritten=settings.max_unwritten,
            replication=replication,
        )
    finally:
        await store.close()


async def _finish_restore(directory: Path, runtime: Runtime, pairing: Pairing) -> None:
    """`brokerd restore` leaves a file for each thing that the first start must do."""
    for name, action in ((AS_COPY, pairing.become_copy), (RESTORED, runtime.note_restore)):
        if (directory / name).exists():
            action()
            await runtime.gate.passed()
            (directory / name).unlink()


async def _connect(
    make_url: Callable[[str, str, str], str], user: str, secret: str, database: str
) -> AsyncBroker:
    """Log in to this daemon as any client would, so that the same permissions apply."""
    return await connect_async(make_url(user, secret, database), reconnect_timeout=5)
