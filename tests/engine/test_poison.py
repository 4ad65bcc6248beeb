"""A fault in delivering one message ends the daemon at most once."""

import pytest

from brokerd.engine.rules.delivery import arrival
from brokerd.runtime.poison import POISON_FILE
from brokerd_client import connect
from support.helpers import column, converse, dead, do, drain, eventually, in_thread, texts
from support.sites import collect


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def bug(monkeypatch):
    """The body "boom" raises half-way into its queue, when memory is already changed."""
    place = arrival.place

    def faulty(engine, to, run):
        place(engine, to, run)
        if b"boom" in run.bodies:
            raise KeyError("planted")

    monkeypatch.setattr(arrival, "place", faulty)
    return monkeypatch


def restart_after_fault(daemon):
    eventually(daemon.runtime.failure.done)
    with pytest.raises(KeyError, match="planted"):
        daemon.stop()
    daemon.start()


def test_a_stored_message_fails_its_dialog_at_the_next_start(daemon, broker, bug):
    dialog, _ = converse(broker)
    do(broker, "send", dialog, "boom", delay=60)
    do(broker, "post", "shop", "billing", "bystander", delay=60)
    daemon.advance(61)
    restart_after_fault(daemon)
    assert sorted(texts(collect(broker, 2))) == ["ERROR -60104", "bystander"]
    assert texts(drain(broker, "shop")) == ["ERROR -60104"]
    assert dead(broker) == ["boom"]
    assert "KeyError('planted')" in column(broker, "dead_letters", "reason")[0]

    bug.undo()  # as an upgrade would
    daemon.restart()
    assert not (daemon.settings.data / POISON_FILE).exists()
    broker.retry(column(broker, "dead_letters", "id")[0])
    assert texts(drain(broker)) == ["boom"]


def test_a_message_that_a_client_keeps_sending_ends_the_daemon_only_twice(daemon, broker, bug):
    sending = in_thread(do, broker, "post", "shop", "billing", "boom")
    for _ in range(2):
        restart_after_fault(daemon)
    sending.result(30)
    assert dead(broker) == ["boom"]


def test_a_message_from_a_link_goes_back_to_its_sender(sites, bug):
    with sites.shop.transaction() as tx:
        for body in ("boom", "behind it"):
            tx.post("shop", "billing", body)
    restart_after_fault(sites.office_daemon)
    assert texts(collect(sites.office, 1)) == ["behind it"]
    assert eventually(lambda: dead(sites.shop)) == ["boom"]
    assert column(sites.shop, "dead_letters", "error_code") == [-60104]
