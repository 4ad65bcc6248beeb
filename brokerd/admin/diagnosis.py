"""Finds why messages are stuck. Each finding has a cause, and the command that cures it."""

import shlex
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

from brokerd.admin import outboxes
from brokerd.admin.slices import in_slices
from brokerd.admin.status import HALF_CLOSED_PILE
from brokerd.admin.views.base import moment
from brokerd.engine import permissions, queries
from brokerd.engine.core import Engine
from brokerd.engine.state.dialog_states import HALF_CLOSED, SO
from brokerd.engine.state.entities import DIALOG, PARKED, Endpoint, Group
from brokerd.engine.state.entries import MASTER, Database, DestinationQueue, Queue, Service
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.spelling import nearest
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.transmission import Held
from brokerd.runtime.runtime import Runtime
from brokerd.store.scanner import Stored
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops
from brokerd_protocol.text import counted

_UNREAD_FOR_MS = 10_000
_LONG_LOCK_MS = 30_000
_RECENT_MS = 3600_000
_EXPIRY_WARNING_MS = 30 * 86400_000
_MOST = 20


class Finding(NamedTuple):
    kind: str
    cause: str
    cure: str


async def diagnose(runtime: Runtime, tx: Transaction, op: ops.Diagnose) -> list[dict[str, str]]:
    if (op.from_service is None) != (op.to_service is None) or (op.dialog and op.to_service):
        raise errors.InvalidArgument("Name both services, or one dialog, or nothing.")
    if op.to_service is None and (op.contract or op.user):
        raise errors.InvalidArgument("'contract' and 'user' go with a pair of services.")
    failing, _ = await runtime.scan(lambda scanner: scanner.failing_page(0, 1000))
    letters = await runtime.scan(lambda scanner: scanner.newest_dead_letters(_MOST))
    diagnosis = _Diagnosis(runtime, failing)
    if op.dialog is not None:
        found = list(diagnosis.dialog(queries.find_endpoint(runtime.engine, tx, op.dialog)))
    elif op.to_service is not None:
        found = list(diagnosis.pair(tx.database, op))
    else:
        found = await diagnosis.everything()
        for letter in letters:
            if letter.error_code == errors.DialogFault.CONTRACT_NOT_ACCEPTED:
                found += diagnosis.refused(letter.database_id, letter.to_service, letter.contract)
    findings = dict.fromkeys([*found, *diagnosis.daemon()])
    return [{"kind": kind, "cause": cause, "cure": cure} for kind, cause, cure in findings]


def _cli(database: Database | None, *words: object) -> str:
    place = [] if database is None or database.name == MASTER else ["--database", database.name]
    return shlex.join(["brokerd", *place, *map(str, words)])


class _Diagnosis:
    def __init__(self, runtime: Runtime, failing: list[Stored]) -> None:
        self._runtime = runtime
        self._failing: dict[Queue, list[Stored]] = {}
        for one in failing:
            if service := runtime.engine.catalog.get(Service, one[0].service_id):
                self._failing.setdefault(service.queue, []).append(one)
        self._engine: Engine = runtime.engine

    def daemon(self) -> Iterator[Finding]:
        """Findings about the whole daemon, which every diagnosis includes."""
        engine = self._engine
        if engine.disk_is_low:
            cause = "Free disk space is below disk_reserve, so sends are refused."
            yield Finding("low disk", cause, "Free some space, or receive the waiting messages.")
        for entry in list(engine.prepared.values())[:_MOST]:
            if queries.is_orphan(engine, entry):
                cause = f"A transaction has been in doubt since {moment(entry.prepared_at):%F %T}Z."
                cure = "brokerd resolve --postgres DSN, or --sqlite FILE; after a restore, --moved"
                yield Finding("in doubt", cause, cure)

    async def everything(self) -> list[Finding]:
        engine, found = self._engine, list[Finding]()
        async for destination in in_slices(engine.transmission.destinations.values()):
            if destination.messages:  # or it has gone since
                found += self._destination(destination)
        for peer in engine.links.peers.values():
            found += self._link(peer, None)
        async for database in in_slices(engine.catalog.databases.values()):
            found += self._database(database)
            async for queue in in_slices(database.queues.values()):
                found += self._queue(queue)
            for route in database.routes.values():
                if 0 < route.expires_at <= engine.now:
                    found.append(self._expired(database, route.name))
            if database.dead_letters:
                cause = f"The {database} has {counted(database.dead_letters, 'dead letter')}."
                found.append(Finding("dead letters", cause, _cli(database, "view", "dead_letters")))
        for cause, cure in (*outboxes.problems(self._runtime), *outboxes.refusals(self._runtime)):
            found.append(Finding("outbox", cause, cure))
        return [*found, *self._activity()]

    def _activity(self) -> Iterator[Finding]:
        engine = self._engine
        for user in engine.users.values():
            if user.last_denial is not None and engine.now - user.denied_at < _RECENT_MS:
                yield Finding("missing grant", *user.last_denial)
        for tx in queries.open_transactions(engine):
            if tx.owner is not None and 0 < tx.locked_at < engine.now - _LONG_LOCK_MS:
                yield self._lock(tx)
        yield from self._certificates()

    def pair(self, home: Database, op: ops.Diagnose) -> Iterator[Finding]:
        assert op.from_service is not None and op.to_service is not None
        engine, source = self._engine, home.services.get(op.from_service)
        if source is None:
            yield self._missing(
                home, op.from_service, home.services.spellings.candidates(op.from_service)
            )
            return
        contract = op.contract or system.DEFAULT
        if op.user is not None:
            yield from self._grants(op.user, source, op.to_service)
        group = Group(b"", source.id)
        sender = queries.new_endpoint(engine, source, group, DIALOG, op.to_service, contract)
        yield from self._route(sender)
        yield from self._queue(source.queue)

    def dialog(self, endpoint: Endpoint) -> Iterator[Finding]:
        engine, home = self._engine, endpoint.service.database
        handle = str(UUID(bytes=endpoint.handle))
        if endpoint.state in HALF_CLOSED:
            cause = "The dialog has ended or failed, but this side has not ended it."
            yield Finding("dialog over", cause, _cli(home, "end", handle))
        elif endpoint.state == SO:
            cause = "Nothing has been sent on the dialog, so its target does not know of it."
            yield Finding("nothing sent", cause, _cli(home, "send", "--dialog", handle, "BODY"))
        head = engine.boxes.next_run(endpoint.outbox)
        if head is not None and head.not_before > engine.now:
            cause = f"Its next message is delayed until {moment(head.not_before):%F %T}Z."
            yield Finding("delayed", cause, "None is needed.")
        far = queries.far_side(engine, endpoint)
        if far is None and endpoint.state not in HALF_CLOSED:
            yield from self._route(endpoint)
        for side in filter(None, (endpoint, far)):
            yield from self._database(side.service.database)
            yield from self._queue(side.service.queue, side)
            if (holder := engine.locks.holders.get(side.group_id)) and holder.owner is not None:
                yield self._lock(holder)

    def refused(self, database_id: int, name: str, contract: str) -> Iterator[Finding]:
        home = self._engine.catalog.get(Database, database_id)
        service = None if home is None else self._engine.catalog.find_service(home, name)
        if service is None or contract not in service.contracts:
            cause = f"The service {name!r} does not accept contract {contract!r}."
            cure = ["service", "alter", name, "--add-contract", contract]
            place = "" if service else "On its daemon: "
            command = _cli(service.database if service else None, *cure)
            yield Finding("contract", cause, place + command)

    def _route(self, sender: Endpoint) -> Iterator[Finding]:
        engine, home, name = self._engine, sender.service.database, sender.far_service
        yield from self._database(home)
        peer = engine.links.peer(sender.peer_id)
        try:
            target = peer or queries.resolve(engine, sender)
        except Held as held:
            yield from self._held(home, name, sender.broker_instance, held.reason)
            return
        if isinstance(target, Service):
            yield from self.refused(target.database_id, name, sender.contract)
            yield from self._database(target.database)
            yield from self._queue(target.queue)
        else:
            yield from self._link(target if isinstance(target, Peer) else target.peer, name)

    def _destination(self, destination: DestinationQueue) -> Iterator[Finding]:
        home_id, name, broker, *_ = destination.key
        home = self._engine.catalog.get(Database, home_id)
        sender = self._engine.cache.first_waiting(destination)
        if home is not None and sender is not None and not (sender.peer_id or sender.far_handle):
            try:
                queries.resolve(self._engine, sender)
            except Held as held:
                yield from self._held(home, name, broker, held.reason)

    def _held(
        self, home: Database, name: str, broker: bytes | None, reason: Reason
    ) -> Iterator[Finding]:
        engine = self._engine
        if (expired := queries.expired_route(engine, home, name)) is not None:
            yield self._expired(home, expired.name)
        elif reason.cause is Cause.NO_SERVICE:
            names = engine.catalog.service_names.candidates(name)
            yield self._missing(home, name, names | home.routed_names.candidates(name))
        elif reason.cause is Cause.NO_ROUTE:
            is_here = engine.catalog.find_service(home, name, broker) is not None
            address = "local" if is_here else f"link://{next(iter(engine.links.peers), 'NAME')}"
            cure = _cli(home, "route", "create", name, address, "--service", name)
            yield Finding("no route", f"There is no route to service {name!r}.", cure)
        else:
            route = queries.matching_routes(engine, home, name, broker)[0]
            if reason.cause is Cause.UNTRUSTED:
                cure = "brokerd link invite NAME, and link join"
                yield Finding("untrusted peer", reason.text, cure)
            else:
                cure = _cli(home, "route", "alter", route.name, "--address", "ADDRESS")
                yield Finding("unreachable peer", reason.text, cure)

    def _missing(self, home: Database, name: str, names: set[str]) -> Finding:
        near = nearest(name, names - {name})
        create = _cli(home, "service", "create", name)
        if not near:
            cause = f"There is no service {name!r}, and no route to one."
            return Finding("no such service", cause, f"{create}, or route create")
        how = "only in case" if near.casefold() == name.casefold() else "slightly"
        cause = f"There is no service {name!r}. It differs {how} from {near!r}."
        return Finding("misspelt service", cause, f"Correct the sender; for what waits, {create}")

    def _expired(self, home: Database, name: str) -> Finding:
        cure = _cli(home, "route", "alter", name, "--lifetime", "365d")
        return Finding("expired route", f"The route {name!r} has expired.", cure)

    def _link(self, peer: Peer, service: str | None) -> Iterator[Finding]:
        if peer.is_held and not peer.is_up:
            cure = _cli(None, "link", "reset", peer.name)
            yield Finding("restored peer", queries.why_down(peer), cure)
        elif peer.fault and peer.fault.cause is Cause.UNTRUSTED and not peer.is_up:
            cure = "brokerd link export FILE on each side, and link trust NAME FILE on the other"
            yield Finding("untrusted peer", queries.why_down(peer), cure)
        elif not peer.is_up:
            cure = _cli(None, "link", "alter", peer.name, "--address", "HOST:PORT")
            yield Finding("unreachable peer", queries.why_down(peer), f"Start it, or {cure}")
        for channel in peer.channels.values():
            if peer.is_up and channel.hold and service in (None, channel.key.service):
                lacks_grant = channel.hold.cause is Cause.NOT_PERMITTED
                kind = "missing grant" if lacks_grant else "held by peer"
                cause = queries.explain_channel(self._engine, channel)
                more = "" if lacks_grant else "; or there, brokerd diagnose"
                yield Finding(kind, cause, f"On that daemon, as it says{more}")

    def _database(self, database: Database) -> Iterator[Finding]:
        if not database.enabled:
            cure = _cli(None, "database", "alter", database.name, "--enable")
            yield Finding("disabled broker", f"The broker of {database} is disabled.", cure)

    def _queue(self, queue: Queue, only: Endpoint | None = None) -> Iterator[Finding]:
        engine, home = self._engine, queue.database
        if queue.built_in:
            return
        alter = _cli(home, "queue", "alter", queue.name)
        waiting = queue.depth if only is None else only.inbox.count
        monitor = engine.monitors.get(queue)
        if not queue.enabled:
            yield Finding("disabled queue", f"The {queue} is disabled.", f"{alter} --enable")
        elif monitor is not None and monitor.failures:
            yield Finding("failing reader", monitor.last_failure, f"Fix it; then {alter} --enable")
        elif (
            waiting
            and not self._is_read(queue)
            and not (monitor and queries.monitor_state(monitor) != "INACTIVE")
        ):
            cause = f"The {queue} has {counted(queue.depth, 'message')}, and no reader."
            yield Finding("no reader", cause, "brokerd work MODULE:WORKER, or start its reader")
        if 0 < queue.max_messages <= queue.depth:
            yield Finding("full queue", f"The {queue} is full.", f"{alter} --max-messages 0")
        failing = self._failing.get(queue, [])
        for endpoint, _, _, first in failing[: None if only else _MOST]:
            if endpoint.failures is not None and (only is None or only.handle == endpoint.handle):
                times = counted(endpoint.failures.rollbacks(first), "time")
                times += ", and is parked" if endpoint.failures.retry_at == PARKED else ""
                cause = f"Message {first} in {queue} has failed {times}. See view failing_messages."
                cure = f"{_cli(home, 'retry', first)}, or {_cli(home, 'discard', first)}"
                yield Finding("failing message", cause, cure)
        for service in queue.services:
            if service.half_closed >= HALF_CLOSED_PILE and only is None:
                cause = f"The {service} has not ended {service.half_closed} dialogs that are over."
                cure = _cli(home, "service", "alter", service.name, "--idle-limit", "1d")
                yield Finding("leaking dialogs", cause, f"End them in its reader, or {cure}")

    def _is_read(self, queue: Queue) -> bool:
        engine = self._engine
        return (
            queue in engine.waits.watchers
            or engine.now - queue.last_receive_at < _UNREAD_FOR_MS
            or queue in self._queues_being_read
        )

    @cached_property
    def _queues_being_read(self) -> set[Queue]:
        holders = set(self._engine.locks.holders.values())
        return {endpoint.service.queue for tx in holders for endpoint in tx.overlay.cursors}

    def _grants(self, name: str, source: Service, to_service: str) -> Iterator[Finding]:
        engine, home = self._engine, source.database
        user, target = engine.users.need(name), engine.catalog.find_service(home, to_service)
        lacks: list[tuple[Database, tuple[str, ...]]] = []
        if not permissions.may_connect(user, home):
            lacks.append((home, ("connect",)))
        if not permissions.may_receive(user, home, source.queue):
            lacks.append((home, ("receive", "--queue", source.queue.name)))
        if not permissions.may_send(engine, user, home, to_service, None):
            lacks.append((target.database if target else home, ("send", "--service", to_service)))
        for database, words in lacks:
            cause = f"The {user} lacks the permission {words[0]!r}."
            yield Finding("missing grant", cause, _cli(database, "grant", *words, "--to", name))

    def _lock(self, tx: Transaction) -> Finding:
        number = queries.number_of(self._engine, tx)
        since = (self._engine.now - tx.locked_at) / 1000
        cause = f"Transaction {number} has held {counted(len(tx.locks), 'lock')} for {since:.0f} s."
        return Finding("held lock", cause, _cli(None, "kill", number))

    def _certificates(self) -> Iterator[Finding]:
        links, rotate = self._engine.links, "brokerd link rotate"
        found = [
            (str(p), p.keys[0].expires_at, f"On that daemon: {rotate}")
            for p in links.peers.values()
        ]
        if links.peers and links.identity is not None:
            found.append(("this daemon's links", links.identity.keys[0].expires_at, rotate))
        if self._runtime.tls_expires_at:
            cure = "Replace tls_cert, or delete server.pem; then restart"
            found.append(("this daemon's clients", self._runtime.tls_expires_at, cure))
        for whose, expires_at, cure in found:
            if expires_at - self._engine.now < _EXPIRY_WARNING_MS:
                cause = f"The certificate for {whose} expires on {moment(expires_at):%F}."
                yield Finding("certificate", cause, cure)
