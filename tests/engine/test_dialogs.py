"""Beginning, sending, receiving and ending."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

import brokerd_client as client
from brokerd.engine.state import dialog_states as states
from support.audit import count_rows
from support.helpers import begin, column, converse, dead, do, drain, state, take, texts


def test_a_whole_conversation_leaves_no_row_behind(daemon, broker):
    initiator = begin(broker, "order 42")
    with broker.transaction() as tx:
        (order,) = tx.receive("billing")
        tx.reply(order, "paid")
        tx.end(order.dialog)
    assert state(broker, initiator) == "DI"
    with broker.transaction() as tx:
        reply, end = tx.receive("shop")
        tx.end(initiator)
    assert texts([order, reply, end]) == ["order 42", "paid", "END"]
    assert [m.sequence for m in (order, reply, end)] == [0, 0, 1]
    assert reply.dialog == initiator != order.dialog
    assert broker.view("conversation_endpoints") == broker.view("conversation_groups") == []
    daemon.stop()
    assert [count_rows(daemon.settings.data, t) for t in ("endpoints", "groups", "runs")] == [0] * 3


def test_a_message_describes_itself(broker):
    headers = {"trace": "abc", "n": [1, 2.5, None, b"x"]}
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing", target_group="customer 7")
        tx.send(dialog, {"price": "5 €"}, type="order", headers=headers)
    (m,) = take(broker)
    assert (m.type, m.json, m.headers) == ("order", {"price": "5 €"}, headers)
    assert (m.from_service, m.to_service, m.contract) == ("shop", "billing", "DEFAULT")
    assert (m.group_name, m.priority, m.attempts) == ("customer 7", 5, 1)
    assert m.link is m.last_failure is m.error is None
    assert abs(m.enqueued_at - datetime.now(UTC)) < timedelta(minutes=5)


@pytest.mark.parametrize("body", [b"", b"\x00\xff", bytes(3_000_000)], ids=len)
def test_bodies_survive_a_restart_as_they_are(daemon, broker, body):
    begin(broker, body)
    daemon.restart()
    assert [m.body for m in take(broker)] == [body]


def test_a_receive_takes_one_group_unless_it_asks_for_more(broker):
    for name in "abcd":
        begin(broker, f"{name}1", f"{name}2")
    assert texts(take(broker)) == ["a1", "a2"]
    assert texts(take(broker, top=1)) == ["b1"]
    assert texts(take(broker, groups=2)) == ["b2", "c1", "c2"]
    assert texts(take(broker, groups=9, top=1)) == ["d1"]


def test_a_receive_by_dialog_or_group(broker):
    first, far_first = converse(broker, group="order")
    second, far_second = converse(broker, group="order")
    other, far_other = converse(broker)
    for handle, text in [(far_other, "other"), (far_first, "first"), (far_second, "second")] * 2:
        do(broker, "send", handle, text)
    assert texts(take(broker, "shop", dialog=second, top=1)) == ["second"]
    batch = take(broker, "shop", group="order")
    assert texts(batch) == ["first", "first", "second"]
    assert take(broker, "shop", group=batch[0].group) == take(broker, "shop", group=uuid4()) == []
    assert take(broker, "shop", dialog=first) == []
    with pytest.raises(client.InvalidArgument, match="receives on queue 'shop'"):
        take(broker, "billing", dialog=other)


def test_a_transaction_reads_on_from_where_it_stopped(broker):
    begin(broker, *"abcde")
    with broker.transaction() as tx:
        batches = [texts(tx.receive("billing", top=2)) for _ in range(4)]
    assert batches == [["a", "b"], ["c", "d"], ["e"], []]


def test_a_receive_is_capped_in_bytes(broker):
    begin(broker, *[bytes(3_000_000)] * 3)
    assert [len(take(broker)) for _ in range(3)] == [2, 1, 0]


def test_peek_takes_nothing_and_sees_held_messages(broker):
    begin(broker, "a", "b")
    begin(broker, "c")
    with broker.transaction() as tx:
        tx.receive("billing")
        assert texts(broker.peek("billing")) == ["a", "b", "c"]
        assert texts(broker.peek("billing", top=1)) == ["a"]
    assert texts(broker.peek("billing")) == texts(drain(broker)) == ["c"]


def test_an_error_comes_after_earlier_messages(broker):
    initiator, target = converse(broker)
    with broker.transaction() as tx:
        tx.send(target, "partly done")
        tx.end(target, error=50, description="no <stock> & é")
    assert state(broker, initiator) == "ER"
    _, error = batch = take(broker, "shop")
    assert texts(batch) == ["partly done", "ERROR 50"]
    assert (error.error.description, error.sequence) == ("no <stock> & é", -1)
    assert error.body.startswith(b"\xff\xfe") and "<Code>50</Code>" in error.text
    do(broker, "end", initiator)
    assert broker.view("conversation_endpoints") == []


def test_unread_messages_become_dead_letters_at_an_end(broker):
    begin(broker, "read", "unread")
    with broker.transaction() as tx:
        (message,) = tx.receive("billing", top=1)
        tx.end(message.dialog)
        assert tx.receive("billing") == []
    (letter,) = broker.view("dead_letters")
    assert (letter["message_body"], letter["message_sequence_number"]) == (b"unread", 1)
    assert "ended the dialog before receiving" in letter["reason"]


def test_a_reply_to_an_ended_dialog_is_a_dead_letter_and_a_send_an_error(broker):
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        tx.send(dialog, "fire and forget")
        tx.end(dialog)
    with broker.transaction() as tx:
        message, _ = tx.receive("billing")
        tx.reply(message, "too late")
    assert dead(broker) == ["too late"]
    for handle in (dialog, message.dialog):
        with pytest.raises(client.CannotSend, match=str(handle)):
            do(broker, "send", handle, "x")


def test_a_send_that_races_the_far_end_is_not_lost(broker):
    initiator, target = converse(broker)
    with broker.transaction() as tx:
        tx.send(initiator, "crossing")
        tx.flush()
        do(broker, "end", target)
    assert dead(broker) == ["crossing"]


def test_cleanup_tells_the_far_side_nothing_until_it_sends(broker):
    initiator, target = converse(broker)
    do(broker, "send", initiator, "unread")
    do(broker, "end", target, cleanup=True)
    assert (state(broker, initiator), state(broker, target), dead(broker)) == ("CO", None, [])
    do(broker, "send", initiator, "anyone there?")
    assert texts(take(broker, "shop")) == ["ERROR -8462"]
    assert dead(broker) == ["anyone there?"]


def test_a_dialog_that_never_sent_ends_without_a_trace(broker):
    dialog = begin(broker)
    assert state(broker, dialog) == "SO"
    do(broker, "end", dialog, error=1, description="never mind")
    assert broker.view("conversation_endpoints") == drain(broker) == []


def test_both_sides_may_end_at_once(broker):
    initiator, target = converse(broker)
    with broker.transaction() as tx:
        tx.end(initiator)
        tx.end(target, error=1, description="me too")
    assert broker.view("conversation_endpoints") == drain(broker) == drain(broker, "shop") == []


def test_one_send_to_several_dialogs_goes_to_all_or_none(broker):
    dialogs = [begin(broker, "first"), begin(broker)]
    drain(broker)
    with pytest.raises(client.UnknownDialog):
        do(broker, "send", [*dialogs, uuid4()], "none")
    with pytest.raises(client.InvalidArgument, match="twice"):
        do(broker, "send", dialogs * 2, "none")
    do(broker, "send", dialogs, "all")
    assert [(m.text, m.sequence) for m in drain(broker)] == [("all", 1), ("all", 0)]


def test_a_service_can_talk_to_itself(broker):
    begin(broker, "note", target="shop")
    with broker.transaction() as tx:
        tx.reply(tx.receive("shop")[0], "noted")
    assert texts(take(broker, "shop")) == ["noted"]


def test_sequence_numbers_go_on_after_a_restart(daemon, broker):
    dialog = begin(broker, "a", "b", "c")
    assert texts(take(broker, top=2)) == ["a", "b"]
    daemon.restart()
    do(broker, "send", dialog, "d")
    assert [(m.text, m.sequence) for m in take(broker)] == [("c", 2), ("d", 3)]
    assert column(broker, "conversation_endpoints", "send_sequence") == [4, 0]


def test_broken_rules_raise_service_brokers_numbers(broker):
    initiator, _ = converse(broker)
    ended, _ = converse(broker)
    do(broker, "end", ended)
    stranger = uuid4()
    cases = [
        (8426, str(stranger), "send", (stranger, "x"), {}),
        (8426, str(stranger), "end", (stranger,), {}),
        (8423, "Did you mean 'shop'", "begin_dialog", ("Shop", "billing"), {}),
        (8425, "'deal'", "begin_dialog", ("shop", "billing"), {"contract": "deal"}),
        (8411, "lifetime", "begin_dialog", ("shop", "billing"), {"lifetime": 0}),
        (8427, str(ended), "end", (ended,), {}),
        (8429, str(ended), "send", (ended, "x"), {}),
        (8458, str(ended), "set_timer", (ended, 1), {}),
        (8438, str(ended), "move", (ended, "g"), {}),
        (8433, "body", "send", (initiator, None), {}),
        (8431, "Only the broker", "send", (initiator,), {"type": client.END}),
        (8165, "error", "end", (initiator,), {"error": -1, "description": "x"}),
        (8419, "error", "end", (initiator,), {"description": "x"}),
        (8422, "description", "end", (initiator,), {"error": 1}),
        (208, "Did you mean 'billing'", "receive", ("biling",), {}),
    ]
    for number, named, verb, arguments, options in cases:
        with pytest.raises(client.BrokerError, match=named) as caught:
            do(broker, verb, *arguments, **options)
        assert caught.value.number == number
    assert state(broker, initiator) == "CO"


def test_the_state_table_is_total_and_never_goes_back():
    order = ["SO SI", "CO", "DI ER DO", "CD"]
    stage = {name: index for index, names in enumerate(order) for name in names.split()}
    assert set(states.TABLE) == set(stage)
    for before, row in states.TABLE.items():
        assert tuple(row) == states.INPUTS
        for event, after in row.items():
            if after in stage:
                assert after == before or stage[after] > stage[before]
            else:
                assert event in (states.SEND, states.END, states.SET_TIMER, states.MOVE)
                assert issubclass(after, client.BrokerError)
