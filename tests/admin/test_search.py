"""Finding messages, counting their causes, and repairing them by filter."""

import traceback
from datetime import UTC, datetime, timedelta

import pytest

from brokerd.admin.search import causes, repairing, scanning
from brokerd_client import InvalidArgument, PermissionDenied, UnknownObject, connect
from brokerd_client.address import format_url, parse
from support.helpers import begin, column, dead, do, drain, fail, take, texts


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(scanning, "_PAGE", 4)
    monkeypatch.setattr(repairing, "_AT_ONCE", 3)


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_queue("billing", poison="dead_letter", max_attempts=1)
        broker.create_service("billing", queue="billing")
        yield broker


def bury(broker, body, reason="refused", target="billing", **options):
    do(broker, "post", "shop", target, body, **options)
    fail(broker, target, reason, top=1)


def found(broker, **filters):
    return [(row["place"], row["text"]) for row in broker.find(**filters)]


def raised(error):
    try:
        raise error
    except BaseException:
        return traceback.format_exc().rstrip()


def test_a_message_is_found_wherever_it_is(daemon, broker):
    broker.create_queue("parking", poison="park", max_attempts=1)
    broker.create_service("mail", queue="parking")
    options = {"type": "Order", "target_group": "c-7", "headers": {"tenant": 7, "vip": True}}
    bury(broker, "dead Müller", raised(KeyError("sku")), **options)
    do(broker, "post", "shop", "mail", "failing müller", **options)
    fail(broker, "parking")
    daemon.advance(100)
    do(broker, "post", "shop", "billing", "queued MÜLLER".encode("utf-16"), **options)
    do(broker, "post", "shop", "billing", '"delayed M\\u00fcller"', delay=500, **options)
    do(broker, "post", "shop", "biling", "held Müller", **options)
    begin(broker, *map(str, range(9)))
    places = ["queued", "delayed", "held", "failing", "dead"]
    group = broker.find(places="queued")[0]["group"]
    for filters in (
        {"text": "müller"},
        {"type": "Order"},
        {"group": "c-7"},
        {"headers": {"tenant": "7", "vip": "true"}},
        {"headers": {"tenant": 7}},
    ):
        assert [place for place, _ in found(broker, **filters)] == places, filters
    for filters, wanted in (
        ({"queue": "parking"}, ["failing"]),
        ({"group": str(group)}, ["queued", "dead"]),
        ({"to_service": "biling"}, ["held"]),
        ({"reason": "did you MEAN"}, ["held"]),
        ({"reason": "keyerror"}, ["dead"]),
        ({"since": 50, "type": "Order"}, places[:3]),
        ({"since": datetime.now(UTC) + timedelta(seconds=50), "group": "c-7"}, places[:3]),
        ({"headers": {"tenant": 8}}, []),
    ):
        assert [place for place, _ in found(broker, **filters)] == wanted, filters
    assert found(broker, type="DEFAULT", offset=5, limit=2) == [("queued", "5"), ("queued", "6")]
    everything = broker.find(limit=None, body_limit=7)
    assert [broker.find(ids=[row["id"]], body_limit=7) for row in everything] == [
        [r] for r in everything
    ]
    assert len(everything) == 14 and everything[-2]["is_parked"]
    assert (everything[-1]["text"], everything[-1]["exception"]) == ("dead M", "KeyError: 'sku'")
    assert texts(broker.peek("billing", text="müller")) == ["queued MÜLLER"]
    assert texts(broker.peek("billing", type="DEFAULT", top=6)) == list("012345")
    assert texts(broker.peek("parking", reason="it failed")) == ["failing müller"]


@pytest.mark.parametrize(
    ("failure", "pattern"),
    [
        (raised(KeyError("order-17")), "KeyError: '#'"),
        (
            raised(ValueError("no card for a.b@example.org\n  on line two")),
            "ValueError: no card for #",
        ),
        (
            raised(ExceptionGroup("several", [OSError(2)])),
            "ExceptionGroup: several (# sub-exception)",
        ),
        (raised(TimeoutError())[20:], "TimeoutError"),
        ("S3Error: bucket 12", "S3Error: bucket #"),
        ("", ""),
    ],
)
def test_a_cause_is_the_exception_without_what_varies(failure, pattern):
    assert causes.cause_of(failure).pattern == pattern


def test_one_cause_is_retried_with_the_rest_of_its_dialogs_and_another_discarded(broker):
    for number in range(5):
        bury(broker, f"a{number}", raised(KeyError(f"order-{number}")))
        bury(broker, f"b{number}", "The card was refused.")
    begin(broker, "first", "second")
    fail(broker, reason=raised(KeyError("order-9")), top=1)
    keys, cards = broker.causes(tracebacks=True)
    assert (keys["messages"], keys["exception"], keys["queue"]) == (
        7,
        "KeyError: '#'",
        "billing",
    )
    assert keys["traceback"].startswith("Traceback") and cards["traceback"] is None
    assert broker.retry(cause=keys["cause"], dry_run=True)["messages"] == 7
    assert broker.discard(all=True, dry_run=True)["messages"] == len(dead(broker)) == 12
    steps = []
    assert broker.retry(cause=keys["cause"], progress=steps.append)["dead"] == 7
    assert steps == sorted(steps) and steps[-1] == 1 and len(set(steps)) > 2
    assert texts(drain(broker)) == ["a0", "a1", "a2", "a3", "a4", "first", "second"]
    assert broker.discard(reason="card")["messages"] == 5 and dead(broker) == []


def test_each_group_comes_back_in_its_order(broker):
    sent = [(f"g{number % 3}", str(number)) for number in range(21)]
    for group, body in sent:
        do(broker, "post", "shop", "billing", body, target_group=group)
    for group in ("g2", "g0", "g1"):
        while fail(broker, group=group, top=1):
            pass
    assert broker.retry(queue="billing")["messages"] == 21
    received = [(message.group_name, message.text) for message in drain(broker)]
    assert sorted(received, key=lambda one: one[0]) == sorted(sent, key=lambda one: one[0])


def test_a_dialog_that_died_on_its_way_comes_back_in_order(daemon, broker):
    begin(broker, "1", "2", "3", target="later", lifetime=10)
    broker.alter_queue("billing", enabled=False, max_messages=1)
    begin(broker, "arrives", "waits", lifetime=10)
    broker.alter_queue("billing", enabled=True)
    daemon.advance(20)
    with broker.transaction() as tx:
        tx.end(broker.peek("billing")[0].dialog)
    broker.alter_queue("billing", max_messages=None)
    broker.create_service("later")
    assert broker.retry(all=True)["messages"] == 5
    assert texts(take(broker, "later")) == ["1", "2", "3"]
    assert texts(drain(broker)) == ["arrives", "waits"]


def test_a_letter_that_dies_again_is_reported_and_is_not_retried_twice(broker):
    broker.create_message_type("Order", validation="json")
    for number in range(9):
        do(broker, "post", "shop", "billing", f"not json {number}", type="Order")
    counts = broker.retry(all=True)
    assert (counts["messages"], counts["failed_again"], len(dead(broker))) == (9, 9, 9)


def test_a_letter_that_cannot_be_retried_holds_back_its_group(daemon, broker):
    broker.create_service("gone")
    for source, group in [("gone", "a"), *[("shop", "b"), ("shop", "a")] * 3]:
        do(broker, "post", source, "later", group, target_group=group, lifetime=1)
    daemon.advance(2)
    broker.drop_service("gone")
    broker.create_service("later")
    foreseen, counts = broker.retry(all=True, dry_run=True), broker.retry(all=True)
    assert foreseen["skipped"] == counts["skipped"] and list(counts["skipped"].values()) == [3, 1]
    assert texts(drain(broker, "later")) == ["b"] * 3 and dead(broker) == ["a"] * 4


def test_parked_groups_are_resumed_or_go_on_without_their_message(broker):
    broker.alter_queue("billing", poison="park")
    for number in range(6):
        begin(broker, f"bad {number}", "next", target_group=str(number))
        fail(broker, top=1)
    assert take(broker) == [] and broker.resume_queue("billing", dry_run=True) == 6
    assert broker.discard(group="0")["failing"] == 1 and texts(take(broker)) == ["next"]
    assert broker.resume_queue("billing") == 5
    with broker.transaction() as tx:
        assert texts(tx.receive("billing", top=1)) == ["bad 1"]
        counts = broker.discard(places="failing")
    assert counts["failing"] == 4 and "holds its group" in str(counts["skipped"])
    assert texts(drain(broker)) == ["next"] * 5


def test_a_mistake_repairs_nothing(broker):
    bury(broker, "kept")
    for filters in ({}, {"queue": None}, {"headers": {}}, {"places": "queued"}, {"reason": ""}):
        with pytest.raises(InvalidArgument):
            broker.discard(**filters)
    with pytest.raises(TypeError, match="no filter 'typ'"):
        broker.discard(all=True, typ="Order")
    with pytest.raises(UnknownObject, match="Did you mean"):
        broker.discard(queue="biling")
    with pytest.raises(InvalidArgument):
        broker.discard(broker.find()[0]["id"], dry_run=True)
    assert broker.discard(ids=[])["messages"] == 0 and dead(broker) == ["kept"]


def test_a_user_finds_and_repairs_only_its_own(daemon, broker):
    broker.create_database("other")
    with connect(daemon.url, database="other") as other:
        other.create_queue("q", poison="dead_letter", max_attempts=1)
        other.create_service("shop", queue="q")
        do(other, "post", "shop", "shop", "elsewhere")
        fail(other, "q")
        broker.create_queue("payroll", poison="dead_letter", max_attempts=1)
        broker.create_service("payroll", queue="payroll")
        bury(broker, "salary", "secret", "payroll")
        bury(broker, "order")
        broker.create_user("ada", "lovelace")
        broker.grant("connect", to="ada")
        broker.grant("receive", to="ada", queue="billing")
        with connect(format_url(str(parse(daemon.url)), "ada", "lovelace", "master")) as ada:
            assert found(ada) == [("dead", "order")]
            with pytest.raises(PermissionDenied):
                ada.find(queue="payroll")
            broker.grant("monitor", to="ada")
            assert found(ada) == [("dead", None), ("dead", "order")]
            assert "secret" not in str([ada.find(), ada.causes(tracebacks=True)])
            assert found(ada, text="salary") == found(ada, reason="secret") == []
            assert ada.discard(all=True)["messages"] == 1
        assert dead(broker) == ["salary"]
        assert column(other, "dead_letters", "message_body") == [b"elsewhere"]


def test_a_later_client_repairs_on_the_first_release(released_daemon):
    with connect(released_daemon.url) as old:
        old.create_service("shop")
        do(old, "post", "shop", "shop", "x")
        old.retry(fail(old, "shop")[0].id)
        assert texts(old.peek("shop")) == ["x"]
        assert old.purge(queue="shop", progress=lambda done: None) == {"dialogs": 1, "messages": 1}
