"""Clients that wait: for messages, for locks, for a decision, or without reading their answers."""

from contextlib import suppress

from bench.fairness.model import (
    STALL_OF_LARGEST,
    Case,
    Rig,
    Scenario,
    Step,
    asking,
    handle,
    post,
    repeated,
)
from bench.fairness.scenarios import views
from bench.fairness.wire import COMMIT, Wire, op
from brokerd_protocol.framing import Frame

_TABLE = handle(0)
_BODY = bytes(16 << 20)
_PEAK = 500  # MB, with `max_pending` at 64 MiB
_LOCK = op("set_state", group="wanted", service="client", value=None)
_WAIT = op("receive", queue="server", top=1, timeout=None)
_ACTIVATION = "STATUS = ON, PROCEDURE_NAME = Idle, MAX_QUEUE_READERS = 1, EXECUTE AS OWNER"


def _start_many(rig: Rig, *operations: Frame) -> Wire:
    """Returns once the daemon has read them all."""
    wire = rig.connect()
    for _ in range(rig.size):
        wire.start(*operations)
    wire.commit()
    return wire


def _hear_all(rig: Rig, wire: Wire) -> None:
    for _ in range(rig.size):
        wire.answer()


def _wait_for_messages(rig: Rig) -> None:
    readers = _start_many(rig, _WAIT)
    repeated(lambda n: post())(rig)
    for answer in [readers.answer() for _ in range(rig.size)]:
        readers.finish(answer)
    _hear_all(rig, readers)


def _wait_for_a_lock(rig: Rig) -> None:
    rig.wire.call(_LOCK)
    waiters = _start_many(rig, _LOCK, COMMIT)
    rig.wire.commit()
    _hear_all(rig, waiters)


def _hold_locks(rig: Rig) -> None:
    holders = rig.kept["holders"] = rig.connect()
    for n in range(rig.size):
        holders.start(op("get_state", group=f"g{n}", service="client"))
    _hear_all(rig, holders)


def _prepare_many(rig: Rig) -> None:
    wire = rig.connect()
    for n in range(rig.size):
        wire.start(post(target_group="one"), op("prepare", marker=handle(n), table=_TABLE))
    _hear_all(rig, wire)


def _add_readers(rig: Rig) -> None:
    """One activated reader and one connection for each hundred of the size."""
    rig.wire.tsql("CREATE PROCEDURE Idle AS WAITFOR DELAY '01:00'")
    for n in range(max(1, rig.size // 100)):
        rig.connect()
        rig.wire.commit([op("create_service", name=f"idle{n}"), post(f"idle{n}")])
        rig.wire.tsql(f"ALTER QUEUE idle{n} WITH ACTIVATION ({_ACTIVATION})")


def _list_holders(rig: Rig) -> None:
    rig.kept["open"] = [row["id"] for row in views.rows(rig, "transactions", state="open")]


def _resolve_backwards(rig: Rig) -> None:
    numbers = reversed(range(rig.size))
    rig.wire.commit(op("resolve", marker=handle(n), commit=True) for n in numbers)


def _leave(rig: Rig) -> None:
    rig.kept["holders"].socket.close()
    rig.wire.ask(op("get_state", group=f"g{rig.size - 1}", service="client"))


def _stop_reading(rig: Rig) -> None:
    reader = _start_many(rig, _WAIT)
    for _ in range(rig.size):
        rig.wire.commit([post(body=_BODY)])
    reader.socket.close()


def _unread(operation: Frame) -> Step:
    def act(rig: Rig) -> None:
        wire = rig.connect()
        for _ in range(rig.size):
            wire.start(operation)
        rig.bystander.rate(rig.size / 50)  # time for the answers to pile up
        wire.socket.close()

    return act


def _queue_bodies_behind_a_lock(rig: Rig) -> None:
    rig.wire.call(_LOCK)
    wire = rig.connect()
    wire.socket.settimeout(1)
    with suppress(TimeoutError, ConnectionError):  # the daemon may stop reading
        for _ in range(rig.size):
            wire.start(_LOCK, post(body=_BODY), COMMIT)
    wire.socket.close()
    rig.wire.commit()


_TRANSACTIONS = [
    Case("op:receive by waiting readers", _wait_for_messages),
    Case("op:set_state behind one lock", _wait_for_a_lock),
    Case("op:get_state in open transactions", _hold_locks),
    Case("op:prepare of many", _prepare_many, prepare=_add_readers),
    *views.cases(views.OF_CLIENTS),
    Case("op:status with open transactions", asking("status"), only_reads=True),
    Case("op:in_doubt", asking("in_doubt", table=_TABLE), only_reads=True),
    Case("op:resolve", _resolve_backwards),
    Case(
        "op:kill",
        lambda rig: rig.wire.commit(op("kill", id=one) for one in rig.kept["open"]),
        prepare=_list_holders,
    ),
    Case("client:leaving with open transactions", _leave, prepare=_hold_locks),
]

_LARGE_ROW = "SELECT REPLICATE(CAST('x' AS VARCHAR(MAX)), 16000000)"
_UNREAD = [
    Case("client:unread receives", _stop_reading, peak=_PEAK),
    Case("client:unread peeks", _unread(op("peek", queue="server", top=1)), peak=_PEAK),
    Case("client:unread results", _unread(op("tsql", text=_LARGE_ROW)), peak=_PEAK),
    Case(
        "client:bodies behind a lock",
        _queue_bodies_behind_a_lock,
        peak=_PEAK,
        stall=STALL_OF_LARGEST,
    ),
]

SCENARIOS = [
    Scenario("transactions", 500, "transactions", _TRANSACTIONS),
    Scenario("unread", 5, "of 16 MiB", _UNREAD, flags=("--max-pending", "64MiB")),
]
