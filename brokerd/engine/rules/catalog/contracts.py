"""Defining message types, contracts and priorities."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.catalog.definitions import (
    Options,
    alterable,
    define,
    exists,
    passed,
    refuse_if_used,
    retry_held,
    update,
)
from brokerd.engine.rules.delivery import schemas
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state.entries import Contract, Criteria, MessageType, Priority, quote
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

_CRITERIA = ("contract", "local_service", "remote_service")
_ANY = "ANY"


def create_message_type(engine: Engine, tx: Transaction, op: ops.CreateMessageType) -> None:
    wanted = passed(op, "validation", "schema")
    if not exists(engine, tx.database.message_types, op.name, wanted):
        _check_schema(engine, tx, op.validation, op.schema)
        define(engine, tx.database, MessageType(name=op.name, **wanted))


def alter_message_type(engine: Engine, tx: Transaction, op: ops.AlterMessageType) -> None:
    message_type = alterable(tx.database.message_types, op.name)
    _check_schema(engine, tx, op.validation, op.schema)
    update(engine, message_type, {"validation": op.validation, "schema": op.schema})
    retry_held(engine)


def drop_message_type(engine: Engine, tx: Transaction, op: ops.DropMessageType) -> None:
    message_type = alterable(tx.database.message_types, op.name)
    refuse_if_used(message_type, [c for c in tx.database.contracts.values() if op.name in c.types])
    engine.catalog.remove(message_type)


def create_contract(engine: Engine, tx: Transaction, op: ops.CreateContract) -> None:
    _check_types(tx, "types", op.types)
    before = tx.database.contracts.get(op.name)
    wanted = {} if before and before.agrees(op.types) else {"types": op.types}
    if exists(engine, tx.database.contracts, op.name, wanted):
        return
    last_words = system.END, system.ERROR  # a dialog may exist only for its timer
    if all(sender == "target" or name in last_words for name, sender in op.types.items()):
        raise errors.NothingToInitiate(
            f"In 'types', contract {op.name!r} needs one sent by 'initiator' or 'any'."
        )
    define(engine, tx.database, Contract(name=op.name, types=op.types))


def alter_contract(engine: Engine, tx: Transaction, op: ops.AlterContract) -> None:
    """It can only gain types, so whatever its dialogs have sent stays legal."""
    contract = alterable(tx.database.contracts, op.name)
    _check_types(tx, "add_types", op.add_types)
    for name, sender in op.add_types.items():
        if sender not in (contract.types.get(name, sender), "any"):
            raise errors.InvalidArgument(
                f"The {contract} has {name!r} sent by {contract.types[name]!r}, which can only "
                "become 'any'. Make another contract."
            )
    update(engine, contract, {"types": contract.types | op.add_types, "has_gained": True})


def drop_contract(engine: Engine, tx: Transaction, op: ops.DropContract) -> None:
    sweeps.await_large_commits(engine, tx)
    database = tx.database
    contract = alterable(database.contracts, op.name)
    refuse_if_used(contract, [s for s in database.services.values() if op.name in s.contracts])
    refuse_if_used(contract, [p for p in database.priorities.values() if p.contract == op.name])
    refuse_if_used(contract, [s for s in database.schedules.values() if s.contract == op.name])
    engine.catalog.remove(contract)
    sweep = sweeps.start(
        engine, tx, sweeps.DROP_CONTRACT, contract, engine.catalog.services_of(database)
    )
    sweep.contract = contract.name


def create_priority(engine: Engine, tx: Transaction, op: ops.CreatePriority) -> None:
    wanted = _priority_settings(engine, tx, op)
    if not exists(engine, tx.database.priorities, op.name, wanted):
        priority = Priority(name=op.name, **wanted)
        _check_unique(tx, priority, priority.criteria)
        define(engine, tx.database, priority)


def alter_priority(engine: Engine, tx: Transaction, op: ops.AlterPriority) -> None:
    priority = alterable(tx.database.priorities, op.name)
    changes = _priority_settings(engine, tx, op)
    _check_unique(tx, priority, tuple(changes.get(c, getattr(priority, c)) for c in _CRITERIA))
    update(engine, priority, changes)


def drop_priority(engine: Engine, tx: Transaction, op: ops.DropPriority) -> None:
    engine.catalog.remove(alterable(tx.database.priorities, op.name))


def _check_types(tx: Transaction, field: str, types: dict[str, object]) -> None:
    for name, sender in types.items():
        if sender not in ops.SENDERS:
            raise errors.InvalidArgument(
                f"In {field!r}, the sender of {quote(name)} must be 'initiator', 'target' or 'any'."
            )
        tx.database.message_types.need(name)


def _check_schema(engine: Engine, tx: Transaction, kind: str | None, schema: str | None) -> None:
    if kind == "valid_json" and schema is None:
        raise errors.InvalidArgument("'valid_json' needs a 'schema'. For any JSON, use 'json'.")
    if (kind in ops.SCHEMA_VALIDATIONS) != (schema is not None):
        raise errors.InvalidArgument(
            "'schema' goes with validation 'valid_xml' or 'valid_json', and only with them."
        )
    if kind is not None and schema is not None:
        schemas.require_usable(engine, tx, kind, schema)


def _priority_settings(engine: Engine, tx: Transaction, op: ops.PriorityOptions) -> Options:
    if op.level is not None and not 1 <= op.level <= 10:
        raise errors.PriorityOutOfRange(f"'level' is {op.level}; it must be from 1 to 10.")
    given = passed(op, "level", *_CRITERIA)
    settings = {field: None if value == _ANY else value for field, value in given.items()}
    if (contract := settings.get("contract")) is not None:
        tx.database.contracts.need(contract)
    if (local := settings.get("local_service")) is not None:
        tx.database.services.need(local)
    if (remote := settings.get("remote_service")) is not None:
        check_name(engine, "remote_service", remote, remote=True)
    return settings


def _check_unique(tx: Transaction, priority: Priority, criteria: Criteria) -> None:
    other = tx.database.priorities_by_criteria.get(criteria, priority)
    if other is not priority:
        raise errors.RepeatedPriority(
            f"The {other} has the same contract, local_service and remote_service. Alter it."
        )
