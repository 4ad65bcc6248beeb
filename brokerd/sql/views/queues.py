"""A queue as rows, for RECEIVE and for SELECT."""

from collections.abc import Iterator

from brokerd.admin.views.definitions import id_of, shown_id
from brokerd.engine.state.entities import RETAINED, Endpoint, Group, Run
from brokerd.engine.state.entries import Database, Queue
from brokerd.sql.catalog import DBO, Stored
from brokerd.sql.errors import TOO_LARGE, Ends, SqlError, unknown_object
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values import bodies, casts, types
from brokerd.sql.values.types import BIGINT, BROKER_NAME, GUID, INT, TINYINT, Type
from brokerd.sql.views.sources import ViewSource, Wanted, moment
from brokerd.tables.rows import Row, weigh
from brokerd_protocol import operations as ops

COLUMNS = (
    ("status", TINYINT),
    ("priority", TINYINT),
    ("queuing_order", BIGINT),
    ("conversation_group_id", GUID),
    ("conversation_handle", GUID),
    ("message_sequence_number", BIGINT),
    ("service_name", BROKER_NAME),
    ("service_id", INT),
    ("service_contract_name", BROKER_NAME),
    ("service_contract_id", INT),
    ("message_type_name", BROKER_NAME),
    ("message_type_id", INT),
    ("validation", Type("nchar", 2)),
    ("message_body", types.VARBINARY),
    ("message_enqueue_time", types.DATETIME),
)

_VALIDATIONS = {"empty": "E ", "well_formed_xml": "X ", "valid_xml": "X ", "json": "J "}
_VALIDATIONS["valid_json"] = "J "
_MOST_ROWS, _MOST_BYTES = 100_000, 64 * 1024 * 1024


def broker_name(name: Name) -> str:
    return name.name if (name.schema or DBO).lower() == DBO else f"{name.schema}.{name.name}"


def find(database: Database, name: Name) -> Queue | None:
    return database.queues.find(broker_name(name))


def nearby(database: Database, name: Name, module: Stored | None) -> Name:
    """Within a module, a name with no schema is first sought in the module's."""
    if module is None or name.schema or module.schema == DBO:
        return name
    qualified = name._replace(schema=module.schema)
    return qualified if find(database, qualified) else name


def rows_of(endpoint: Endpoint, group: Group, run: Run, first: int, last: int) -> Iterator[Row]:
    service, database = endpoint.service, endpoint.service.database
    kind = database.message_types.get(run.type)
    is_retained = run.box is not None and run.box.kind == RETAINED
    status = (3 if run.is_sent_copy else 0) if is_retained else 1
    ids = casts.guid_text(group.id), casts.guid_text(endpoint.handle)
    contract = endpoint.contract, id_of(database.contracts, endpoint.contract)
    validation = _VALIDATIONS.get(kind.validation if kind else "", "N ")
    names = service.name, service.id, *contract, run.type, kind and shown_id(kind), validation
    at = moment(run.time)
    for index in range(first - run.first, last - run.first + 1):
        body = bodies.received(run.bodies[index], run.encoding)
        order, sequence = run.first + index, run.sequence + index
        yield status, endpoint.priority, order, *ids, sequence, *names, body, at


def source(database: Database, name: Name) -> ViewSource | None:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        queue = find(database, name)
        if queue is None:
            raise unknown_object(name)
        session.service.executor.authorize(session.viewer(database), ops.Peek(queue=queue.name))
        await notice_unseen_sends(session, queue)
        services = {service.id: service for service in queue.services}
        found, is_cut = await session.runtime.scan(
            lambda scanner: scanner.contents(services, _MOST_ROWS + 1, _MOST_BYTES)
        )
        if is_cut:
            limit = f"{_MOST_ROWS:,} messages or {_MOST_BYTES >> 20} MiB"
            said = f"SELECT reads a queue of up to {limit}. Its depth is in sys.service_queues."
            raise SqlError(TOO_LARGE, said, Ends.BATCH)
        overlay, rows = session.tx.overlay, list[Row]()
        cursors = {endpoint.handle: cursor for endpoint, cursor in overlay.cursors.items()}
        ended = {endpoint.handle for endpoint in overlay.ended}
        for endpoint, group, run, first in found:
            endpoint.service = services[endpoint.service_id]
            if run.box is None or run.box.kind != RETAINED:
                first = max(first, cursors.get(endpoint.handle, 0))
            if endpoint.handle not in ended:
                await session.turns.give_way()
                rows += (more := list(rows_of(endpoint, group, run, first, run.last)))
                session.memory.keep(sum(map(weigh, more)))
        return rows

    return ViewSource(COLUMNS, fetch) if find(database, name) else None


async def notice_unseen_sends(session: SqlSession, queue: Queue) -> None:
    targets = session.tran.sent_to
    if targets and any(service.name in targets for service in queue.services):
        targets.difference_update(service.name for service in queue.services)
        await session.output.say(
            "notice", f"What this transaction sent reaches {queue} when it commits, not before."
        )
