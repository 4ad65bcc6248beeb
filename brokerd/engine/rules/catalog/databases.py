"""Databases: namespaces of objects, each with its own broker."""

from brokerd.engine.core import Engine
from brokerd.engine.internal import AwaitRemainder, NoteTableCommits
from brokerd.engine.rules.catalog import grants, routes, services, tokens
from brokerd.engine.rules.catalog.definitions import alterable, define, exists, retry_held, update
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state.entries import (
    LOCAL,
    MASTER,
    Contract,
    Database,
    MessageType,
    Queue,
    Route,
    Service,
)
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

_MASTER_ID = 2  # SQL Server's scripts take an id above 4 for a user's database
_BUILT_IN_TYPES = {
    system.DEFAULT: "none",
    system.END: "empty",
    system.TIMER: "empty",
    system.ERROR: "well_formed_xml",
    system.EVENT_NOTIFICATION: "well_formed_xml",
    system.QUERY_NOTIFICATION: "well_formed_xml",
}
_BUILT_IN_CONTRACTS = {
    system.DEFAULT: {system.DEFAULT: "any"},
    system.NOTIFICATION_CONTRACT: {system.EVENT_NOTIFICATION: "initiator"},
    system.QUERY_CONTRACT: {system.QUERY_NOTIFICATION: "initiator"},
}


def ensure_built_ins(engine: Engine) -> None:
    """A database that an earlier version made lacks the later built-in objects."""
    for database in engine.catalog.databases.values():
        _define_built_ins(engine, database)
    if MASTER not in engine.catalog.databases:
        _create(engine, MASTER).built_in = True


def check_dropped(tx: Transaction, op: ops.Operation) -> None:
    """In a dropped database a transaction can only roll back, settle, or finish the drop."""
    finishing = tx.sweep is not None and isinstance(op, ops.Commit | ops.AwaitSweep)
    if not finishing and not isinstance(
        op, ops.Rollback | ops.Settle | ops.InDoubt | AwaitRemainder
    ):
        raise errors.UnknownDatabase(f"The {tx.database} was dropped.")


def create_database(engine: Engine, tx: Transaction, op: ops.CreateDatabase) -> None:
    if not exists(engine, engine.catalog.databases, op.name, {}):
        _create(engine, op.name)


def alter_database(engine: Engine, tx: Transaction, op: ops.AlterDatabase) -> None:
    database = engine.catalog.databases.need(op.name)
    if op.new_broker and op.error_conversations:
        raise errors.InvalidArgument("Pass only one of 'new_broker' and 'error_conversations'.")
    if op.new_broker or op.error_conversations:
        sweeps.await_large_commits(engine, tx)
    if op.honor_priority is not None:
        update(engine, database, {"honor_priority": op.honor_priority})
    if op.new_broker or op.error_conversations:
        action = sweeps.NEW_BROKER if op.new_broker else sweeps.FAIL
        sweep = sweeps.start(engine, tx, action, database, engine.catalog.services_of(database))
        if op.new_broker:
            update(engine, database, {"broker_id": engine.new_uuid()})
        # Delivery resumes only after the sweep, or the old dialogs' messages would get through.
        sweep.enables = database.id if op.enabled is not False else None
        update(engine, database, {"enabled": False})
    elif op.enabled is not None:
        update(engine, database, {"enabled": op.enabled})
    retry_held(engine)


def drop_database(engine: Engine, tx: Transaction, op: ops.DropDatabase) -> None:
    sweeps.await_large_commits(engine, tx)
    database = alterable(engine.catalog.databases, op.name)
    system_queue = database.queues[services.SYSTEM_QUEUE]
    for service in list(database.services.values()):
        services.retire(engine, service)
    for names in database.names.values():
        for entry in list(names.values()):
            if entry is not system_queue:
                engine.catalog.remove(entry)
            if isinstance(entry, Queue):
                engine.waits.wake_readers(entry)
    engine.catalog.unname(database)
    update(engine, database, {"dropped": True})
    grants.forget_database(engine, database)
    tokens.revoke_those_of(engine, database)
    engine.definitions_changed = True  # so that its file of tables goes too
    sweeps.start(engine, tx, sweeps.DROP_DATABASE, database, system_queue.services)
    routes.changed(engine)


def note_table_commits(engine: Engine, tx: Transaction, op: NoteTableCommits) -> None:
    database = engine.catalog.get(Database, op.database_id)
    if database is not None and database.table_commits != op.count:
        update(engine, database, {"table_commits": op.count})


def _create(engine: Engine, name: str) -> Database:
    database_id = _MASTER_ID if name == MASTER else engine.new_definition_id()
    database = Database(id=database_id, name=name, broker_id=engine.new_uuid())
    engine.catalog.add(database)
    _define_built_ins(engine, database)
    queue = define(engine, database, Queue(name=services.SYSTEM_QUEUE, built_in=True))
    notifier = Service(
        name=system.NOTIFICATION_SERVICE, queue_id=queue.id, contracts=(), built_in=True
    )
    define(engine, database, notifier)
    routes.add(engine, database, Route(name=routes.AUTO_CREATED_LOCAL, address=LOCAL))
    return database


def _define_built_ins(engine: Engine, database: Database) -> None:
    for name, validation in _BUILT_IN_TYPES.items():
        if name not in database.message_types:
            define(engine, database, MessageType(name=name, validation=validation, built_in=True))
    for name, types in _BUILT_IN_CONTRACTS.items():
        if name not in database.contracts:
            define(engine, database, Contract(name=name, types=types, built_in=True))
