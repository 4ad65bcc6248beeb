"""Lifetimes, timers and idle limits."""

import pytest

import brokerd_client as client
from support.helpers import begin, converse, dead, do, drain, state, take, texts


def test_a_timer_fires_by_the_real_clock(broker):
    dialog = begin(broker)
    do(broker, "set_timer", dialog, 0.05)
    (tick,) = take(broker, "shop", timeout=30)
    assert (tick.is_timer, tick.dialog, tick.sequence, tick.body) == (True, dialog, -2, b"")


def test_a_timer_is_replaced_fires_once_and_follows_unread_messages(daemon, broker):
    initiator, target = converse(broker)
    do(broker, "set_timer", initiator, 60)
    do(broker, "set_timer", initiator, 600)
    do(broker, "send", target, "reply")
    daemon.advance(100)
    assert texts(broker.peek("shop")) == ["reply"]
    daemon.advance(6000)
    assert (texts(drain(broker, "shop")), drain(broker)) == (["reply", "TIMER"], [])


def test_a_cancel_removes_a_queued_tick(daemon, broker):
    initiator, target = converse(broker)
    do(broker, "send", target, "before")
    do(broker, "set_timer", initiator, 60)
    daemon.advance(61)
    do(broker, "send", target, "after")
    daemon.restart()
    do(broker, "set_timer", initiator, None)
    assert texts(drain(broker, "shop")) == ["before", "after"]


def test_what_fell_due_while_down_fires_once(daemon, broker):
    do(broker, "set_timer", begin(broker), 60)
    begin(broker, lifetime=120)
    daemon.stop()
    daemon.advance(3600)
    daemon.start()
    daemon.advance(0)
    daemon.restart()
    daemon.advance(0)
    assert texts(drain(broker, "shop")) == ["TIMER", "ERROR -8489"]


def test_a_lifetime_fails_both_sides_and_keeps_what_was_sent(daemon, broker):
    dialog = begin(broker, "delivered", lifetime=60)
    do(broker, "send", dialog, "never left", delay=600)
    with pytest.raises(client.TimerPastLifetime):
        do(broker, "set_timer", dialog, 61)
    daemon.advance(61)
    assert texts(drain(broker)) == ["delivered", "ERROR -8489"]
    assert texts(drain(broker, "shop")) == ["ERROR -8489"]
    assert (state(broker, dialog), dead(broker)) == ("ER", ["never left"])


def test_many_deadlines_in_one_moment(daemon, broker):
    with broker.transaction() as tx:
        for _ in range(700):
            tx.begin_dialog("shop", "billing", lifetime=60)
    daemon.restart()
    daemon.advance(61)
    assert texts(drain(broker, "shop")) == ["ERROR -8489"] * 700


def test_an_idle_limit_removes_abandoned_dialogs_only(daemon, broker):
    abandoned, _ = converse(broker)
    busy, _ = converse(broker)
    broker.alter_service("billing", idle_limit=100)
    for _ in range(3):
        daemon.advance(60)
        do(broker, "send", busy, "still here")
    (error,) = drain(broker, "shop")
    assert (error.dialog, error.error.code) == (abandoned, -60102)
    assert len(broker.view("conversation_endpoints", service="billing")) == 1


def test_an_idle_limit_spares_a_backlog(daemon, broker):
    broker.alter_service("billing", idle_limit=100)
    begin(broker, "waiting for a reader")
    daemon.advance(1000)
    assert texts(drain(broker)) == ["waiting for a reader"]
    daemon.advance(1000)
    assert texts(drain(broker, "shop")) == ["ERROR -60102"]


def test_status_names_a_service_that_does_not_end_its_dialogs(daemon, broker):
    with broker.transaction() as tx:
        for _ in range(150):
            dialog = tx.begin_dialog("shop", "billing")
            tx.send(dialog)
            tx.end(dialog)
    drain(broker)
    (warning,) = broker.status()["warnings"]
    assert "service 'billing' has 150 dialogs" in warning
    broker.alter_service("billing", idle_limit=60)
    daemon.advance(120)
    assert broker.status()["warnings"] == broker.view("conversation_endpoints") == []


def test_a_dead_letter_is_kept_fourteen_days(daemon, broker):
    do(broker, "post", "shop", "billing", "stale", lifetime=1)
    daemon.advance(2)
    daemon.advance(13 * 86400)
    assert dead(broker) == ["stale"]
    daemon.advance(2 * 86400)
    assert dead(broker) == []
