"""Schedules, and posts with a time or a label."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import brokerd_client as client
from brokerd.engine.cron import Cron
from support.helpers import column, dead, do, drain, eventually, texts


def ticks(expression, zone, start, hours):
    cron, at = Cron(expression, zone), datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone))
    time, found = int(at.timestamp()), []
    while (time := cron.after(time)) < at.timestamp() + hours * 3600:
        found.append(f"{datetime.fromtimestamp(time, ZoneInfo(zone)):%d %H:%M%z}")
    return found


@pytest.mark.parametrize(
    ("expression", "zone", "start", "hours", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2027-03-28", 48, "28 03:00+0200,29 02:30+0200"),
        ("30 2 * * *", "Europe/Berlin", "2027-10-31", 48, "31 02:30+0200,01 02:30+0100"),
        ("30 * * * *", "Europe/Berlin", "2027-10-31 02:00", 2, "31 02:30+0200,31 02:30+0100"),
        ("30 * * * *", "Europe/Berlin", "2027-03-28 01:00", 2, "28 01:30+0100,28 03:30+0200"),
        ("15 2 * * *", "Australia/Lord_Howe", "2027-10-03", 24, "03 02:30+1100"),
        ("@daily", "UTC", "2027-01-01", 25, "02 00:00+0000"),
    ],
)
def test_ticks_through_changes_of_the_clocks(expression, zone, start, hours, expected):
    assert ticks(expression, zone, start, hours) == expected.split(",")


def now(daemon):
    return datetime.fromtimestamp(daemon.runtime.now() / 1000, UTC)


def to_next_tick(daemon, broker):
    (next_time,) = column(broker, "schedules", "next_time")
    daemon.advance(next_time - now(daemon) + timedelta(seconds=1))
    return next_time


def test_each_tick_is_posted_once_and_missed_ones_become_one(daemon, broker):
    for _ in range(2):
        broker.create_schedule("yearly", "0 0 1 1 *", "shop", "billing", {"n": 1}, type="close")
    for _ in range(2):
        tick = to_next_tick(daemon, broker)
        daemon.restart()
        (message,) = drain(broker)
        assert (message.type, message.json) == ("close", {"n": 1})
        assert message.headers == {"tick": tick.isoformat()}
    daemon.stop()
    daemon.advance(timedelta(days=5 * 366))
    daemon.start()
    (message,) = eventually(lambda: drain(broker))
    assert message.headers["tick"].startswith(str(tick.year + 5))
    daemon.advance(timedelta(days=-400))
    broker.alter_schedule("yearly", cron="@yearly", body="other")
    assert to_next_tick(daemon, broker).year == tick.year + 6
    assert texts(drain(broker)) == ["other"]
    broker.drop_schedule("yearly")
    daemon.advance(timedelta(days=400))
    assert drain(broker) == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "'cron' is"),
        ({"timezone": "berlin"}, "Europe/Berlin"),
        ({"from_service": "shpo"}, "Did you mean"),
        ({"body": bytes(70_000)}, "at most 65536"),
        ({"type": client.END}, "Only the broker"),
    ],
)
def test_a_bad_schedule_is_refused(broker, changes, said):
    good = {"cron": "@daily", "from_service": "shop", "to_service": "billing"}
    with pytest.raises(client.BrokerError, match=said):
        broker.create_schedule("s", **good | changes)
    broker.create_schedule("s", **good)
    with pytest.raises(client.BrokerError, match=said):
        broker.alter_schedule("s", **changes)


def test_a_schedule_holds_its_sender_and_goes_with_its_database(daemon, broker, open_broker):
    broker.create_database("other")
    other = open_broker(daemon.url, database="other")
    other.create_service("clock")
    other.create_schedule("s", "* * * * *", "clock", "billing")
    with pytest.raises(client.ObjectInUse, match="schedule 's'"):
        other.drop_service("clock")
    broker.drop_database("other")
    drain(broker)
    daemon.advance(120)
    assert drain(broker) == []


def test_schedules_and_a_growing_contract_in_the_definitions_file(daemon, command, tmp_path):
    file, url = tmp_path / "definitions.toml", ("--url", daemon.url)
    text = """message_types = {a = {}, b = {}}
        contracts.c.types = {a = "initiator"}
        services.shop.contracts = ["c"]
        queues.shop = {poison = "park", retry_delay = "1m"}
        schedules.text = {cron = "@daily", from_service = "shop", to_service = "x", body = "é"}
        schedules.raw = {cron = "@daily", from_service = "shop", to_service = "x", body_hex = "ff"}
    """
    file.write_text(text, "utf-8")
    command(*url, "apply", file)
    with client.connect(daemon.url) as broker:
        dialog = do(broker, "begin_dialog", "shop", "shop", contract="c")
        file.write_text(text.replace('"initiator"', '"any", b = "any"').replace("é", "e"), "utf-8")
        command(*url, "apply", file)
        do(broker, "send", dialog, "new", type="b")
        assert texts(drain(broker, "shop")) == ["new"]
        assert sorted(column(broker, "schedules", "message_body")) == [b"e", b"\xff"]
        broker.create_contract("c", {"a": "initiator"})  # as an older program does at its start
        with pytest.raises(client.InvalidArgument, match="only become 'any'"):
            broker.alter_contract("c", {"a": "target"})
    file.write_text(command(*url, "export"), "utf-8")
    assert "schedule" not in command(*url, "apply", file, "--drop")
    command(*url, "schedule", "create", "third", "0 9 * * MON", "shop", "x", "--body", "hi")
    assert "0 9 * * MON" in command(*url, "schedule", "list")


def remind(daemon, tx, body, label="r", seconds=1000):
    tx.post("shop", "billing", body, at=now(daemon) + timedelta(seconds=seconds), label=label)


def test_a_post_waits_for_its_time_and_a_label_replaces_or_withdraws_it(daemon, broker):
    with broker.transaction() as tx:
        remind(daemon, tx, "replaced in its transaction")
        remind(daemon, tx, "replaced later")
        remind(daemon, tx, "withdrawn", "w")
        remind(daemon, tx, "withdrawn in its transaction", "t")
        assert tx.cancel("shop", "t")
        remind(daemon, tx, "past", None, -5)
    assert sorted(column(broker, "transmission_queue", "label")) == ["r", "w"]
    daemon.restart()
    with broker.transaction() as tx:
        remind(daemon, tx, "kept", seconds=2000)
        assert [tx.cancel("billing", "w"), tx.cancel("shop", "w"), tx.cancel("shop", "w")] == [
            False,
            True,
            False,
        ]
    with broker.transaction() as tx:
        assert tx.cancel("shop", "r")
        tx.rollback()
    daemon.advance(1500)
    assert texts(drain(broker)) == ["past"]
    daemon.advance(1000)
    assert not do(broker, "cancel", "shop", "r")
    assert (texts(drain(broker)), dead(broker)) == (["kept"], [])
    assert broker.view("conversation_endpoints") == []


@pytest.mark.settings(cache_dialogs=10)
@pytest.mark.parametrize("commits", [True, False])
def test_a_post_that_falls_due_waits_for_an_open_cancel(daemon, broker, commits):
    with broker.transaction() as tx:
        remind(daemon, tx, "late")
    with broker.transaction() as tx:
        assert tx.cancel("shop", "r")
        daemon.advance(2000)
        broker.alter_service("shop", idle_limit=10**6)  # which looks at each of its dialogs
        assert broker.peek("billing") == []
        if not commits:
            tx.rollback()
    assert not do(broker, "cancel", "shop", "r")
    for _ in range(30):  # which push it out of the cache
        do(broker, "post", "billing", "shop")
    daemon.advance(1)
    assert texts(drain(broker)) == ([] if commits else ["late"])


def test_a_time_needs_its_zone_and_no_delay(broker):
    with pytest.raises(client.InvalidArgument, match="with a zone"):
        do(broker, "post", "shop", "billing", at=datetime(2031, 1, 1))
    with pytest.raises(client.InvalidArgument, match="only one"):
        do(broker, "post", "shop", "billing", at=datetime.now(UTC), delay=1)
