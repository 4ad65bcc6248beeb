"""A dialog between two daemons behaves like a local one."""

import os
from uuid import uuid4

import pytest

from brokerd_client import DialogError, RequestTimeout, UnknownObject
from support.audit import count_rows
from support.helpers import (
    PATIENCE,
    begin,
    column,
    dead,
    do,
    drain,
    eventually,
    in_thread,
    take,
    texts,
)
from support.sites import await_quiet, await_reason, collect, cut, heal, link


def converse(sites, **options):
    initiator = begin(sites.shop, "hello", **options)
    (message,) = collect(sites.office, 1)
    await_quiet(sites.shop)
    return initiator, message.dialog


def test_a_conversation_crosses_and_leaves_nothing(sites):
    shop, office = sites.shop, sites.office
    with shop.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing", target_group="ada")
        tx.send(dialog, "é😀", type="order", headers={"a": [1, b"x"]})
        tx.send(dialog, b"\xff")
    first, second = collect(office, 2)
    assert (first.text, first.type, first.headers) == ("é😀", "order", {"a": [1, b"x"]})
    assert (first.link, first.from_service, first.group_name) == ("shop", "shop", "ada")
    assert (second.body, second.sequence) == (b"\xff", 1)
    with office.transaction() as tx:
        tx.reply(first, "paid")
        tx.end(first.dialog)
    replies = collect(shop, 2, "shop")
    assert (texts(replies), replies[0].link, replies[0].dialog) == (
        ["paid", "END"],
        "office",
        dialog,
    )
    do(shop, "end", dialog)
    await_quiet(shop, office)
    for daemon in (sites.shop_daemon, sites.office_daemon):
        assert [count_rows(daemon.settings.data, t) for t in ("endpoints", "runs")] == [0, 0]


def test_a_request_gets_its_reply_or_its_error(sites):
    for ending in ({}, {"error": 7, "description": "no"}):
        asking = in_thread(sites.shop.request, "shop", "billing", "ping")
        (message,) = collect(sites.office, 1)
        with sites.office.transaction() as tx:
            if not ending:
                tx.reply(message, "pong")
            tx.end(message.dialog, **ending)
        if ending:
            with pytest.raises(DialogError, match="code 7: no"):
                asking.result(PATIENCE)
        else:
            assert asking.result(PATIENCE).text == "pong"
    with pytest.raises(RequestTimeout):
        sites.shop.request("shop", "billing", "unheard", timeout=0.2)
    eventually(lambda: dead(sites.office) == ["unheard"])


def test_a_target_group_keeps_its_order_across_dialogs_and_a_late_route(sites):
    shop = sites.shop
    shop.drop_route("office/billing")
    with shop.transaction() as tx:
        dialogs = [tx.begin_dialog("shop", "billing", target_group="g") for _ in range(3)]
        for number in range(30):
            if number % 4 == 3:
                tx.post("shop", "billing", str(number), target_group="g")
            else:
                tx.send(dialogs[number % 4], str(number))
    shop.create_route("back", "link://office", service="billing")
    assert texts(collect(sites.office, 30)) == [str(number) for number in range(30)]


def test_a_delayed_message_leaves_when_due(sites):
    with sites.shop.transaction() as tx:
        tx.post("shop", "billing", "later", delay=100)
        tx.post("shop", "billing", "now")
    assert texts(collect(sites.office, 1)) == ["now"]
    await_reason(sites.shop, "delayed")
    sites.shop_daemon.advance(100)
    assert texts(collect(sites.office, 1)) == ["later"]


@pytest.mark.parametrize("padding", [0, 300_000], ids=["small", "large"])
def test_a_body_that_fails_validation_fails_both_sides_and_comes_back(sites, padding):
    sites.office.create_message_type("doc", validation="json")
    good, bad = "[1]" + " " * padding, "{" + " " * padding
    begin(sites.shop, good, bad, good, type="doc")
    assert texts(collect(sites.office, 2)) == [good, "ERROR -8499"]
    assert texts(collect(sites.shop, 1, "shop")) == ["ERROR -8462"]
    await_quiet(sites.shop, sites.office)
    assert (sorted(dead(sites.shop)), dead(sites.office)) == ([good, bad], [])


def test_a_contract_that_is_not_accepted(sites):
    sites.office.alter_service("billing", contracts=[])
    begin(sites.shop, "one")
    do(sites.shop, "post", "shop", "billing", "two")
    assert texts(collect(sites.shop, 1, "shop")) == ["ERROR -8408"]
    await_quiet(sites.shop, sites.office)
    assert column(sites.shop, "dead_letters", "error_code") == [-8408, -8408]
    assert sites.office.view("conversation_endpoints") == []


def test_a_rejected_post_is_a_dead_letter_at_its_sender_who_can_retry_it(sites):
    do(sites.shop, "post", "shop", "billing", "order", type="t", headers={"a": 1})
    with sites.office.transaction() as tx:
        (message,) = tx.receive("billing", timeout=PATIENCE)
        tx.end(message.dialog, error=5, description="sold out")
    (letter,) = eventually(lambda: sites.shop.view("dead_letters"))
    assert "sold out" in letter["reason"] and dead(sites.office) == []
    names = "from_service_name to_service_name message_type_name headers error_code link".split()
    assert [letter[name] for name in names] == ["shop", "billing", "t", {"a": 1}, 5, "office"]
    sites.shop.retry(letter["id"])
    assert texts(collect(sites.office, 1)) == ["order"]


def test_an_unread_message_is_a_dead_letter_at_its_receiver_who_can_retry_it(sites):
    initiator, target = converse(sites)
    do(sites.shop, "send", initiator, "unread")
    await_quiet(sites.shop)
    do(sites.office, "end", target)
    (letter,) = sites.office.view("dead_letters")
    sites.office.retry(letter["id"])
    (again,) = take(sites.office)
    assert (again.text, again.link, again.from_service) == ("unread", "shop", "shop")


def test_a_reply_that_crosses_an_end_is_one_dead_letter(sites):
    initiator, target = converse(sites)
    sites.proxy.stall()
    do(sites.shop, "end", initiator)
    do(sites.office, "send", target, "late")
    sites.proxy.resume()
    assert texts(collect(sites.office, 1)) == ["END"]
    await_quiet(sites.shop, sites.office)
    assert (dead(sites.shop), dead(sites.office)) == ([], ["late"])


def test_both_sides_end_at_once(sites):
    initiator, target = converse(sites)
    sites.proxy.stall()
    do(sites.shop, "end", initiator)
    do(sites.office, "end", target)
    sites.proxy.resume()
    await_quiet(sites.shop, sites.office)
    for daemon in (sites.shop_daemon, sites.office_daemon):
        assert count_rows(daemon.settings.data, "endpoints") == 0


def test_a_lifetime_ends_on_each_side_and_what_is_unsent_never_leaves(sites):
    initiator, _ = converse(sites, lifetime=100)
    cut(sites)
    do(sites.shop, "send", initiator, "unsent")
    do(sites.shop, "post", "shop", "billing", "stale", lifetime=100)
    sites.shop_daemon.advance(101)
    sites.office_daemon.advance(101)
    assert texts(take(sites.shop, "shop")) == texts(take(sites.office)) == ["ERROR -8489"]
    assert sorted(dead(sites.shop)) == ["stale", "unsent"]
    assert sites.shop.view("transmission_queue") == []


@pytest.mark.parametrize("arrived", [False, True])
def test_an_expired_message_that_may_have_left_waits_for_the_peers_word(sites, arrived):
    sites.proxy.swallow("down", *() if arrived else ("up",))
    do(sites.shop, "post", "shop", "billing", "unsure", lifetime=100)
    eventually(lambda: sites.proxy.swallowed["down" if arrived else "up"])
    if arrived:
        assert texts(collect(sites.office, 1)) == ["unsure"]
    sites.shop_daemon.advance(101)
    assert dead(sites.shop) == []
    sites.proxy.cut()
    await_quiet(sites.shop, sites.office)
    assert (dead(sites.shop), drain(sites.office)) == ([] if arrived else ["unsure"], [])


@pytest.mark.parametrize(
    ("act", "code"),
    [
        (lambda office: office.drop_service("billing"), -8470),
        (lambda office: office.purge(service="billing"), -8462),
        (lambda office: office.alter_database("master", error_conversations=True), -9720),
    ],
)
def test_the_far_side_hears_what_an_operator_does(sites, act, code):
    converse(sites)
    act(sites.office)
    assert texts(collect(sites.shop, 1, "shop")) == [f"ERROR {code}"]


def test_a_message_for_a_side_that_was_cleaned_up(sites):
    initiator, target = converse(sites)
    do(sites.office, "end", target, cleanup=True)
    do(sites.shop, "send", initiator, "anyone?")
    assert texts(collect(sites.shop, 1, "shop")) == ["ERROR -8462"]
    assert dead(sites.shop) == ["anyone?"]


def test_a_topic_reaches_a_subscriber_on_a_linked_daemon(sites):
    shop = sites.shop
    shop.drop_route("office/billing")
    shop.create_topic("news")
    shop.subscribe("news", "shop")
    shop.subscribe("news", "billing", link="office")
    cut(sites)
    for number in range(5):
        do(shop, "publish", "shop", "news", str(number), target_group="g")
    heal(sites)
    assert texts(collect(sites.office, 5)) == texts(drain(shop, "shop")) == list("01234")
    shop.unsubscribe("news", "billing", link="office")
    assert column(shop, "topics", "subscribers") == [["shop"]]


@pytest.mark.parametrize(
    ("spoil", "mend", "words"),
    [
        (
            lambda office: office.alter_queue("billing", enabled=False),
            lambda office: office.alter_queue("billing", enabled=True),
            "is disabled",
        ),
        (
            lambda office: office.drop_service("billing"),
            lambda office: office.create_service("billing"),
            "no such service",
        ),
        (
            lambda office: office.alter_link("shop", deny=["billing"]),
            lambda office: office.alter_link("shop", allow=["billing"]),
            "not permitted",
        ),
    ],
)
def test_a_held_service_says_why_holds_up_no_other_and_goes_on(sites, spoil, mend, words):
    shop, office = sites.shop, sites.office
    office.create_service("other")
    office.alter_link("shop", allow=["other"])
    shop.create_route("other", "link://office", service="other")
    spoil(office)
    begin(shop, "1", "2")
    begin(shop, "3")
    begin(shop, "passes", target="other")
    assert texts(collect(office, 1, "other")) == ["passes"]
    assert len(await_reason(shop, words)) == 3
    (row,) = shop.view("transmission_summary")
    assert (row["to_service_name"], row["link"], row["messages"]) == ("billing", "office", 3)
    mend(office)
    assert texts(collect(office, 3)) == ["1", "2", "3"]


def test_a_full_queue_takes_a_run_in_parts(sites):
    sites.office.alter_queue("billing", max_messages=3)
    begin(sites.shop, *map(str, range(20)))
    eventually(lambda: len(await_reason(sites.shop, "is full")) == 17)
    assert texts(collect(sites.office, 20)) == list(map(str, range(20)))


def test_a_disabled_database_holds_what_is_already_on_its_way(sites):
    cut(sites)
    begin(sites.shop, "waits")
    sites.shop.alter_database("master", enabled=False)
    heal(sites)
    await_reason(sites.shop, "is disabled")
    sites.shop.alter_database("master", enabled=True)
    assert texts(collect(sites.office, 1)) == ["waits"]


def test_small_messages_pass_a_large_one_but_not_on_its_own_dialog(sites):
    large = os.urandom(12_000_000)
    cut(sites)
    begin(sites.shop, b"before", large, b"after")
    begin(sites.shop, large)
    do(sites.shop, "post", "shop", "billing", "small")
    heal(sites)
    arrived = sorted(collect(sites.office, 5), key=lambda message: message.id)
    assert [m.body for m in arrived] == [b"before", b"small", large, large, b"after"]


def test_a_body_past_the_far_limit_is_held_with_the_reason(open_site):
    shop, office = open_site("shop", "shop"), open_site("office", "billing", max_body="200KiB")
    link(shop.broker, office.broker)
    dialog = begin(shop.broker, bytes(300_000))
    await_reason(shop.broker, "max_body")
    begin(shop.broker, bytes(150_000))
    do(shop.broker, "end", dialog, cleanup=True)
    assert len(collect(office.broker, 1)[0].body) == 150_000


@pytest.mark.parametrize("honoured", [True, False])
def test_priorities_order_the_link_only_if_honoured(sites, honoured):
    shop = sites.shop
    shop.create_service("urgent")
    shop.create_priority("high", 9, local_service="urgent")
    shop.alter_database("master", honor_priority=honoured)
    cut(sites)
    begin(shop, "low")
    begin(shop, "high", source="urgent")
    heal(sites)
    assert texts(collect(sites.office, 2)) == (["high", "low"] if honoured else ["low", "high"])


@pytest.mark.settings(cache_dialogs=0, cache_bytes=0)
def test_a_backlog_larger_than_memory_survives_a_restart_and_keeps_its_order(sites, monkeypatch):
    monkeypatch.setattr("brokerd.engine.state.peers._RUNS_KEPT", 10)
    cut(sites)
    for start in range(0, 600, 100):
        with sites.shop.transaction() as tx:
            for number in range(start, start + 100):
                tx.post("shop", "billing", str(number), target_group="g")
        if start == 200:
            sites.shop_daemon.restart()
    heal(sites)
    assert texts(collect(sites.office, 600)) == list(map(str, range(600)))


def test_a_wrong_broker_id_holds_up_only_itself(sites):
    wrong = uuid4()
    do(sites.shop, "post", "shop", "billing", "lost", broker_instance=wrong)
    begin(sites.shop, "passes")
    assert texts(collect(sites.office, 1)) == ["passes"]
    await_reason(sites.shop, str(wrong))


def test_a_letter_for_a_removed_link_is_not_retried_locally(sites):
    cut(sites)
    do(sites.shop, "post", "shop", "billing", "for the office")
    sites.shop.drop_link("office")
    sites.shop.create_service("billing")
    (letter,) = sites.shop.view("dead_letters")
    assert "may or may not" not in letter["reason"]
    with pytest.raises(UnknownObject, match="link 'office', which is gone"):
        sites.shop.retry(letter["id"])
