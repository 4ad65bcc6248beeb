"""A transaction that is too large for one step is still whole, and is not overtaken."""

import sqlite3
import time
from contextlib import closing
from functools import partial
from uuid import UUID

import pytest

from brokerd.engine.rules.dialogs import groups
from brokerd.engine.rules.transactions import remainders, storing
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.transaction import LARGE
from brokerd.sql.session.transaction import SqlTransaction
from brokerd_client import connect
from support.helpers import begin, column, dead, do, drain, eventually, in_thread, texts
from support.sql_scripts import script
from support.wire import Wire

BODIES = [str(number) for number in range(LARGE + 500)]


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        for service in ("shop", "billing", "other"):
            broker.create_service(service)
        broker.create_service("neighbour", queue="billing")
        yield broker


@pytest.fixture
def pause(monkeypatch):
    """Stops the applying of large commits after their first piece, until it is undone."""
    apply_piece = remainders._apply_piece

    def first_only(engine, remainder, entry):
        if entry.summary.position:
            time.sleep(0.001)
        else:
            apply_piece(engine, remainder, entry)

    monkeypatch.setattr(remainders, "_apply_piece", first_only)
    return monkeypatch


def post_all(broker, bodies=BODIES, **options):
    with broker.transaction() as tx:
        for body in bodies:
            tx.post("shop", "billing", body, **options)


def depth(broker):
    return next(q["depth"] for q in broker.status()["queues"] if q["name"] == "billing")


def stored_pieces(daemon):
    daemon.stop()
    with closing(sqlite3.connect(daemon.settings.data / "broker.db")) as db:
        return db.execute("SELECT count(*) FROM entries WHERE kind = 'piece'").fetchone()[0]


@pytest.mark.parametrize("target_group", [None, "g"])
def test_it_is_all_there_when_its_commit_returns(daemon, broker, target_group):
    post_all(broker, target_group=target_group)
    assert broker.view("transactions") == []
    assert texts(drain(broker)) == BODIES
    assert stored_pieces(daemon) == 0


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("room", [0, 10])
def test_later_commits_go_on_and_do_not_overtake_it(daemon, broker, pause, restarts, room):
    broker.alter_queue("billing", max_messages=room)
    sending = in_thread(post_all, broker)
    eventually(lambda: depth(broker))
    do(broker, "post", "other", "billing", "later")
    do(broker, "post", "shop", "other", "elsewhere")
    assert texts(drain(broker, "other")) == ["elsewhere"]
    later = ["later"]
    if not room:  # a full queue keeps no order between its services
        begin(broker, "last", target="neighbour")
        later.append("last")
    assert (
        "follows a large commit" in column(broker, "transmission_queue", "transmission_status")[-1]
    )
    if restarts:
        daemon.restart()
    pause.undo()
    sending.result(60)
    broker.alter_queue("billing", max_messages=0)
    eventually(lambda: depth(broker) == len(BODIES + later))
    received = texts(drain(broker))
    assert received[: len(BODIES)] == BODIES and sorted(received[len(BODIES) :]) == sorted(later)


def test_it_is_not_overtaken_while_it_waits_behind_another(daemon, broker, pause):
    engine, between = daemon.runtime.engine, ["between"] * (LARGE - 1)
    first = in_thread(post_all, broker)
    eventually(lambda: depth(broker))
    for _ in range(5):
        post_all(broker, between)
    second = in_thread(post_all, broker)
    eventually(lambda: len(engine.applying) == 2)
    do(broker, "post", "shop", "neighbour", "last")
    pause.undo()
    first.result(60)
    second.result(60)
    expected = BODIES + between * 5 + BODIES + ["last"]
    eventually(lambda: depth(broker) == len(expected))
    assert texts(sorted(drain(broker), key=lambda message: message.id)) == expected


def test_a_message_from_a_link_does_not_overtake_it(sites, pause):
    sites.office.create_service("shop")
    sending = in_thread(post_all, sites.office)
    eventually(lambda: depth(sites.office))
    do(sites.shop, "post", "shop", "billing", "linked")
    reasons = partial(column, sites.shop, "transmission_queue", "transmission_status")
    eventually(lambda: "follows a large commit" in reasons()[0])
    pause.undo()
    sending.result(60)
    eventually(lambda: depth(sites.office) > len(BODIES))
    assert texts(drain(sites.office)) == [*BODIES, "linked"]


def test_nothing_is_left_of_one_that_was_cut_off_before_its_commit(daemon, broker, monkeypatch):
    add_piece = storing._add_piece

    def first_only(engine, tx, summary):
        if not summary.pieces:
            add_piece(engine, tx, summary)

    monkeypatch.setattr(storing, "_add_piece", first_only)
    monkeypatch.setattr(storing, "discard_pieces", lambda *_: None)  # as a crash leaves them
    with Wire(daemon.url) as wire:
        wire.hello()
        post = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b"x"}
        wire.start(*[post] * len(BODIES), {"op": "commit"})
        engine = daemon.runtime.engine
        eventually(lambda: any(tx.summary for tx in set(engine.locks.holders.copy().values())))
    assert stored_pieces(daemon) == 1
    daemon.start()
    assert (depth(broker), stored_pieces(daemon)) == (0, 0)


def test_a_large_receive_commits_with_its_replies_and_state(daemon, broker, pause):
    with broker.transaction() as tx:
        for body in BODIES[:700]:
            tx.send(tx.begin_dialog("shop", "billing"), body)
    for start in range(700, len(BODIES), 900):
        with broker.transaction() as tx:
            for body in BODIES[start : start + 900]:
                tx.send(tx.begin_dialog("shop", "billing"), body)

    def answer_all():
        with broker.transaction() as tx:
            messages = tx.receive("billing", top=10_000, groups=10_000)
            for message in messages:
                tx.reply(message, message.text)
                tx.end(message.dialog)
            tx.set_state("count", len(messages), service="billing")

    answering = in_thread(answer_all)
    eventually(lambda: depth(broker) < len(BODIES))
    daemon.restart()
    pause.undo()
    answering.result(60)
    assert do(broker, "get_state", "count", service="billing") == len(BODIES)
    assert texts(drain(broker, "shop")) == [text for body in BODIES for text in (body, "END")]
    assert (depth(broker), dead(broker)) == (0, [])


def test_a_large_rollback_charges_each_message_once(broker):
    post_all(broker)
    with broker.transaction() as tx:
        assert len(tx.receive("billing", top=10_000, groups=10_000)) == len(BODIES)
        tx.rollback("no")
    messages = drain(broker)
    assert texts(messages) == BODIES and {message.attempts for message in messages} == {2}


@pytest.mark.parametrize("commits", [True, False])
def test_a_large_prepared_transaction_is_settled_after_a_restart(daemon, broker, commits):
    post = {"op": "post", "from_service": "shop", "to_service": "billing", "target_group": "g"}
    with Wire(daemon.url) as wire:
        wire.hello()
        for marker, bodies in (1, BODIES), (2, ["behind"]):
            posts = [post | {"body": body.encode()} for body in bodies]
            prepare = {"op": "prepare", "marker": UUID(int=marker).bytes, "table": bytes(16)}
            assert wire.ask(*posts, prepare)["t"] == "reply"
    daemon.restart()
    broker.resolve(UUID(int=2), commit=True)
    broker.resolve(UUID(int=1), commit=commits)
    assert texts(drain(broker)) == BODIES * commits + ["behind"]
    assert stored_pieces(daemon) == 0


@pytest.mark.parametrize("tables", ["", "INSERT Log VALUES (1)"])
def test_t_sql_commits_a_large_transaction(broker, command, daemon, tables):
    script = f"""CREATE TABLE Log (Id INT)
        DECLARE @h UNIQUEIDENTIFIER, @n INT = 0
        BEGIN TRANSACTION {tables}
        WHILE @n < {len(BODIES)} BEGIN
            BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing';
            SEND ON CONVERSATION @h (CAST(@n AS NVARCHAR(9))); SET @n += 1
        END
        COMMIT"""
    command("--url", daemon.url, "sql", "-Q", script)
    assert texts(drain(broker)) == BODIES


def test_a_purge_finds_all_of_a_large_commit(broker, pause):
    sending = in_thread(post_all, broker)
    eventually(lambda: depth(broker))
    purging = in_thread(broker.purge, queue="billing")
    pause.undo()
    sending.result(60)
    purging.result(60)
    assert depth(broker) == 0


@pytest.mark.parametrize("size", [1, 1000])
def test_one_that_is_small_once_its_sends_are_joined_is_delivered(daemon, broker, size):
    """Sends to two dialogs in turn cannot be joined, so the larger size needs several pieces."""
    with broker.transaction() as tx:
        one, other = (tx.begin_dialog("shop", "billing").bytes for _ in range(2))
    handles = [one] * 4 * LARGE + [other, one] * (storing.PIECE if size > 1 else 1)
    with Wire(daemon.url) as wire:
        wire.hello()
        sends = [{"op": "send", "dialogs": [handle], "bodies": [bytes(size)]} for handle in handles]
        assert wire.ask(*sends, {"op": "commit"})["t"] == "reply"
    assert depth(broker) == len(sends)
    assert stored_pieces(daemon) == 0


def test_a_commit_with_many_locks_and_no_changes_frees_them_in_slices(daemon, broker, monkeypatch):
    freed, release = [], groups.release
    monkeypatch.setattr(
        groups, "release", lambda e, some: freed.append(len(some)) or release(e, some)
    )
    with Wire(daemon.url) as wire:
        wire.hello()
        posts = [{"op": "post", "from_service": "shop", "to_service": "billing", "body": b"x"}]
        undone = {"op": "savepoint"}, *posts * len(BODIES), {"op": "rollback_savepoint"}
        assert wire.ask(*undone, {"op": "commit"})["t"] == "reply"
    assert sum(freed) >= len(BODIES) and max(freed) <= LARGE
    assert not daemon.runtime.engine.locks.holders


def test_a_cancel_ends_a_transaction_that_waits_for_what_it_settled(daemon, broker, pause):
    post = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b"x"}
    marker = {"marker": bytes(16), "table": bytes(16)}
    with Wire(daemon.url) as wire:
        wire.hello()
        assert wire.ask(*[post] * len(BODIES), {"op": "prepare", **marker})["t"] == "reply"
        tx = wire.start({"op": "settle", "commit": True, **marker})
        eventually(lambda: depth(broker))
        wire.write({"t": "cancel", "tx": tx})
        wire.start({"op": "rollback"})
        first = wire.read()
        pause.undo()
        assert (first["tx"], first.get("name")) == (tx, "Cancelled")
    eventually(lambda: depth(broker) == len(BODIES))


def test_t_sql_receives_again_what_it_has_just_rolled_back(broker):
    post_all(broker)
    text = f"""DECLARE @body VARBINARY(MAX), @n INT = 0
        BEGIN TRANSACTION
        WHILE @n < {len(BODIES)} BEGIN
            RECEIVE TOP (1) @body = message_body FROM billing; SET @n += 1
        END
        ROLLBACK;
        RECEIVE TOP (1) message_body FROM billing"""
    assert script(broker, text) == ([(b"0",)], [])


def test_the_drop_of_a_contract_fails_all_dialogs_of_a_large_commit(daemon, broker, pause):
    broker.create_contract("deal", {"DEFAULT": "any"})

    def begin_all():
        with broker.transaction() as tx:
            for body in BODIES:
                tx.send(tx.begin_dialog("billing", "missing", contract="deal"), body)

    sending, engine = in_thread(begin_all), daemon.runtime.engine
    eventually(lambda: engine.applying and engine.applying[0].summary.position)
    dropping = in_thread(broker.drop_contract, "deal")
    eventually(lambda: dropping.done() or Prepared in engine.waits.watchers)
    pause.undo()
    sending.result(60)
    dropping.result(60)
    eventually(lambda: not engine.catalog.sweeps)
    assert depth(broker) == len(BODIES)


def test_t_sql_receives_again_what_an_error_has_just_rolled_back(broker, monkeypatch):
    post_all(broker)
    advance, await_remainder, waits = remainders.advance, SqlTransaction.await_remainder, []

    def noted(tran):
        waits.append(tran._tx.remainder)
        return await_remainder(tran)

    monkeypatch.setattr(SqlTransaction, "await_remainder", noted)
    monkeypatch.setattr(remainders, "advance", lambda engine: any(waits) and advance(engine))
    text = f"""DECLARE @body VARBINARY(MAX), @n INT = 0
        BEGIN TRANSACTION
        WHILE @n < {len(BODIES)} BEGIN
            RECEIVE TOP (1) @body = message_body FROM billing; SET @n += 1
        END
        SET @n = CAST('x' AS INT)"""
    try:
        outcome = script(broker, text, "RECEIVE TOP (1) message_body FROM billing")
    finally:
        monkeypatch.undo()
    assert outcome == ([(b"0",)], [245])
