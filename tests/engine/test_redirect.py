"""Sending on what is held for a misspelt or retired service, and purging by destination."""

import pytest

from brokerd.engine.rules.maintenance import sweeps
from brokerd_client import PermissionDenied, UnknownService, connect
from brokerd_client.address import format_url, parse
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
from support.proxy import DOWN
from support.sites import await_quiet, collect, cut, heal


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(sweeps, "_SLICE", 2)


def moved(counts):
    return [counts[name] for name in ("dialogs", "messages", "dialogs_left", "messages_left")]


def test_dialogs_and_posts_go_on_in_order_and_stay_redirected(daemon, broker):
    dialogs = [begin(broker, target="biling", target_group="g") for _ in range(5)]
    for number in range(15):
        if number % 4 == 3:
            do(broker, "post", "shop", "biling", str(number), target_group="g")
        else:
            with broker.transaction() as tx:
                tx.send(dialogs[-number % 5], str(number))
    do(broker, "post", "shop", "biling", "later", delay=100, label="l")
    daemon.restart()
    assert moved(broker.redirect("biling", "billing", dry_run=True)) == [9, 16, 0, 0]
    assert take(broker) == []
    steps = []
    assert moved(broker.redirect("biling", "billing", progress=steps.append)) == [9, 16, 0, 0]
    messages = collect(broker, 15)
    assert texts(messages) == list(map(str, range(15))) and steps[-1] == 1
    daemon.restart()
    with broker.transaction() as tx:
        tx.reply(messages[0], "answer")
        tx.send(dialogs[1], "more")
    daemon.advance(200)
    assert (texts(drain(broker)), texts(take(broker, "shop"))) == (["more", "later"], ["answer"])
    assert "biling" not in column(broker, "conversation_endpoints", "far_service")


def test_what_the_old_service_has_seen_or_the_new_would_refuse_is_left(broker):
    broker.create_message_type("t")
    broker.create_contract("c", {"t": "any"})
    broker.create_service("old", contracts=["DEFAULT", "c"])
    started, _ = converse(broker, target="old")
    _, answering = converse(broker, source="old", target="shop")
    broker.alter_queue("old", enabled=False)
    for dialog in (started, answering):
        do(broker, "send", dialog, "stays")
    other = begin(broker, "stays", target="old", contract="c", type="t", target_group="g")
    behind = begin(broker, "stays", target="old", target_group="g")
    begin(broker, "moves", target="old")
    with pytest.raises(UnknownService, match="Did you mean 'billing'"):
        broker.redirect("old", "biling")
    counts = broker.redirect("old", "billing")
    assert moved(counts) == [1, 1, 4, 4] and texts(take(broker, timeout=PATIENCE)) == ["moves"]
    reasons = {one["dialog"]: one["reason"] for one in counts["left"]}
    assert "delivered" in reasons[started] and "answers" in reasons[answering]
    assert "contract 'c'" in reasons[other] and "earlier dialog" in reasons[behind]


def test_only_what_cannot_have_crossed_a_link_is_moved(sites):
    shop, office = sites.shop, sites.office
    shop.create_service("local")
    sites.proxy.swallow(DOWN)
    do(shop, "post", "shop", "billing", "offered")
    eventually(lambda: office.peek("billing"))
    cut(sites)
    do(shop, "send", begin(shop, "one"), "two")
    do(shop, "post", "shop", "billing", "three")
    counts = shop.redirect("billing", "local")
    assert moved(counts) == [2, 3, 1, 1] and "may have left" in counts["left"][0]["reason"]
    sites.shop_daemon.restart()
    heal(sites)
    await_quiet(shop, office)
    assert texts(drain(shop, "local")) == ["one", "two", "three"]
    assert texts(drain(office)) == ["offered"]


def test_a_misspelt_name_is_redirected_across_a_link(sites):
    begin(sites.shop, "one", "two", target="biling")
    assert moved(sites.shop.redirect("biling", "billing")) == [1, 2, 0, 0]
    assert texts(collect(sites.office, 2)) == ["one", "two"]


def test_a_user_redirects_only_what_its_own_services_sent(daemon, broker):
    for source in ("shop", "billing"):
        do(broker, "post", source, "typo", f"from {source}")
    broker.create_user("ada", "lovelace")
    broker.grant("connect", to="ada")
    broker.grant("receive", to="ada", queue="shop")
    with connect(format_url(str(parse(daemon.url)), "ada", "lovelace", "master")) as ada:
        with pytest.raises(PermissionDenied):
            ada.redirect("typo", "billing")
        broker.grant("send", to="ada", service="billing")
        assert moved(ada.redirect("typo", "billing")) == [1, 1, 0, 0]
    assert texts(take(broker, timeout=PATIENCE)) == ["from shop"]


def test_a_purge_by_destination_spares_what_that_service_has_sent(broker):
    broker.create_service("old")
    broker.alter_queue("old", enabled=False)
    do(broker, "post", "old", "billing", "from it")
    do(broker, "post", "shop", "other", "elsewhere")
    begin(broker, "a", "b", target="old")
    assert broker.purge(to_service="old") == {"dialogs": 1, "messages": 2}
    assert [row["text"] for row in broker.find()] == ["from it", "elsewhere"]
    assert dead(broker) == []
