"""Checks against XML and JSON schemas, which can take any time and so never run in the engine.

A send waits for its check, so that its commit finds the verdict and delivers at once. If the
verdict is missing at delivery, the message waits for a check in the transmission queue.
"""

from brokerd.engine import validation
from brokerd.engine.core import Engine
from brokerd.engine.state.entities import RUN_SIZE
from brokerd.engine.state.entries import Service
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.verdicts import Check, Verdict
from brokerd_protocol import errors

_MAX_SCHEMA = 1024 * 1024
# How many bodies and bytes a send validates early. Delivery validates the rest.
_EARLY_BODIES, _EARLY_SIZE = 5000, 1024 * 1024


def require_usable(engine: Engine, tx: Transaction, kind: str, schema: str) -> None:
    """Waits until the schema has been compiled, and refuses it if that failed."""
    if len(schema) > _MAX_SCHEMA:
        raise errors.InvalidArgument(f"'schema' is longer than {_MAX_SCHEMA} characters.")
    known = engine.verdicts.on_schema(kind, schema)
    if not known:
        check = Check(kind, schema, [], None)
        engine.transmission.unstarted_checks.append(check)
        raise engine.waits.watch(tx, check)
    if known[0] is not None:
        raise validation.unusable_schema(kind, known[0])


def start_early(
    engine: Engine,
    target: Service | None,
    type_name: str,
    encoding: str | None,
    bodies: list[bytes],
) -> Check | None:
    """Start to check bodies that will reach the target, unless their verdicts are known."""
    message_type = None if target is None else target.database.message_types.get(type_name)
    if message_type is None or message_type.schema is None:
        return None
    early, size = [], 0
    for body in bodies[:_EARLY_BODIES]:
        size += len(body)
        if len(body) > RUN_SIZE or size > _EARLY_SIZE:
            break
        early.append(body)
    known = engine.verdicts.on_bodies(message_type.validation, message_type.schema, encoding, early)
    if len(known) == len(early) or any(known[-1:]):
        return None
    check = Check(message_type.validation, message_type.schema, early[len(known) :], encoding)
    engine.transmission.unstarted_checks.append(check)
    return check


def finish_check(engine: Engine, check: Check, verdicts: list[Verdict]) -> None:
    """Take the verdicts of any check, and resume what waited for them."""
    check.verdicts = tuple(verdicts)
    if check.sequence is None:
        engine.verdicts.remember(check)
        engine.waits.wake_all(check)
    else:
        engine.transmission.unblock_validating()
        engine.links.has_work = True
    check.bodies = []
