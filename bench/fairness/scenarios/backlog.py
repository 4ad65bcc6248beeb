"""Looking at, backing up and clearing a daemon that holds many dialogs and messages."""

from contextlib import suppress

from bench.fairness.model import Case, Rig, Scenario, Step, asking, post, repeated, script, sweeping
from bench.fairness.scenarios import views
from bench.fairness.scenarios.messaging import begin, send, take_all
from bench.fairness.wire import Refused, op


def _switch(rig: Rig) -> None:
    with suppress(Refused):  # since this daemon is no cluster
        rig.wire.ask(op("switch_primary", node="another"))


def _build(rig: Rig) -> None:
    """The size in open dialogs, and half of it each in held, dead and failing messages."""
    rig.wire.commit([op("create_service", name=name) for name in ("failing", "dying")])
    repeated(lambda n: post(), one_in=2)(rig)
    rig.wire.commit([op("bury", id=run["id"], reason="unwanted") for run in take_all(rig)])
    repeated(lambda n: post("failing"), one_in=2)(rig)
    take_all(rig, "failing")
    rig.wire.call(op("rollback", reason="It failed."))
    repeated(lambda n: post("missing"), one_in=2)(rig)
    repeated(lambda n: [begin(n), send(n)])(rig)


def _back_up(rig: Rig) -> None:
    rig.kept["backup"] = rig.wire.ask(op("backup"))


def _read_backup(rig: Rig) -> None:
    backup = rig.kept["backup"]
    for name, size in backup["files"].items():
        offset = 0
        while offset < size:
            offset += len(
                rig.wire.ask(op("read_backup", id=backup["id"], file=name, offset=offset))
            )


def _list_letters(rig: Rig) -> None:
    rig.kept["letters"] = [row["id"] for row in views.rows(rig, "dead_letters")]


def _on_letters(kind: str, first: int) -> Step:
    return lambda rig: rig.wire.commit(op(kind, id=one) for one in rig.kept["letters"][first::2])


def _searching(kind: str, **fields: object) -> Step:
    def act(rig: Rig) -> None:
        after = rig.wire.ask(op(kind, **fields))["after"]
        while after is not None:
            after = rig.wire.ask(op(kind, after=after, **fields))["after"]

    return act


def _bury_more(rig: Rig) -> None:
    repeated(lambda n: post("dying"))(rig)
    rig.wire.commit([op("bury", id=run["id"], reason="unwanted") for run in take_all(rig, "dying")])


def _release(rig: Rig) -> None:
    rig.wire.commit([op("create_service", name="missing")])
    while views.rows(rig, "transmission_summary"):
        pass


_CASES = [
    *views.cases(views.OF_MESSAGES),
    Case("op:view with a filter", views.paging("conversation_endpoints", state="ER"), None, True),
    Case("op:peek", asking("peek", queue="server", top=10**6), only_reads=True),
    Case("sql:SELECT from a queue", script("SELECT * FROM server"), only_reads=True),
    Case("op:status with a backlog", asking("status"), only_reads=True),
    Case("op:diagnose with a backlog", asking("diagnose"), only_reads=True),
    Case("op:switch_primary", _switch, only_reads=True),
    Case("op:find", _searching("find"), only_reads=True),
    Case("op:find by text", _searching("find", text="nowhere"), only_reads=True),
    Case("op:causes", _searching("causes", tracebacks=True), only_reads=True),
    Case("op:peek by text", asking("peek", queue="server", text="nowhere"), only_reads=True),
    Case("op:backup", _back_up),
    Case("op:read_backup", _read_backup),
    Case("op:retry", _on_letters("retry", 0), prepare=_list_letters),
    Case("op:discard", _on_letters("discard", 1)),
    Case("op:repair to retry", _searching("repair", action="retry"), prepare=_bury_more),
    Case("op:repair to discard", _searching("repair", action="discard"), prepare=_bury_more),
    Case(
        "op:redirect",
        sweeping(op("redirect", old="astray", new="dying")),
        prepare=repeated(lambda n: post("astray", target_group="g")),
    ),
    Case("op:create_service that messages wait for", _release),
    Case("op:alter_service to move", asking("alter_service", name="server", queue="failing")),
    Case("op:purge", sweeping(op("purge", service="missing"))),
    Case("op:drop_service with dialogs", sweeping(op("drop_service", name="server"))),
    Case(
        "op:await_sweep of a new broker",
        sweeping(op("alter_database", name="master", new_broker=True)),
    ),
]

SCENARIOS = [Scenario("backlog", 2000, "dialogs", _CASES, _build)]
