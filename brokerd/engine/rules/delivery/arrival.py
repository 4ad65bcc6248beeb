"""The one way into a queue, for messages from this daemon and from linked ones alike."""

from collections.abc import Hashable, Sequence

from brokerd.engine import validation
from brokerd.engine.core import Engine
from brokerd.engine.rules.dialogs import endpoints, groups
from brokerd.engine.state.dialog_states import DO, END_ARRIVES, MESSAGE_ARRIVES, OPEN, SI
from brokerd.engine.state.entities import POST, RUN_SIZE, Endpoint, Run
from brokerd.engine.state.entries import MessageType, Service
from brokerd.engine.state.reasons import Cause
from brokerd.engine.state.transmission import Held
from brokerd.engine.state.verdicts import Check, Verdict
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.system import ErrorInfo

FAR_SIDE_ENDED = "The far side had ended the dialog."


def gone(service_name: str) -> ErrorInfo:
    text = f"The dialog's far side, at service {service_name!r}, is gone."
    return ErrorInfo(DialogFault.FAR_SIDE_GONE, text)


def poisoned(engine: Engine, conversation: bytes, to_service: str, run: Run) -> ErrorInfo | None:
    """The Error for a run whose delivery has ended the daemon before."""
    fault = engine.poison.fault_of(conversation, to_service, run)
    if fault is None:
        return None
    text = f"Delivering a message to service {to_service!r} met a fault in the daemon: {fault}"
    engine.notices.append(f"{text}. The message becomes a dead letter.")
    return ErrorInfo(DialogFault.UNDELIVERABLE, text)


def new_target(
    engine: Engine,
    service: Service,
    handle: bytes,
    conversation: bytes,
    kind: int,
    from_service: str,
    contract: str,
    target_group: str | None,
) -> Endpoint:
    """The endpoint that a first message will open, if it is accepted."""
    target = Endpoint(
        handle=handle,
        conversation=conversation,
        is_initiator=False,
        kind=kind,
        service_id=service.id,
        far_service=from_service,
        contract=contract,
        priority=endpoints.match_priority(service, from_service, contract),
        state=SI,
        active_at=engine.now,
    )
    target.service, target.target_group = service, target_group
    return target


def obstacle(service: Service) -> str:
    """Why nothing can be delivered to the service now; empty if something can."""
    if not service.database.enabled:
        return service.database.why_disabled
    if not service.queue.enabled:
        return f"The {service.queue} of {service} is disabled. Enable it."
    return ""


def admit(
    engine: Engine, to: Endpoint, run: Run, start: int, source: Hashable
) -> tuple[int, ErrorInfo | None]:
    """Enqueue messages from `start` on. Returns how many, and the Error if the next is rejected.

    `source` is the key under which the caller keeps a Check that the delivery waits for.
    """
    service = to.service
    if reason := obstacle(service):
        raise Held(Cause.DISABLED, reason)
    if run.type in system.SYSTEM_TYPES:
        close(engine, to, run)
        return 1, None
    stop = len(run.bodies)
    if service.queue.max_messages:
        stop = min(stop, start + service.queue.max_messages - service.queue.depth)
        if stop <= start:
            text = f"The {service.queue} of {service} is full. Receive from it."
            raise Held(Cause.FULL, text, full=service)
    rejection = _contract_fault(to, run.type)
    message_type = service.database.message_types.get(run.type)
    if rejection is not None:
        stop = start
    elif message_type is not None and message_type.validation != "none":
        stop, rejection = _validate(engine, source, message_type, run, start, stop)
    if stop > start:
        is_loose = not (start or run.box or run.not_before) and stop == len(run.bodies)
        place(engine, to, run if is_loose else run.part(start, stop))
    return stop - start, None if rejection is None else _reject(engine, to, rejection)


def place(engine: Engine, to: Endpoint, run: Run) -> None:
    if not to.alive:
        service, name = to.service, to.target_group
        group = (
            groups.fresh(engine, service)
            if name is None
            else groups.unchecked_named(engine, service, name)
        )
        endpoints.establish(engine, to, group)
    endpoints.advance(engine, to, MESSAGE_ARRIVES)
    endpoints.enqueue(engine, to, run)
    to.receive_sequence = run.sequence + len(run.bodies)
    to.active_at = engine.now
    if to.kind == POST:
        endpoints.advance(engine, to, END_ARRIVES)
    endpoints.reconcile(engine, to)


def close(engine: Engine, to: Endpoint, run: Run) -> None:
    """The far side's EndDialog or Error arrives."""
    was_open = to.state in OPEN
    if run.type == system.ERROR:
        endpoints.fault(engine, to, system.read_error_body(run.bodies[0]), run.headers)
    elif was_open or to.state == DO:
        endpoints.advance(engine, to, END_ARRIVES)
        to.reason = FAR_SIDE_ENDED
        if was_open:
            endpoints.enqueue(engine, to, run.part())
    to.receive_sequence = max(to.receive_sequence, run.sequence + 1)
    to.active_at = engine.now
    endpoints.reconcile(engine, to)


def _contract_fault(to: Endpoint, type_name: str) -> ErrorInfo | None:
    service, name = to.service, to.contract
    if not (to.alive or to.is_initiator or name in service.contracts):
        return ErrorInfo(
            DialogFault.CONTRACT_NOT_ACCEPTED, f"The {service} does not accept contract {name!r}."
        )
    if name == system.DEFAULT:
        return None
    contract = service.database.contracts.get(name)
    if contract is None:
        return ErrorInfo(DialogFault.CONTRACT_DROPPED, f"Contract {name!r} was dropped.")
    allowed = contract.types.get(type_name)
    if allowed in ("any", "target" if to.is_initiator else "initiator"):
        return None
    where = f"{contract} of {service.database}"
    if allowed is None:
        return ErrorInfo(DialogFault.TYPE_NOT_IN_CONTRACT, f"The {where} lacks {type_name!r}.")
    code = DialogFault.INITIATOR_ONLY_TYPE if to.is_initiator else DialogFault.TARGET_ONLY_TYPE
    return ErrorInfo(code, f"The {where} lets only the {allowed} send {type_name!r}.")


def _validate(
    engine: Engine, source: Hashable, message_type: MessageType, run: Run, start: int, stop: int
) -> tuple[int, ErrorInfo | None]:
    """How far the run is known to be good, and what is wrong with the message after that."""
    kind = message_type.validation
    verdicts = _judge(engine, source, message_type, run, start, stop)[: stop - start]
    if (fault := verdicts[-1]) is None:
        return start + len(verdicts), None
    good = start + len(verdicts) - 1
    code = DialogFault.BAD_XML if kind in validation.XML_VALIDATIONS else DialogFault.BAD_BODY
    return good, ErrorInfo(code, f"A message of {message_type} failed {kind} validation: {fault}")


def _judge(
    engine: Engine, source: Hashable, message_type: MessageType, run: Run, start: int, stop: int
) -> Sequence[Verdict]:
    """The verdicts on one or more messages from `start` on. Raises Held if none is at hand."""
    kind, schema, bodies = message_type.validation, message_type.schema, run.bodies[start:stop]
    is_large = len(bodies[0]) > RUN_SIZE and kind != "empty"  # such a body has a run to itself
    if schema is None and not is_large:
        if engine.validation_budget <= 0:
            raise Held(Cause.OUT_OF_BUDGET)
        engine.validation_budget -= run.size
        return list(validation.verdicts(kind, None, bodies, run.encoding))
    check, sequence = engine.transmission.checks.get(source), run.sequence + start
    if check is None or (check.sequence, check.validation, check.schema) != (
        sequence,
        kind,
        schema,
    ):
        check = Check(kind, schema, bodies, run.encoding, sequence)
    if check.verdicts:
        return check.verdicts
    if (
        schema
        and not is_large
        and (known := engine.verdicts.on_bodies(kind, schema, run.encoding, bodies))
    ):
        return known
    raise Held(Cause.VALIDATING, "A message is being validated.", check=check)


def _reject(engine: Engine, to: Endpoint, error: ErrorInfo) -> ErrorInfo:
    """Fail the receiving side, if it has opened, and return the Error for the sender."""
    if not to.alive:
        return error
    code, description = error
    if code == DialogFault.BAD_BODY:
        code = DialogFault.BAD_LATER_BODY
    endpoints.fail(engine, to, ErrorInfo(code, description))
    return ErrorInfo(DialogFault.FAR_SIDE_GONE, description)
