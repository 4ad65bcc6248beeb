"""Commit, rollback, savepoints, keys, locks and waiting."""

from threading import Barrier
from uuid import uuid4

import pytest

import brokerd_client as client
from support.helpers import (
    PATIENCE,
    await_readers,
    begin,
    converse,
    do,
    drain,
    eventually,
    in_thread,
    state,
    take,
    texts,
)


def test_a_rollback_undoes_every_verb(broker):
    initiator = begin(broker, "a", "b", "c")
    before = broker.view("conversation_endpoints")
    with pytest.raises(KeyError), broker.transaction() as tx:
        first, _ = tx.receive("billing", top=2)
        tx.reply(first, "reply")
        tx.set_state(first.group, "state")
        tx.set_timer(first.dialog, 0)
        tx.move(initiator, "elsewhere")
        tx.end(initiator)
        tx.send(tx.begin_dialog("shop", "billing"), "new")
        tx.post("shop", "billing", "post")
        tx.flush()
        raise KeyError("no such order")
    assert broker.view("conversation_endpoints") == before
    assert do(broker, "get_state", first.group) is None
    again = drain(broker)
    assert [(m.text, m.attempts) for m in again] == [("a", 2), ("b", 2), ("c", 1)]
    assert again[0].last_failure == "KeyError: 'no such order'"


def test_a_message_is_invisible_until_its_commit(broker):
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        tx.send(dialog, "soon")
        assert tx.receive("billing") == take(broker) == broker.peek("billing") == []
        assert (state(tx, dialog), state(broker, dialog)) == ("SO", None)
    assert texts(take(broker)) == ["soon"]


def test_a_closed_broker_returns_its_messages_in_order(daemon, broker, open_broker):
    begin(broker, "a", "b")
    other = open_broker(daemon.url)
    assert texts(other.transaction().receive("billing", top=1)) == ["a"]
    other.close()
    assert texts(take(broker, timeout=PATIENCE)) == ["a", "b"]


def test_a_deferred_error_names_its_call_and_rolls_back(broker):
    named = r"send \(call 3 of the transaction\)"
    with pytest.raises(client.UnknownDialog, match=named), broker.transaction() as tx:
        tx.send(tx.begin_dialog("shop", "billing"), "good")
        tx.send(uuid4(), "bad")
    assert drain(broker) == []


def test_a_swallowed_error_does_not_pass_for_a_commit(broker):
    with pytest.raises(client.TransactionClosed), broker.transaction() as tx:
        tx.send(uuid4(), "bad")
        with pytest.raises(client.UnknownDialog):
            tx.flush()


def test_a_failed_receive_leaves_the_transaction_alive(broker):
    with broker.transaction() as tx:
        tx.post("shop", "billing", "kept")
        with pytest.raises(client.UnknownObject):
            tx.receive("nowhere")
    assert texts(drain(broker)) == ["kept"]


def test_an_ended_transaction_refuses_calls(broker):
    with broker.transaction() as tx:
        tx.post("shop", "billing", "once")
        tx.commit()
        with pytest.raises(client.TransactionClosed):
            tx.post("shop", "billing", "twice")
    assert texts(drain(broker)) == ["once"]


def test_commit_and_receive_commits_before_it_waits(broker):
    begin(broker, "a", "b")
    with broker.transaction() as tx:
        (first,) = tx.receive("billing", top=1)
        tx.reply(first, "done a")
        assert texts(tx.commit_and_receive("billing")) == ["b"]
        waiting = in_thread(tx.commit_and_receive, "billing", timeout=PATIENCE)
        assert texts(take(broker, "shop")) == ["done a"]
        await_readers(broker, "billing", 1)
        assert broker.peek("billing") == []
        begin(broker, "c")
        assert texts(waiting.result()) == ["c"]
        tx.rollback()
    assert texts(drain(broker)) == ["c"]


@pytest.mark.parametrize("flush", [False, True])
def test_savepoints_nest(broker, flush):
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        tx.send(dialog, "a")
        with tx.savepoint():
            tx.send(dialog, "b")
            with pytest.raises(KeyError), tx.savepoint():
                tx.send(dialog, "undone")
                with tx.savepoint() if flush else pytest.raises(KeyError):
                    tx.end(dialog)
                    if not flush:
                        raise KeyError
                raise KeyError
            tx.send(dialog, "c")
    assert [(m.text, m.sequence) for m in drain(broker)] == [("a", 0), ("b", 1), ("c", 2)]


def test_a_brokers_error_undoes_only_its_savepoint(broker):
    with broker.transaction() as tx:
        tx.post("shop", "billing", "before")
        with pytest.raises(client.UnknownDialog), tx.savepoint():
            tx.post("shop", "billing", "inside")
            tx.send(uuid4())
        tx.post("shop", "billing", "after")
    assert texts(drain(broker)) == ["before", "after"]


def test_a_savepoint_returns_messages_and_keeps_the_lock(broker):
    begin(broker, "a", "b", "c")
    with broker.transaction() as tx:
        tx.receive("billing", top=1)
        with pytest.raises(KeyError), tx.savepoint():
            assert texts(tx.receive("billing")) == ["b", "c"]
            raise KeyError
        assert texts(tx.receive("billing", top=1)) == ["b"]
        assert take(broker) == []
    assert [(m.text, m.attempts) for m in take(broker)] == [("c", 1)]


def test_readers_skip_a_held_group_and_arrivals_ignore_the_lock(broker):
    dialog = begin(broker, "a1")
    begin(broker, "b1")
    with broker.transaction() as tx:
        (held,) = tx.receive("billing")
        do(broker, "send", dialog, "a2")
        assert texts(drain(broker)) == ["b1"]
        assert take(broker, dialog=held.dialog) == take(broker, group=held.group) == []
        assert texts(tx.receive("billing")) == ["a2"]


def test_a_writer_waits_for_the_lock(broker):
    dialog = begin(broker)
    with broker.transaction() as tx:
        tx.send(dialog, "first")
        tx.flush()
        waiting = in_thread(do, broker, "send", dialog, "third")
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        tx.send(dialog, "second")
    waiting.result()
    assert texts(drain(broker)) == ["first", "second", "third"]


@pytest.mark.parametrize("size", [2, 3])
def test_a_deadlock_has_one_victim(broker, size):
    dialogs = [begin(broker) for _ in range(size)]
    all_hold_one = Barrier(size)

    def cross(me):
        with broker.transaction() as tx:
            tx.send(dialogs[me], str(me))
            tx.flush()
            all_hold_one.wait()
            tx.send(dialogs[me - 1], str(me))

    outcomes = [f.exception() for f in [in_thread(cross, me) for me in range(size)]]
    (victim,) = [me for me in range(size) if outcomes[me]]
    assert isinstance(outcomes[victim], client.Deadlock) and outcomes[victim].number == 1205
    survivors = [str(me) for me in range(size) if me != victim]
    assert sorted(texts(drain(broker))) == sorted(survivors * 2)


def test_a_message_wakes_one_reader(broker):
    readers = [in_thread(take, broker, timeout=None) for _ in range(5)]
    await_readers(broker, "billing", 5)
    for sent in range(1, 6):
        begin(broker, str(sent))
        eventually(lambda sent=sent: sum(reader.done() for reader in readers) == sent)
        await_readers(broker, "billing", 5 - sent)
    assert sorted(texts(reader.result()) for reader in readers) == [[n] for n in "12345"]


def test_a_wait_ends_empty_at_its_time_out(broker):
    assert take(broker, timeout=0.05) == []
    assert do(broker, "next_group", "billing", timeout=0.05) is None


def test_a_filtered_wait_gets_only_its_own(broker):
    initiator, target = converse(broker)
    _, other = converse(broker)
    waiting = in_thread(take, broker, "shop", dialog=initiator, timeout=PATIENCE)
    do(broker, "send", other, "not yours")
    do(broker, "send", target, "yours")
    assert texts(waiting.result()) == ["yours"]


def test_a_key_commits_once_in_a_day(daemon, broker):
    def order():
        with broker.transaction(key="request-1") as tx:
            tx.post("shop", "billing", "order")

    with broker.transaction(key="request-1") as tx:
        tx.flush()
        tx.rollback()
    outcomes = [future.exception() for future in [in_thread(order) for _ in range(8)]]
    assert sum(isinstance(error, client.AlreadyCommitted) for error in outcomes) == 7
    daemon.restart()
    daemon.advance(23 * 3600)
    with pytest.raises(client.AlreadyCommitted, match="request-1"):
        order()
    assert texts(drain(broker)) == ["order"]
    daemon.advance(3601)
    order()
    assert texts(drain(broker)) == ["order"]


@pytest.mark.settings(max_transaction="4KiB")
def test_a_receive_stops_at_the_transactions_limit(broker):
    for _ in range(10):
        do(broker, "post", "shop", "billing", bytes(900), target_group="g")
    assert len(take(broker)) == 4
