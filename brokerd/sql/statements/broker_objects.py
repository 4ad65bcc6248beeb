"""Defining the broker's objects, by the engine's rules. No rollback undoes these definitions."""

from typing import Any
from uuid import UUID

from brokerd.engine import queries
from brokerd.engine.internal import ActivateProcedure, SetOwner
from brokerd.engine.state.entries import Database, EventNotification, Named, Names, Queue
from brokerd.sql.catalog import COLLECTION
from brokerd.sql.errors import SqlError, name_taken, unsupported
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.statements import flow, principals, users
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.views import inventory, queues
from brokerd_protocol import operations as ops

#: For each kind of object, the operations that CREATE, ALTER and DROP it.
_OPERATIONS: dict[str, tuple[Any, Any, Any]] = {
    "MESSAGE TYPE": (ops.CreateMessageType, ops.AlterMessageType, ops.DropMessageType),
    "CONTRACT": (ops.CreateContract, None, ops.DropContract),
    "QUEUE": (ops.CreateQueue, ops.AlterQueue, ops.DropQueue),
    "SERVICE": (ops.CreateService, ops.AlterService, ops.DropService),
    "ROUTE": (ops.CreateRoute, ops.AlterRoute, ops.DropRoute),
    "BROKER PRIORITY": (ops.CreatePriority, ops.AlterPriority, ops.DropPriority),
    "EVENT NOTIFICATION": (ops.CreateEventNotification, None, ops.DropEventNotification),
    "DATABASE": (ops.CreateDatabase, ops.AlterDatabase, ops.DropDatabase),
}


def broker_instance(database: Database, text: str) -> bytes:
    if text.strip().lower() == "current database":
        return database.broker_id
    try:
        return UUID(text.strip()).bytes
    except ValueError:
        raise SqlError(8413, f"The broker instance '{text[:128]}' is not a GUID.") from None


async def define(frame: Frame, statement: st.Define) -> None:
    tran = frame.session.tran
    tran.check_writable()
    if notice := statement.options.get("notice"):
        await frame.session.output.say("notice", notice)
    if statement.kind in ("USER", "LOGIN"):
        await principals.define(frame, statement)
    else:
        await _define_object(frame, statement)
    tran.has_defined, frame.session.row_count = tran.count > 0, 0


def _existing(frame: Frame, database: Database, kind: str, name: Name) -> Named | None:
    if kind == "DATABASE":
        return frame.session.service.database_named(name.name or frame.session.database.name)
    if kind == "QUEUE":
        return queues.find(database, name)
    namespaces: dict[str, Names[Any]] = {
        "MESSAGE TYPE": database.message_types,
        "CONTRACT": database.contracts,
        "SERVICE": database.services,
        "ROUTE": database.routes,
        "BROKER PRIORITY": database.priorities,
        "EVENT NOTIFICATION": database.notifications,
    }
    found: Named | None = namespaces[kind].find(name.name)
    return found


async def _define_object(frame: Frame, statement: st.Define) -> None:
    session, verb, kind, name = frame.session, statement.verb, statement.kind, statement.name
    if kind == "DATABASE":
        if verb == "ALTER" and name.name:
            await flow.create_if_wanted(frame, name.name)
        database = session.service.master
    else:
        database = session.find_database(name.database)
    old = _existing(frame, database, kind, name)
    if isinstance(old, EventNotification):
        queue = queues.find(database, statement.options["queue"])
        if queue is None or queue.id != old.queue_id:
            if verb == "CREATE":
                raise unsupported("one name for event notifications on two queues")
            old = None
    if verb == "CREATE" and (old or (kind == "QUEUE" and session.catalog(database).find(name))):
        if kind == "DATABASE":
            raise SqlError(1801, f"Database '{name}' already exists. Choose a different name.")
        raise name_taken(name.name)
    if verb != "CREATE" and old is None:
        if statement.if_exists:
            return
        number = 3701 if verb == "DROP" and kind in ("DATABASE", "QUEUE") else 15151
        raise SqlError(
            number, f"Cannot {verb.lower()} the {kind.lower()} '{name}': it does not exist."
        )
    if verb == "DROP" and isinstance(old, Database):
        _refuse_if_in_use(session, old)
    if kind == "QUEUE" and not inventory.find_schema(session, database, name.schema):
        raise SqlError(2760, f'The schema "{name.schema}" does not exist.')
    fields = dict(statement.options, name=old.name if old else queues.broker_name(name))
    fields.pop("notice", None)
    owner = fields.pop("owner", None)
    owner_id = users.to_run_as(frame, database, owner, 0) if owner else 0
    altered = old if isinstance(old, Queue) else None
    procedure = _activation(frame, database, altered, fields) if "activation" in fields else None
    _translate(frame, database, statement, fields)
    op = _OPERATIONS[kind][("CREATE", "ALTER", "DROP").index(verb)](**fields)

    def apply() -> None:
        session.tx.sweep = None
        if procedure is not None and altered is not None:
            queries.refuse_if_notifying(altered)
        session.caller.run(op, database, session.settings.user)
        made = _existing(frame, database, kind, name) if procedure or owner else None
        if made is not None and owner:
            session.run_own(SetOwner(made, owner_id))
        if procedure is not None and isinstance(made, Queue):
            session.run_own(ActivateProcedure(made, *procedure))

    await session.atomically(apply)
    if session.tx.sweep is not None and kind == "DATABASE" and verb == "ALTER":
        await session.perform(ops.AwaitSweep(), database)  # the broker is off until the sweep ends
    session.tx.sweep = None
    if kind in ("QUEUE", "DATABASE"):
        session.service.note_definition()


def _refuse_if_in_use(session: SqlSession, database: Database) -> None:
    """The drop cannot be undone, so it must not leave its own transaction unable to commit."""
    is_home = session.shares_client_tx and database is session.home
    if is_home or database is session.database:
        said = f'Cannot drop database "{database.name}" because it is currently in use.'
        raise SqlError(3702, said)
    if session.tran.file is not None and session.tran.file.database_id == database.id:
        said = f"This transaction has changed the tables of {database}. End it before the DROP."
        raise SqlError(574, said)


def _translate(
    frame: Frame, database: Database, statement: st.Define, fields: dict[str, Any]
) -> None:
    """Turn the statement's options into the operation's fields, in place."""
    if statement.verb == "DROP":
        fields.pop("queue", None)
    if statement.kind == "QUEUE" and statement.verb == "CREATE":
        fields.setdefault("poison", "disable")
    if (queue := fields.get("queue")) is not None:
        found = queues.find(database, queue)
        fields["queue"] = found.name if found else queues.broker_name(queue)
    if (name := fields.pop("collection", None)) is not None:
        collection = frame.session.catalog(database).find(name, COLLECTION)
        if collection is None:
            raise SqlError(6314, f"The XML schema collection '{name}' does not exist.")
        fields["schema"] = collection.text
    if (usages := fields.get("types")) is not None:
        fields["types"] = dict(usages)
        if len(fields["types"]) < len(usages):
            raise SqlError(8403, "A message type is specified more than once in the contract.")
    if (instance := fields.get("broker_instance")) is not None:
        fields["broker_instance"] = broker_instance(database, instance)
        if (
            statement.kind == "EVENT NOTIFICATION"
            and fields["broker_instance"] == database.broker_id
        ):
            del fields["broker_instance"]


def _activation(
    frame: Frame, database: Database, queue: Queue | None, fields: dict[str, Any]
) -> tuple[str, int] | None:
    """Moves ACTIVATION's options into `fields`. Returns the procedure and user, if they change."""
    options = fields.pop("activation")
    if "drop" in options:
        fields |= {"activation": "", "max_readers": 1, "activation_enabled": True}
        return None
    if not 0 <= options.get("max_readers", 0) <= 32767:
        raise SqlError(9648, "MAX_QUEUE_READERS must be from 0 to 32767.")
    fields |= {
        "max_readers": options.get("max_readers"),
        "activation_enabled": options.get("enabled"),
    }
    old_user = None if queue is None else queue.activation_user
    name = queue.activation if queue is not None and old_user is not None else None
    if "procedure" in options:
        wanted = options["procedure"]
        stored = frame.session.catalog(database).find(wanted)
        is_elsewhere = wanted.database and (
            frame.session.service.database_named(wanted.database, creates=False) is not database
        )
        if stored is None or stored.kind != "PROCEDURE" or is_elsewhere:
            raise SqlError(15151, f"Cannot find the procedure '{wanted}' in the queue's database.")
        if any(parameter.default is None for parameter in stored.module.parameters):
            raise SqlError(9653, f"The activation procedure '{wanted}' cannot need parameters.")
        name = ".".join(f"[{part.replace(']', ']]')}]" for part in (stored.schema, stored.name))
        if queue is not None and not queue.activation and "enabled" not in options:
            fields["activation_enabled"] = False  # adding a procedure does not turn it on
    elif "execute_as" not in options:
        if options.get("enabled") and not (queue and queue.activation):
            raise SqlError(9614, "Activation cannot be turned on without a procedure.")
        return None
    if name is None:
        raise SqlError(9614, "Activation needs a PROCEDURE_NAME.")
    if "execute_as" not in options:
        if old_user is None:
            raise SqlError(9613, "Activation needs EXECUTE AS SELF, OWNER or a user.")
        return name, users.to_run_as(frame, database, st.RunAs.OWNER, old_user)
    caller = frame.session.settings.user
    owner = queue.owner_id if queue is not None else caller.id if caller else 0
    return name, users.to_run_as(frame, database, options["execute_as"], owner)
