"""What goes with a dropped or purged object, and what outlives it."""

import sqlite3
from contextlib import closing

import pytest

from brokerd_client import EVENT_NOTIFICATION, NOTIFICATION_CONTRACT, BrokerError, connect
from support.helpers import (
    PATIENCE,
    begin,
    column,
    converse,
    dead,
    do,
    drain,
    eventually,
    take,
    texts,
)
from support.sites import collect, cut, heal


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def stored_kinds(daemon, kind):
    daemon.stop()
    with closing(sqlite3.connect(daemon.settings.data / "broker.db")) as db:
        return db.execute("SELECT count(*) FROM entries WHERE kind = ?", (kind,)).fetchone()[0]


def test_delayed_and_held_posts_outlive_their_sender(daemon, broker):
    do(broker, "post", "shop", "billing", "delayed", delay=60)
    do(broker, "post", "shop", "later", "held")
    begin(broker, "on a dialog", target="later")
    broker.drop_service("shop")
    daemon.restart()
    assert column(broker, "transmission_queue", "from_service_name") == ["shop", "shop"]
    assert dead(broker) == ["on a dialog"]
    broker.create_service("later")
    daemon.advance(61)
    messages = drain(broker) + drain(broker, "later")
    assert [(m.text, m.from_service) for m in messages] == [("delayed", "shop"), ("held", "shop")]
    assert stored_kinds(daemon, "service") == 3  # the two targets and the broker's own


def test_a_post_in_flight_outlives_its_sender(sites):
    cut(sites)
    do(sites.shop, "post", "shop", "billing", "in flight")
    sites.shop.drop_service("shop")
    heal(sites)
    assert texts(collect(sites.office, 1)) == ["in flight"]
    assert dead(sites.shop) == []


def test_a_post_commits_although_its_sender_was_dropped_meanwhile(broker):
    with broker.transaction() as tx:
        tx.post("shop", "billing", "posted")
        tx.flush()
        broker.drop_service("shop")
    assert texts(drain(broker)) == ["posted"]


def test_the_posts_of_a_dropped_sender_can_be_purged(daemon, broker):
    do(broker, "post", "shop", "nowhere", "held")
    broker.drop_service("shop")
    broker.create_service("shop")
    broker.purge(service="shop")
    assert broker.view("transmission_queue") == []
    assert stored_kinds(daemon, "service") == 3


@pytest.mark.parametrize("tables", ["", "CREATE TABLE Log (Id INT) INSERT Log VALUES (1)"])
def test_what_a_transaction_sent_before_it_dropped_the_service_is_delivered(broker, tables):
    old, _ = converse(broker)
    with broker.transaction() as tx:
        tx.send(old, "on the old dialog")
        tx.send(tx.begin_dialog("shop", "billing"), "on a new one")
        tx.tsql(f"{tables} DROP SERVICE shop")
        broker.create_service("meanwhile")
        broker.purge(service="meanwhile")  # a later sweep does not wait for this transaction
    eventually(lambda: not broker.status()["sweeps"])
    error = "ERROR -8470"
    assert texts(drain(broker)) == ["on the old dialog", error, "on a new one", error]
    assert dead(broker) == []


def test_a_dropped_database_takes_its_dead_letters_and_no_others(daemon, broker):
    broker.create_database("tenant")
    with connect(daemon.url.replace("/master", "/tenant")) as tenant:
        tenant.create_service("shop")
        for inside, body in (broker, "kept"), (tenant, "x" * 50_000):
            inside.create_service("deaf", contracts=[])
            begin(inside, *[body] * 8, target="deaf")
            eventually(lambda inside=inside: len(dead(inside)) == 8)
    broker.drop_database("tenant")
    assert dead(broker) == ["kept"] * 8
    daemon.stop()
    with closing(sqlite3.connect(daemon.settings.data / "broker.db")) as db:
        assert db.execute("SELECT count(*) FROM dead_letters").fetchone() == (8,)


def test_a_dropped_object_takes_its_grants(daemon, broker):
    broker.create_user("ada", "password")
    broker.create_queue("jobs")
    broker.create_topic("news")
    broker.create_topic("shop")
    broker.create_database("tenant")
    broker.grant("receive", to="ada", queue="jobs")
    for name in ("news", "shop", "billing"):
        broker.grant("send", to="ada", service=name)
    with connect(daemon.url.replace("/master", "/tenant")) as tenant:
        tenant.grant("connect", to="ada")
    broker.drop_database("tenant")
    broker.drop_queue("jobs")
    broker.drop_topic("news")
    broker.drop_service("billing")
    broker.drop_topic("shop")
    assert column(broker, "grants", "service") == ["shop"]  # the service is still there
    broker.drop_service("shop")
    assert daemon.runtime.engine.users["ada"].grants == ()


def end_by_purge(daemon, broker, message):
    broker.purge(queue="scheduler")


def end_by_idleness(daemon, broker, message):
    broker.alter_service("scheduler", idle_limit=5)
    daemon.advance(10)


def end_by_failing_all(daemon, broker, message):
    broker.alter_database("master", error_conversations=True)


@pytest.mark.parametrize("end", [end_by_purge, end_by_idleness, end_by_failing_all])
def test_an_event_notification_outlives_the_loss_of_its_dialog(daemon, broker, end):
    broker.create_service("scheduler", contracts=[NOTIFICATION_CONTRACT])
    broker.create_event_notification("wake", "billing", "scheduler", event="QUEUE_ACTIVATION")
    do(broker, "post", "shop", "billing", "work")
    (first,) = take(broker, "scheduler", timeout=PATIENCE)
    end(daemon, broker, first)
    drain(broker, "scheduler")
    do(broker, "post", "shop", "billing", "more work")
    daemon.advance(61)
    (second,) = take(broker, "scheduler", timeout=PATIENCE, top=1)
    assert second.type == EVENT_NOTIFICATION and second.dialog != first.dialog


def test_a_name_that_fits_two_queues_is_refused_with_both(broker):
    broker.create_queue("Jobs")
    broker.create_queue("JOBS")
    with pytest.raises(BrokerError, match="could mean 'Jobs' and 'JOBS'"):
        broker.drop_queue("jobs")
