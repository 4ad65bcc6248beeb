"""A node's life: it joins, follows the log as a standby, claims it, and serves as the primary.

A node is the primary at most once. After that, its process starts afresh.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from brokerd import daemon, ports
from brokerd.cluster import errors, membership, roster, snapshots
from brokerd.cluster import log as cluster_log
from brokerd.cluster.errors import ClusterError, Unavailable, Unfit
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind, Log, Overview, Report
from brokerd.cluster.membership import Membership
from brokerd.cluster.primary import Primary
from brokerd.cluster.standby import PAUSE_AFTER_FAULT, POLL, Standby
from brokerd.cluster.writer import LogWriter, beat_interval
from brokerd.runtime.replication import ClusterStatus, Deposed
from brokerd.runtime.runtime import Runtime
from brokerd.security.certificate import CertificateError
from brokerd.settings import Settings
from brokerd.sqlite import faults
from brokerd.store import STORE_FILE, replica
from brokerd.tables import files as table_files
from brokerd_protocol.errors import BrokerError

log = logging.getLogger("brokerd")

_VERSION = version("brokerd")
_BEHIND = "This node is more than failover_timeout behind the log, and cannot take over yet."


class _Stopping(Exception):
    pass


def _is_for_want_of_space(error: BaseException | None) -> bool:
    return error is not None and (faults.is_full(error) or _is_for_want_of_space(error.__context__))


class Node:
    def __init__(
        self,
        settings: Settings,
        source: Log,
        key: ClusterKey,
        stop: asyncio.Event,
        clock: Callable[[], int],
    ) -> None:
        self._settings, self._log, self._key = settings, source, key
        self._stop, self._clock, self._timeout = stop, clock, settings.failover_timeout
        self._directory, self._loop = settings.data.absolute(), asyncio.get_running_loop()
        self.status = ClusterStatus(settings.cluster_name)
        #: Set to what must end the process at once. Its memory and its role are then suspect.
        self.failure: asyncio.Future[BaseException] = self._loop.create_future()
        self.runtime: Runtime | None = None  # once it serves
        self._writer: LogWriter | None = None  # once it has claimed the log
        self._successor: asyncio.Future[str] = self._loop.create_future()  # "" for any standby
        self._snapshotter = snapshots.Snapshotter(source, key, self._directory, self.status)
        self._secrets = b""  # as they are sealed in the log's database
        self._published: tuple[object, ...] = ()
        self._started_at = self._loop.time()

    async def run(self, is_first_start: bool) -> None:
        """Returns once it has been stopped, or has handed over. Raises a DaemonError.

        Only a first start is refused for the state of PostgreSQL. A later one waits for the cure.
        """
        try:
            with daemon.starting(self._directory), ExitStack() as stack, suppress(_Stopping):
                stack.enter_context(daemon.lock_directory(self._directory))
                self._ports = stack.enter_context(ports.bound(self._settings))
                self._note_addresses()
                await self._join(is_first_start)
                async with self._running(self._keep_reporting()):
                    with suppress(_Stopping):
                        await self._take_over_and_serve()
                await self._say_goodbye()
        except (ClusterError, Unfit) as error:
            raise daemon.DaemonError(self.explain(error)) from None
        finally:
            await self._log.close()

    def explain(self, error: Exception) -> str:
        """After a halt, an operator must find the node that came furthest."""
        position = isinstance(error, errors.Halted) and replica.position_of(self._directory)
        return f"{error} This node is at position {position.number}." if position else str(error)

    def switch(self, node: str) -> None:
        roster.check_successor(self.status.nodes, node)
        if node != self.status.node and not self._successor.done():
            self._successor.set_result(node)

    async def _switch_on_request(self, node: str) -> None:
        with suppress(Unavailable):  # the node may have started since the last report
            self.status.nodes = roster.nodes_of(await self._log.survey(None), self._key)
        self.switch(node)

    def _note_addresses(self) -> None:
        """The sockets are closed before the last report."""
        settings, (clients, links, *_) = self._settings, self._ports
        self.status.node = roster.node_name(settings, ports.address_of(clients))
        self._own_address = str(ports.from_here(clients))
        self._address, self._link_address = str(ports.from_afar(clients, settings.listen)), None
        if links and settings.link:
            self._link_address = str(ports.from_afar(links, settings.link))

    async def _join(self, is_first_start: bool) -> None:
        directory, member = self._directory, Membership.read(self._directory)
        if not member and ((directory / STORE_FILE).exists() or table_files.paths_in(directory)):
            raise ClusterError(
                f"{directory} has a single daemon's data. Make a cluster of it with `brokerd "
                "cluster init`, or give this node an empty directory."
            )
        async with AsyncExitStack() as stack:
            with suppress(CertificateError):  # the cluster may have a newer one
                site = daemon.standby_site(self._settings, self._ports, self.status)
                await stack.enter_async_context(site)
            overview = await self._first_survey(is_first_start)
        if member is not None and member.cluster != overview.cluster:
            raise errors.foreign(directory)
        membership.open_secrets(self._key, overview.secrets)  # which proves the key
        self._member = member or Membership.enter(directory, overview.cluster)
        snapshots.tidy(directory)
        self._take_in(overview)
        daemon.certificate_for(self._settings, self._ports)  # so that a takeover will not fail
        terms = self._log, self._key, overview.cluster, directory, self.status, self._snapshotter
        self._standby = Standby(*terms, self._check_stop)
        log.info("The node %r is a standby of the cluster %r.", self.status.node, self.status.name)

    async def _first_survey(self, is_first_start: bool) -> Overview:
        while True:
            self._check_stop()
            try:
                return await self._log.survey(None)
            except Unavailable as error:
                if is_first_start and isinstance(error, Unfit):
                    raise
                self.status.note("log", error)
                await asyncio.sleep(PAUSE_AFTER_FAULT)

    async def _take_over_and_serve(self) -> None:
        async with AsyncExitStack() as beats:
            async with AsyncExitStack() as stack:
                site = daemon.standby_site(self._settings, self._ports, self.status)
                await stack.enter_async_context(site)
                stack.push_async_callback(self._standby.close)
                writer = self._writer = await self._standby.claim(self._timeout)
                primary = Primary(writer, self.status, self._timeout, self._switch_on_request)
                await beats.enter_async_context(self._running(writer.beat(primary.check_disk)))
                with primary.writing():
                    await self._standby.reach(writer.claimed_at)
            try:
                await self._serve(primary)
            except daemon.DaemonError as error:
                if not _is_for_want_of_space(error):
                    raise
                self._fail(Deposed(str(error)))  # as a standby, it waits for room
                return
        successor = self._successor.result() if self._successor.done() else ""
        try:
            await writer.mark(Kind.RESIGNATION, successor.encode())
        except Exception as error:
            self._fail(error)
        else:
            log.info("Handed over to %s.", repr(successor) if successor else "any standby")

    async def _serve(self, primary: Primary) -> None:
        terms = self._settings, self._ports, self._clock, primary, self._fail
        async with daemon.serving(*terms) as served:
            self.runtime, self._snapshotter.still = served.runtime, primary.between_batches
            self.status.is_primary = True
            log.info("The node %r is the primary.", self.status.node)
            await self._report()
            stopping = self._loop.create_task(self._stop.wait())
            either: list[asyncio.Future[Any]] = [stopping, self._successor]
            with served.runtime.stalls.watching():
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            self.status.is_primary = False
            await self._snapshotter.end()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopping

    def _fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
            self.status.is_primary = False
            if self.runtime is not None:
                self.runtime.fail(error)
                self.runtime.store.save_deferred()

    @asynccontextmanager
    async def _running(self, work: Coroutine[None, None, None]) -> AsyncIterator[None]:
        """Endless work for the length of a block. Its exception ends the node."""

        def note_end(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = self._loop.create_task(work)
        task.add_done_callback(note_end)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    # Reports

    async def _keep_reporting(self) -> None:
        while True:
            await self._report()
            await asyncio.sleep(beat_interval(self._timeout))

    async def _report(self) -> None:
        status = self.status
        try:
            overview = await self._log.survey(self._describe())
        except Unavailable as error:
            status.note("reports", None if "log" in status.problems else error)
            return
        status.note("reports", None)
        if overview.cluster != self._member.cluster:
            raise errors.foreign(self._directory)
        self._take_in(overview)
        self._publish_url()
        self._snapshotter.consider(overview)
        if status.is_primary and overview.successor is not None:
            with suppress(BrokerError):
                self.switch(overview.successor)

    async def _say_goodbye(self) -> None:
        if not self.status.problems.keys() & {"log", "reports"}:
            with suppress(Unavailable):
                await self._log.survey(self._describe()._replace(problem=roster.STOPPED))

    def _describe(self) -> Report:
        status, writer = self.status, self._writer
        behind = self._loop.time() - self._standby.caught_up_at
        status.lag = 0.0 if writer or behind < 2 * POLL else behind
        is_behind = status.lag > self._timeout and "log" not in status.problems
        status.note("lag", _BEHIND if is_behind else None)
        return Report(
            name=status.node,
            directory=self._member.directory,
            epoch=writer.epoch.id if writer and status.is_primary else None,
            position=writer.last.number if writer else self._standby.position,
            lag=status.lag,
            format=cluster_log.FORMAT,
            version=_VERSION,
            address=self._address,
            link_address=self._link_address,
            signature=roster.signature(self._key, self._address, self._link_address),
            problem=next(filter(None, map(status.problems.get, ("log", "claim", "lag"))), None),
        )

    def _take_in(self, overview: Overview) -> None:
        if overview.halted is not None:
            raise errors.Halted(overview.halted)
        status = self.status
        status.nodes, status.log_size = roster.nodes_of(overview, self._key), overview.size
        is_taken = self._loop.time() - self._started_at > 2 * roster.GONE_AFTER and any(
            one.name == status.node
            and (one.directory, one.address) != (self._member.directory, self._address)
            for one, _ in overview.nodes
        )
        said = f"Another running node has the name {status.node!r}. Give each its own --node-name."
        status.note("name", said if is_taken else None)
        if overview.secrets != self._secrets and self._writer is None:
            shared = membership.open_secrets(self._key, overview.secrets)
            membership.write_secrets(self._directory, shared)
            self._secrets = overview.secrets
        elif overview.secrets != self._secrets and not self._successor.done():
            log.info("The cluster's secrets have changed, so this node hands over.")
            self._successor.set_result("")

    def _publish_url(self) -> None:
        """admin.url lists every node, so that commands work on any machine, whichever serves."""
        others = [node.address for node in self.status.nodes if node.name != self.status.node]
        places = ",".join(dict.fromkeys([self._own_address, *others]))
        if (places, self._secrets) != self._published:
            with suppress(OSError):  # the next report tries again
                daemon.publish_url(self._settings, self._ports, places)
                self._published = places, self._secrets
