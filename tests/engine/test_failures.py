"""Poison messages, dead letters, retention and purges."""

from xml.etree import ElementTree

import pytest

import brokerd_client as client
from support.helpers import begin, column, converse, dead, do, drain, fail, state, take, texts


def paused_for(daemon, broker):
    (retry_at,) = column(broker, "failing_messages", "retry_time")
    return retry_at and retry_at.timestamp() - daemon.runtime.engine.now / 1000


def fail_often(daemon, broker, times):
    for _ in range(times):
        daemon.advance(301)
        assert fail(broker)


def test_the_pause_starts_at_the_second_failure_and_doubles_to_five_minutes(daemon, broker):
    begin(broker, "bad", "behind")
    fail(broker)
    assert paused_for(daemon, broker) is None
    fail_often(daemon, broker, 10)
    assert 25 < paused_for(daemon, broker) <= 51.2
    fail_often(daemon, broker, 5)
    daemon.restart()
    assert 250 < paused_for(daemon, broker) <= 300
    begin(broker, "other")
    assert texts(drain(broker)) == ["other"]
    daemon.advance(301)
    (bad,) = take(broker)
    assert (bad.text, bad.attempts, bad.last_failure) == ("bad", 17, "it failed")
    assert texts(take(broker)) == ["behind"]
    assert broker.view("failing_messages") == []


@pytest.mark.parametrize("poison", ["backoff", "dead_letter"])
def test_one_bad_message_among_a_thousand_stops_only_itself(daemon, broker, poison):
    broker.alter_queue("billing", poison=poison)
    with broker.transaction() as tx:
        for number in range(1000):
            tx.post("shop", "billing", str(number))
    done = []
    for _ in range(1000):
        with broker.transaction() as tx:
            batch = texts(tx.receive("billing", groups=50))
            if "437" in batch:
                tx.rollback("cannot parse 437")
            else:
                done += batch
        if not batch:
            daemon.advance(301)
        if len(done) == 999 and (poison == "backoff" or dead(broker)):
            break
    assert sorted(map(int, done)) == [number for number in range(1000) if number != 437]
    (row,) = broker.view("failing_messages" if poison == "backoff" else "dead_letters")
    assert (row["message_body"], row["last_failure"]) == (b"437", "cannot parse 437")


def test_retry_ends_a_pause_and_discard_lets_the_dialog_go_on(daemon, broker):
    begin(broker, "bad", "good")
    fail_often(daemon, broker, 14)
    (message_id,) = column(broker, "failing_messages", "id")
    assert take(broker) == []
    broker.retry(message_id)
    assert texts(fail(broker)) == ["bad"]
    broker.discard(message_id)
    assert texts(drain(broker)) == ["good"]
    with pytest.raises(client.UnknownObject, match=str(message_id)):
        broker.discard(message_id)


def test_a_message_that_keeps_failing_fails_its_dialog(daemon, broker):
    broker.alter_queue("billing", poison="dead_letter", max_attempts=2)
    begin(broker, "bad", "successor")
    fail_often(daemon, broker, 4)  # twice in company, then twice alone
    assert dead(broker) == ["bad", "successor"]
    assert texts(drain(broker, "shop")) == ["ERROR -60101"]
    bad, successor = column(broker, "dead_letters", "id")
    broker.retry(bad)
    broker.discard(successor)
    assert (texts(drain(broker)), dead(broker)) == (["bad"], [])


def test_a_restart_is_no_failure(daemon, broker):
    begin(broker, "x")
    tx = broker.transaction()
    tx.receive("billing")
    daemon.restart()
    with pytest.raises(client.ConnectionLost):
        tx.commit()
    assert take(broker)[0].attempts == 1


def test_poison_off_redelivers_at_once_for_ever(broker):
    broker.alter_queue("billing", poison="off")
    begin(broker, "a", "b")
    assert [len(fail(broker)) for _ in range(10)] == [2] * 10


def test_five_rollbacks_in_a_row_disable_the_queue_and_notify(daemon, broker):
    broker.alter_queue("billing", poison="disable")
    broker.create_service("alerts", contracts=[client.NOTIFICATION_CONTRACT])
    broker.create_event_notification("watch", "billing", "alerts")
    begin(broker, "a", "b")
    fail_often(daemon, broker, 4)
    take(broker, top=1)
    fail_often(daemon, broker, 4)
    daemon.restart()
    assert drain(broker, "alerts") == []
    fail(broker)
    with pytest.raises(client.QueueDisabled):
        take(broker)
    (event,) = drain(broker, "alerts")
    fields = {child.tag: child.text for child in ElementTree.fromstring(event.body)}
    assert (fields["EventType"], fields["ObjectName"]) == ("BROKER_QUEUE_DISABLED", "billing")
    assert event.type == client.EVENT_NOTIFICATION
    broker.alter_queue("billing", enabled=True)
    assert texts(drain(broker)) == ["b"]
    broker.drop_event_notification("watch")
    assert texts(drain(broker, "alerts")) == ["END"]


def test_retention_keeps_both_directions_until_the_end(daemon, broker):
    broker.alter_queue("billing", retention=True)
    initiator, target = converse(broker)
    do(broker, "send", target, "reply")
    do(broker, "send", initiator, "unread")
    daemon.restart()
    kept = [(m.text, m.status) for m in broker.peek("billing")]
    assert kept == [("unread", "ready"), ("hello", "received"), ("reply", "sent")]
    assert texts(drain(broker)) == ["unread"]
    broker.alter_queue("billing", enabled=False)
    with pytest.raises(client.RetainingQueueDisabled):
        do(broker, "send", target)
    do(broker, "end", target)
    assert broker.peek("billing") == dead(broker) == []


def test_a_purge_by_state_age_or_place(daemon, broker):
    old = begin(broker, "old", "old")
    daemon.advance(3600)
    new = begin(broker, "new")
    do(broker, "end", begin(broker, "half closed"))
    assert broker.purge(queue="billing", dry_run=True) == {"dialogs": 3, "messages": 5}
    assert broker.purge(state="DI") == {"dialogs": 1, "messages": 2}
    assert broker.purge(service="billing", older_than=600) == {"dialogs": 1, "messages": 2}
    assert (state(broker, old), state(broker, new)) == ("ER", "CO")
    assert (texts(drain(broker)), dead(broker)) == (["new"], [])
    with pytest.raises(client.InvalidArgument, match="Say what to purge"):
        broker.purge()
    broker.purge(older_than=0)
    assert broker.view("conversation_endpoints") == []


def test_a_timer_that_is_given_up_on_is_a_dead_letter(broker, daemon):
    broker.alter_queue("shop", poison="dead_letter", max_attempts=1)
    do(broker, "set_timer", begin(broker, "hello"), 1)
    daemon.advance(2)
    fail(broker, "shop")
    (letter,) = broker.view("dead_letters")
    assert letter["message_type_name"].endswith("DialogTimer")
