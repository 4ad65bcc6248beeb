"""Messages that cannot be delivered yet: held with a reason, then delivered in order."""

import pytest

import brokerd_client as client
from support.helpers import await_readers, begin, column, dead, do, drain, in_thread, take, texts


def statuses(broker):
    return column(broker, "transmission_queue", "transmission_status")


def test_a_message_for_a_missing_service_names_the_nearest(daemon, broker, caplog):
    dialog = begin(broker, "a", "b", target="biling")
    do(broker, "end", dialog)
    assert "as 'biling' here, and no route to it. Did you mean 'billing'?" in caplog.text
    daemon.restart()
    daemon.advance(0)
    assert (
        statuses(broker)
        == [
            "There is no such service as 'biling' here, and no route to it. Did you mean 'billing'?"
        ]
        * 3
    )
    broker.create_service("biling")
    assert texts(drain(broker, "biling")) == ["a", "b", "END"]
    assert broker.view("transmission_queue") == []


def test_a_disabled_queue_holds_messages_and_fails_readers(broker):
    dialog = begin(broker, "0")
    waiting = in_thread(take, broker, "shop", timeout=None)
    await_readers(broker, "shop", 1)
    for queue in ("shop", "billing"):
        broker.alter_queue(queue, enabled=False)
    assert isinstance(waiting.exception(), client.QueueDisabled)
    for number in range(1, 600):
        do(broker, "send", dialog, str(number))
    (reason,) = set(statuses(broker))
    assert "queue 'billing'" in reason and "disabled" in reason
    with pytest.raises(client.QueueDisabled) as caught:
        take(broker)
    assert caught.value.number == 9617
    broker.alter_queue("billing", enabled=True)
    do(broker, "send", dialog, "600")
    received = []
    while len(received) < 601:
        received += texts(take(broker, timeout=30))
    assert received == [str(number) for number in range(601)]


def test_one_stuck_service_holds_up_no_other(broker):
    begin(broker, "stuck", target="missing")
    begin(broker, "free")
    assert texts(drain(broker)) == ["free"]
    assert broker.status()["held"][0]["to_service"] == "missing"


def test_cleanup_discards_what_is_held(broker):
    do(broker, "end", begin(broker, "x", target="missing"), cleanup=True)
    assert broker.view("transmission_queue") == dead(broker) == []


def test_an_end_with_error_follows_what_is_held(broker):
    dialog = begin(broker, "a", target="late")
    do(broker, "end", dialog, error=7, description="why")
    broker.create_service("late")
    assert texts(drain(broker, "late")) == ["a", "ERROR 7"]


def test_a_full_queue_takes_more_as_it_is_read(daemon, broker):
    broker.alter_queue("billing", max_messages=3)
    begin(broker, *"abcdefgh")
    assert len(broker.peek("billing")) == 3
    assert ["is full" in status for status in statuses(broker)] == [True] * 5
    daemon.restart()
    batches = [texts(take(broker, timeout=30)) for _ in range(3)]
    assert batches == [list("abc"), list("def"), list("gh")]


@pytest.mark.settings(max_transmission=2)
def test_a_full_transmission_queue_refuses_only_sends_that_would_wait(broker):
    broker.alter_queue("billing", max_messages=1)
    dialog = begin(broker, "a")
    do(broker, "send", dialog, "b")
    do(broker, "send", dialog, "c")
    with pytest.raises(client.TransmissionQueueFull, match="max_transmission") as caught:
        do(broker, "send", dialog, "d")
    assert caught.value.retryable and not broker.status()["healthy"]
    do(broker, "post", "billing", "shop", "this one need not wait")
    assert texts(take(broker) + take(broker, timeout=30)) == ["a", "b"]
    do(broker, "send", dialog, "d")
    assert texts(take(broker, timeout=30) + take(broker, timeout=30)) == ["c", "d"]


def test_a_delay_holds_back_only_its_own_dialog(daemon, broker):
    dialog = begin(broker, "now")
    do(broker, "send", dialog, "later", delay=60)
    do(broker, "send", dialog, "after that")
    begin(broker, "other")
    assert texts(drain(broker)) == ["now", "other"]
    first, second = statuses(broker)
    assert "delayed until" in first and "follows another message" in second
    daemon.restart()
    daemon.advance(50)
    assert drain(broker) == []
    daemon.advance(11)
    assert texts(drain(broker)) == ["later", "after that"]


def test_a_delayed_post_takes_its_place_when_due(daemon, broker):
    for text, delay in [("third", 120), ("second", 60), ("first", None)]:
        do(broker, "post", "shop", "billing", text, target_group="g", delay=delay)
    daemon.advance(200)
    assert texts(drain(broker)) == ["first", "second", "third"]


@pytest.mark.settings(disk_reserve="900000GiB")
def test_a_low_disk_refuses_sends_and_nothing_else(broker):
    dialog = begin(broker)
    with pytest.raises(client.DiskFull):
        do(broker, "send", dialog, "x")
    do(broker, "end", dialog)
    assert not broker.status()["healthy"]
