"""Retry delays, parking, named blame, and dead letters that return to their groups."""

import pytest

import brokerd_client as client
from brokerd_client import Reject, Retry, Worker
from support.helpers import begin, column, converse, dead, do, drain, fail, take, texts


def pauses(daemon, broker):
    now = daemon.runtime.engine.now / 1000
    return [at and at.timestamp() - now for at in column(broker, "failing_messages", "retry_time")]


def post(broker, *bodies, **options):
    with broker.transaction() as tx:
        for body in bodies:
            tx.post("shop", "billing", body, **options)


def work(daemon, handler, **options):
    worker = Worker("billing", concurrency=1, **options)
    worker.on("DEFAULT")(handler)
    with client.connect(daemon.url) as broker:
        worker.run(broker, until_idle=True)


@pytest.mark.parametrize("poison", ["backoff", "off"])
def test_retry_delay_doubles_with_jitter_up_to_its_limit(daemon, broker, poison):
    broker.alter_queue("billing", poison=poison, retry_delay=1000, retry_max_delay=3000)
    post(broker, *"abcdefghijkl")
    for least, most in (800, 1200), (1600, 2400), (2400, 3000), (2400, 3000):
        for _ in range(12):
            assert fail(broker)
        assert not take(broker)
        waits = pauses(daemon, broker)
        assert all(least - 60 < wait <= most for wait in waits)
        assert max(waits) - min(waits) > 60
        daemon.advance(most + 1)
    daemon.restart()
    assert len(drain(broker)) == 12


def test_the_delays_are_checked_and_can_be_unset(broker):
    broker.alter_queue("billing", retry_delay=10)
    with pytest.raises(client.InvalidArgument, match="less than 'retry_delay'"):
        broker.alter_queue("billing", retry_max_delay=5)
    with pytest.raises(client.InvalidArgument, match="less than 'retry_delay'"):
        broker.create_queue("other", retry_delay=2, retry_max_delay=1)
    broker.alter_queue("billing", retry_delay=None, retry_max_delay=5)
    (row,) = broker.view("service_queues", name="billing")
    assert (row["retry_delay"], row["retry_max_delay"]) == (None, 5)


def test_a_failed_batch_is_not_delayed_and_comes_one_by_one(daemon, broker):
    broker.alter_queue("billing", retry_delay=1000)
    post(broker, "a", "b")
    with broker.transaction() as tx:
        assert len(tx.receive("billing", groups=2)) == 2
        tx.rollback("it failed")
    for expected in "ab":
        with broker.transaction() as tx:
            assert texts(tx.receive("billing", groups=2)) == [expected]


def test_a_parked_group_waits_with_its_dialog_timer_and_state(daemon, broker):
    broker.alter_queue("billing", poison="park", max_attempts=2)
    _, target = converse(broker)
    with broker.transaction() as tx:
        tx.set_timer(target, 100)
    (row,) = broker.view("conversation_endpoints", conversation_handle=target)
    do(broker, "set_state", row["conversation_group_id"], {"step": 1})
    (far,) = [e for e in broker.view("conversation_endpoints") if e["is_initiator"]]
    do(broker, "send", far["conversation_handle"], "bad")
    fail(broker)
    fail(broker)
    daemon.advance(10 * 86400)
    daemon.restart()
    assert not take(broker)
    (failing,) = broker.view("failing_messages")
    assert (failing["is_parked"], failing["retry_time"], failing["attempts"]) == (True, None, 2)
    assert "parked" in str(broker.diagnose())
    broker.retry(failing["id"])
    assert fail(broker)
    assert column(broker, "failing_messages", "is_parked") == [False]
    daemon.advance(301)
    assert [message.type for message in drain(broker)] == ["DEFAULT", client.TIMER]
    assert do(broker, "get_state", row["conversation_group_id"]) == {"step": 1}
    assert dead(broker) == []


def test_retry_waits_exactly_and_counts_as_an_attempt(daemon, broker):
    broker.alter_queue("billing", poison="dead_letter", max_attempts=2, retry_delay=5)
    post(broker, "a")

    def handler(tx, message):
        tx.post("billing", "shop", "undone")
        raise Retry(after=3000)

    work(daemon, handler)
    (wait,) = pauses(daemon, broker)
    assert 2950 < wait <= 3000
    daemon.advance(3001)
    work(daemon, handler)
    assert column(broker, "dead_letters", "attempts") == [2]
    assert broker.peek("shop") == []


def test_reject_makes_a_dead_letter_at_once_and_tells_the_sender(daemon, broker):
    begin(broker, "bad")
    calls = []

    def handler(tx, message):
        calls.append(message.text)
        raise Reject("no such card")

    work(daemon, handler)
    assert calls == ["bad"]
    (letter,) = broker.view("dead_letters")
    assert letter["reason"].endswith("no such card")
    (error,) = take(broker, "shop")
    assert error.error.code == -60101 and "no such card" in error.error.description


@pytest.mark.parametrize("one_dialog", [True, False])
@pytest.mark.parametrize("error", [ValueError(), Retry(after=1000), Reject("no")])
def test_only_the_guilty_message_of_a_batch_is_blamed(daemon, broker, one_dialog, error):
    broker.alter_queue("billing", poison="park", retry_delay=1000)
    (begin if one_dialog else post)(broker, "a", "b", "bad", "c")
    attempts = set()

    def handler(tx, message):
        if message.text == "bad":
            raise error
        attempts.add(message.attempts)
        tx.post("billing", "shop", message.text)

    work(daemon, handler, batch=10)
    done = [message.text for message in broker.peek("shop") if not message.is_error]
    assert (done, attempts) == (["a", "b"] if one_dialog else ["a", "b", "c"], {1})
    if isinstance(error, Reject):
        assert column(broker, "dead_letters", "message_body")[0] == b"bad"
    else:
        (failing,) = broker.view("failing_messages")
        assert (failing["message_body"], failing["attempts"]) == (b"bad", 1)
        assert pauses(daemon, broker)[0] > 700


def test_due_retries_leave_most_turns_to_new_work(daemon, broker):
    broker.alter_queue("billing", retry_delay=100)
    post(broker, *["old"] * 6)
    for _ in range(6):
        fail(broker)
    post(broker, *["new"] * 6)
    daemon.restart()
    daemon.advance(200)
    order = [take(broker)[0].text for _ in range(12)]
    assert order == ["old", *["new"] * 3, "old", *["new"] * 3, *["old"] * 4]


@pytest.mark.parametrize("remedy", ["retry", "discard", "expiry"])
def test_a_groups_state_lasts_while_a_dead_letter_names_it(daemon, broker, remedy):
    broker.alter_queue("shop", poison="dead_letter", max_attempts=1)
    initiator, target = converse(broker)
    do(broker, "send", target, "reply")
    (reply,) = broker.peek("shop")
    do(broker, "set_state", reply.group, {"order": 42})
    assert fail(broker, "shop")
    do(broker, "end", target)
    daemon.restart()
    assert broker.view("conversation_endpoints", conversation_handle=initiator) == []
    (letter,) = broker.view("dead_letters")
    assert letter["conversation_group_id"] == reply.group
    if remedy == "retry":
        broker.retry(letter["id"])
        with broker.transaction() as tx:
            (again,) = tx.receive("shop")
            assert (again.text, again.group) == ("reply", reply.group)
            assert tx.get_state(again.group) == {"order": 42}
    elif remedy == "discard":
        broker.discard(letter["id"])
    else:
        daemon.advance(400 * 86400)
    assert broker.view("conversation_groups") == []


def test_a_retried_reply_returns_to_its_named_group(broker):
    broker.alter_queue("shop", poison="dead_letter", max_attempts=1)
    begin(broker, "ask", group="order-42")
    with broker.transaction() as tx:
        tx.reply(tx.receive("billing")[0], "reply")
    fail(broker, "shop")
    broker.retry(column(broker, "dead_letters", "id")[0])
    (again,) = take(broker, "shop")
    assert (again.text, again.group_name) == ("reply", "order-42")


def test_the_log_names_each_failure_and_shows_a_traceback_once(daemon, broker, caplog):
    broker.alter_queue("billing", retry_delay=1000)
    post(broker, "a", target_group="one\nline")
    post(broker, *"bcd")
    ids = [message.id for message in broker.peek("billing")]
    work(daemon, lambda tx, message: 1 / 0)
    records = [record for record in caplog.records if "rolled back" in record.getMessage()]
    assert [bool(record.exc_info) for record in records] == [True, False, False, False]
    assert records[0].getMessage() == (
        f"Message {ids[0]} of queue 'billing' (type 'DEFAULT', group 'one\\nline', attempt 1) "
        "was rolled back: 'ZeroDivisionError: division by zero'"
    )


@pytest.mark.parametrize("poison", ["park", "off", "disable"])
@pytest.mark.parametrize("target_group", ["one", None])
def test_sound_posts_commit_before_the_guilty_one_pauses(daemon, broker, poison, target_group):
    broker.alter_queue("billing", poison=poison, max_attempts=1)
    post(broker, "a", "bad", target_group=target_group)

    def handler(tx, message):
        if message.text == "bad":
            raise Retry(after=1000)

    work(daemon, handler, batch=5)
    assert [(m.text, m.attempts) for m in broker.peek("billing")] == [("bad", 2)]
    assert column(broker, "failing_messages", "is_parked") == [poison == "park"]
    assert ("1 parked group" in str(broker.status()["warnings"])) == (poison == "park")


@pytest.mark.parametrize(("poison", "batch"), [("backoff", 1), ("off", 1), ("off", 5)])
def test_retries_without_a_pause_leave_turns_to_new_work(daemon, broker, poison, batch):
    broker.alter_queue("billing", poison=poison)
    post(broker, "bad", *"abcdef")
    seen = []

    def handler(tx, message):
        seen.append(message.text)
        if message.text == "bad" and "f" not in seen and len(seen) < 50:
            raise Retry(after=0) if batch == 1 else ValueError

    work(daemon, handler, batch=batch)
    assert seen.count("bad") <= 5 and sorted(set(seen)) == ["a", "b", "bad", *"cdef"]
