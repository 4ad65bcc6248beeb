"""Many definitions of each kind: making, using, viewing, changing and dropping them.

Messaging grows with the definitions here, so a cost for each definition shows as quadratic.
"""

from collections.abc import Callable
from dataclasses import replace

from bench.fairness.model import (
    Case,
    Rig,
    Scenario,
    asking,
    in_turn,
    post,
    repeated,
    script,
    sweeping,
)
from bench.fairness.scenarios import functions, views
from bench.fairness.scenarios.messaging import take_all
from bench.fairness.wire import Wire, op
from brokerd.security import identity
from brokerd.throwaway import throwaway_daemon
from brokerd_protocol import system

_LINK = ("--link", "127.0.0.1:0")
_FEW = 100  # one in this many, for what hashes a password
_SOME = 10
_TABLE = """
CREATE TABLE t{n}
    (Id INT PRIMARY KEY, Parent INT REFERENCES t{n} (Id), A INT DEFAULT 1 CHECK (A > 0))
"""
_MODULES = (
    "CREATE PROCEDURE p{n} @a INT AS SELECT @a",
    "CREATE VIEW v{n} AS SELECT Id FROM t{n}",
    "CREATE TRIGGER r{n} ON t{n} AFTER INSERT AS RETURN",
)


def _each(kind: str, prefix: str, one_in: int = 1, /, **fields: object) -> Case:
    """The operation on each of the numbered names. In text fields, `{n}` is the number."""

    def make(n: int) -> dict[str, object]:
        own = {k: v.format(n=n) if isinstance(v, str) else v for k, v in fields.items()}
        return op(kind, **own, **({"name": f"{prefix}{n}"} if prefix else {}))

    return Case(f"op:{kind}", repeated(make, one_in))


def _swept(case: Case) -> Case:
    """Each of its operations reads every dialog, and both are ten times as many."""
    return replace(case, growth=100)


def _define_tables(rig: Rig) -> None:
    for n in range(max(1, rig.size // _SOME)):
        rig.wire.tsql(*(text.format(n=n) for text in (_TABLE, *_MODULES)))


def _draining(queue: str) -> Callable[[Rig], None]:
    def act(rig: Rig) -> None:
        take_all(rig, queue)
        rig.wire.commit()

    return act


def _make_certificates(rig: Rig) -> None:
    count = max(1, rig.size // _SOME)
    rig.kept["certificates"] = [identity.generate()[0].certificate for _ in range(count)]


def _create_links(rig: Rig) -> None:
    rig.wire.commit(
        op("create_link", name=f"link{n}", certificate=certificate, allow=[f"service{n}"])
        for n, certificate in enumerate(rig.kept["certificates"])
    )


def _be_invited(rig: Rig) -> None:
    host = Wire(rig.stack.enter_context(throwaway_daemon(*_LINK)).url)
    names = [f"far{n}" for n in range(max(1, rig.size // _SOME))]
    with host.socket:
        host.commit(op("create_service", name=name) for name in names)
        rig.kept["token"] = host.ask(op("invite_link", name="guest", allow=names))


_MAKING = [
    _each("create_database", "database", _SOME),
    _each("create_message_type", "type"),
    Case(
        "op:create_contract",
        repeated(lambda n: op("create_contract", name=f"contract{n}", types={f"type{n}": "any"})),
    ),
    _each("create_queue", "queue"),
    _each("create_service", "service", queue="server"),
    _each("create_priority", "priority", level=7, remote_service="service{n}"),
    _each("create_route", "route", address="link://none", service="remote{n}"),
    _each("create_topic", "topic"),
    _each("create_schedule", "leap", cron="0 0 29 2 *", from_service="client", to_service="server"),
    _each("register_outbox", "outbox"),
    _each("subscribe", "", topic="topic0", service="service{n}"),
    _each(
        "create_event_notification",
        "event",
        queue="queue{n}",
        service="watcher",
        event="QUEUE_ACTIVATION",
    ),
    _each("create_user", "user", _FEW, password="a long password"),
    Case(
        "op:create_token",
        repeated(
            lambda n: op("create_token", name=f"token{n}", user="user0", digest=n.to_bytes(32))
        ),
    ),
    _each("grant", "", permission="receive", to="user0", queue="queue{n}"),
    Case("op:create_link", _create_links, prepare=_make_certificates),
    _each("invite_link", "invited", _SOME),
    Case(
        "op:join_link",
        lambda rig: rig.wire.ask(op("join_link", name="host", token=rig.kept["token"])),
        prepare=_be_invited,
    ),
    Case("sql:CREATE of tables and modules", _define_tables),
]

_USING = [
    Case("op:post under priority rules", repeated(lambda n: post(f"service{n}"))),
    Case("op:peek at a queue of many services", asking("peek", queue="server"), only_reads=True),
    Case(
        "op:receive from a queue of many services",
        repeated(lambda n: op("receive", queue="server", top=1)),
    ),
    Case(
        "op:publish",
        in_turn(
            asking("publish", from_service="client", topic="topic0", body=b""), _draining("server")
        ),
    ),
    Case("op:post along routes", repeated(lambda n: post(f"remote{n}"))),
    Case("op:post to missing names", repeated(lambda n: post(f"servise{n}"))),
    Case("op:status with missing names", asking("status"), only_reads=True),
    Case("op:diagnose with missing names", asking("diagnose"), only_reads=True),
    Case("op:view with missing names", views.paging("transmission_queue"), only_reads=True),
    _each("set_receipt", "outbox", value=bytes(1000)),
    _each("get_receipt", "outbox"),
    _each("report_outbox", "outbox", place="place{n}"),
    Case("op:certificate", asking("certificate"), only_reads=True),
    *views.cases(views.OF_DEFINITIONS),
    *functions.of_definitions(),
    Case("sql:EXEC among many modules", script("EXEC p0 1"), only_reads=True),
    # One change tries every held name again, and one sweep reads every dialog. So these run once,
    # and the purge leaves neither to the many changes that follow.
    Case("op:alter_queue with missing names", asking("alter_queue", name="server", max_attempts=3)),
    Case("op:purge of held posts", sweeping(op("purge", older_than=0))),
]

_CHANGING = [
    _each("alter_database", "database", _SOME, honor_priority=False),
    _each("alter_message_type", "type", validation="json"),
    _each("alter_contract", "contract", add_types={"type0": "any"}),
    _each("alter_schedule", "leap", timezone="Europe/Berlin"),
    _each("alter_queue", "queue", max_attempts=3),
    _swept(_each("alter_service", "service", idle_limit=3600)),
    _each("alter_priority", "priority", level=3),
    _each("alter_route", "route", lifetime=3600),
    _each("alter_user", "user", _FEW, password="another password"),
    _each("alter_link", "link", _SOME, allow=["server"]),
    Case("op:rotate_key", asking("rotate_key")),
    _swept(_each("reset_link", "link", _SOME)),
]

_DROPPING = [
    _swept(_each("drop_link", "link", _SOME)),
    _each("revoke_token", "token"),
    _each("revoke", "", permission="receive", to="user0", queue="queue{n}"),
    _each("drop_user", "user", _FEW),
    _each("drop_event_notification", "event"),
    _each("unsubscribe", "", topic="topic0", service="service{n}"),
    _each("drop_topic", "topic"),
    _each("drop_schedule", "leap"),
    _each("drop_outbox", "outbox"),
    _each("drop_route", "route"),
    _each("drop_priority", "priority"),
    _swept(_each("drop_service", "service")),
    _each("drop_queue", "queue"),
    _swept(_each("drop_contract", "contract")),
    _each("drop_message_type", "type"),
    _each("drop_database", "database", _SOME),
]

_add_watcher = asking("create_service", name="watcher", contracts=[system.NOTIFICATION_CONTRACT])
_CASES = [*_MAKING, *_USING, *_CHANGING, *_DROPPING]
SCENARIOS = [Scenario("definitions", 100, "of each", _CASES, _add_watcher, _LINK)]
