"""Related dialogs, named groups, moves and state."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest

import brokerd_client as client
from support.helpers import begin, column, converse, do, drain, in_thread, take, texts


def test_related_dialogs_share_a_group_at_their_own_side_only(broker):
    group = uuid4()
    targets = [converse(broker, group=group)[1] for _ in range(2)]
    assert len(broker.view("conversation_groups", service="billing")) == 2
    for number in "12":
        do(broker, "send", targets[0], f"a{number}")
        do(broker, "send", targets[1], f"b{number}")
    batch = take(broker, "shop")
    assert (texts(batch), {m.group for m in batch}) == (["a1", "a2", "b1", "b2"], {group})
    with pytest.raises(client.GroupOfOtherService):
        begin(broker, source="billing", target="shop", group=group)


@pytest.mark.parametrize("held", [False, True])
def test_a_target_group_is_read_in_the_order_sent(daemon, broker, held):
    broker.alter_queue("billing", enabled=not held)
    first, second = (begin(broker, target_group="account") for _ in range(2))
    with broker.transaction() as tx:
        tx.send(second, "1")
        tx.send(first, "2")
        tx.post("shop", "billing", "3", target_group="account")
        tx.send(second, "4")
    do(broker, "send", first, "5")
    daemon.restart()
    broker.alter_queue("billing", enabled=True)
    assert texts(broker.peek("billing")) == texts(take(broker)) == list("12345")


def test_next_group_locks_without_taking(broker):
    begin(broker, "a")
    begin(broker, "b")
    with broker.transaction() as tx:
        group = tx.next_group("billing")
        assert texts(drain(broker)) == ["b"]
        assert texts(tx.receive("billing", group=group)) == ["a"]
        assert tx.next_group("billing") is None


def test_a_move_takes_the_unread_messages_along(daemon, broker):
    begin(broker, "a")
    begin(broker, "b")
    a, b = broker.peek("billing")
    with broker.transaction() as tx:
        tx.move(b.dialog, a.group)
        assert [(m.text, m.group) for m in tx.receive("billing")] == [
            ("a", a.group),
            ("b", a.group),
        ]
        tx.rollback()
    do(broker, "move", b.dialog, a.group)
    daemon.restart()
    assert texts(take(broker)) == ["a", "b"]
    assert column(broker, "conversation_groups", "conversation_group_id", service="billing") == [
        a.group
    ]


def test_a_move_needs_a_group_of_the_same_service(broker):
    initiator = begin(broker, "x")
    with pytest.raises(client.BadDestinationGroup):
        do(broker, "move", initiator, take(broker)[0].group)
    with pytest.raises(client.UnknownGroup):
        do(broker, "move", initiator, uuid4())


def test_state_goes_with_an_unnamed_groups_last_dialog(daemon, broker):
    value = {"id": uuid4(), "at": datetime.now(UTC), "naive": datetime(2020, 1, 2), 3: [b"x"]}
    initiator = begin(broker, "x")
    with broker.transaction() as tx:
        (message,) = tx.receive("billing")
        tx.set_state(message.group, value)
        assert tx.get_state(message.group) == value
    daemon.restart()
    assert do(broker, "get_state", message.group) == value
    do(broker, "end", message.dialog)
    do(broker, "end", initiator)
    assert do(broker, "get_state", message.group) is None
    assert broker.view("conversation_groups") == []


def test_a_named_group_keeps_its_state_until_it_is_none(daemon, broker):
    for expected in (None, 1, 2):
        do(broker, "post", "shop", "billing", target_group="account")
        with broker.transaction() as tx:
            (message,) = tx.receive("billing")
            assert tx.get_state(message.group) == expected
            tx.set_state(message.group, (expected or 0) + 1)
        daemon.restart()
    assert do(broker, "get_state", "account", service="billing") == 3
    assert do(broker, "get_state", "account", service="shop") is None
    do(broker, "set_state", "account", None, service="billing")
    assert broker.view("conversation_groups") == []


def test_state_is_under_the_groups_lock(broker):
    def count():
        for _ in range(20):
            with broker.transaction() as tx:
                tx.set_state("n", (tx.get_state("n", service="shop") or 0) + 1, service="shop")

    for future in [in_thread(count) for _ in range(8)]:
        future.result()
    assert do(broker, "get_state", "n", service="shop") == 160


@pytest.mark.settings(max_state="1KiB")
def test_bad_state_is_refused(broker):
    with pytest.raises(client.MessageTooLarge, match="max_state"):
        do(broker, "set_state", "g", bytes(2000), service="shop")
    with pytest.raises(client.InvalidArgument, match="'value'"):
        do(broker, "set_state", "g", object(), service="shop")
    with pytest.raises(client.InvalidArgument, match="'service'"):
        do(broker, "get_state", "g")
