"""The daemon's side of a shared commit: order within a target group, places and limits."""

import itertools
import random
from uuid import UUID

import pytest

from brokerd_client import connect
from support.helpers import begin, column, converse, dead, do, drain, eventually, texts
from support.sites import collect
from support.wire import Wire

TABLE = bytes(16)


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        for service in ("shop", "kiosk", "billing"):
            broker.create_service(service)
        yield broker


def post(body, **fields):
    route = {"from_service": "shop", "to_service": "billing", "target_group": "g"}
    return {"op": "post", "body": body.encode()} | route | fields


def ask(daemon, *operations, features=None):
    with Wire(daemon.url) as wire:
        wire.hello(features=features)
        return wire.ask(*operations)


def prepare(daemon, number, *operations, **fields):
    marker = {"op": "prepare", "marker": UUID(int=number).bytes, "table": TABLE}
    answer = ask(daemon, *operations, marker | fields)
    assert answer["t"] == "reply", answer
    return UUID(int=number)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("restarts", [False, True])
def test_shared_commits_arrive_in_the_order_prepared(daemon, broker, order, restarts):
    markers = [prepare(daemon, n, post(f"{n}a"), post(f"{n}b")) for n in range(3)]
    received, settled = [], set()
    for number in order:
        broker.resolve(markers[number], commit=True)
        settled.add(number)
        if restarts:
            daemon.restart()
        received += texts(drain(broker))
        due = itertools.takewhile(settled.__contains__, range(3))
        assert received == [f"{n}{part}" for n in due for part in "ab"]


def test_later_messages_wait_behind_a_held_commit_and_others_do_not(daemon, broker):
    first, second = prepare(daemon, 1, post("lost")), prepare(daemon, 2, post("second"))
    broker.resolve(second, commit=True)
    do(broker, "post", "shop", "billing", "plain", target_group="g")
    begin(broker, "on a dialog", target_group="g")
    do(broker, "post", "shop", "billing", "other group", target_group="h")
    do(broker, "post", "kiosk", "billing", "other sender", target_group="g")
    do(broker, "post", "shop", "billing", "no group")
    assert texts(drain(broker)) == ["other group", "other sender", "no group"]
    (reason,) = set(column(broker, "transmission_queue", "transmission_status"))
    assert "not settled yet" in reason
    broker.resolve(first, commit=False)
    assert texts(drain(broker)) == ["second", "plain", "on a dialog"]
    assert broker.status()["transmission_queue"] == 0


def test_an_early_commit_frees_its_locks_and_shows_its_state(daemon, broker):
    dialog, _ = converse(broker, target_group="g")
    first = prepare(daemon, 1, post("first"))
    second = prepare(
        daemon,
        2,
        {"op": "send", "dialogs": [dialog.bytes], "bodies": [b"second"]},
        {"op": "set_state", "group": "s", "service": "shop", "value": b"\x07"},
    )
    broker.resolve(second, commit=True)
    assert do(broker, "get_state", "s", service="shop") == 7
    do(broker, "send", dialog, "third")
    do(broker, "end", dialog)
    assert drain(broker) == []
    broker.resolve(first, commit=True)
    assert texts(drain(broker)) == ["first", "second", "third", "END"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.settings(cache_dialogs=2)
def test_the_order_holds_through_other_holds_and_restarts(daemon, broker, seed):
    draw, undecided, expected, received = random.Random(seed), [], [], []
    dialogs = [converse(broker, target_group="g")[0] for _ in range(3)]
    for number in range(1, 60):
        choice = draw.random()
        if choice < 0.5:
            dialog = dialogs.pop() if dialogs and draw.random() < 0.5 else None
            bodies = [f"{number}.{n}" for n in range(draw.randint(1, 3))]
            sends = [post(body) for body in bodies]
            if dialog:
                encoded = [body.encode() for body in bodies]
                sends = [{"op": "send", "dialogs": [dialog.bytes], "bodies": encoded}]
            undecided.append((prepare(daemon, number, *sends), dialog, bodies))
            expected += bodies
        elif choice < 0.85 and undecided:
            marker, dialog, bodies = undecided.pop(draw.randrange(len(undecided)))
            broker.resolve(marker, commit=(commits := draw.random() < 0.8))
            expected = [body for body in expected if commits or body not in bodies]
            dialogs += [dialog] if dialog else []
        elif choice < 0.97:
            broker.alter_queue("billing", max_messages=draw.choice([1, 2, 1000]))
            received += texts(do(broker, "receive", "billing", top=2))
        else:
            daemon.restart()
    for marker, _, _ in reversed(undecided):
        broker.resolve(marker, commit=True)
    assert received + texts(collect(broker, len(expected) - len(received))) == expected


def test_the_order_holds_over_a_link(sites):
    markers = [prepare(sites.shop_daemon, n, post(str(n))) for n in range(3)]
    for marker in reversed(markers):
        sites.shop.resolve(marker, commit=True)
    assert texts(collect(sites.office, 3)) == ["0", "1", "2"]


def test_an_orphan_with_a_place_is_offered_only_to_a_client_that_sends_one(daemon, broker):
    placed = prepare(daemon, 1, post("a"), place="here", server=["started", "5432"]).bytes
    plain = prepare(daemon, 2, post("b")).bytes
    foreign = prepare(daemon, 3, post("c"), table=b"t" * 16).bytes
    daemon.restart()
    released = ask(daemon, {"op": "in_doubt", "table": TABLE})["result"]
    assert (released["prepared"], released["orphans"]) == ([placed, plain, foreign], [plain])
    asked = {"op": "in_doubt", "table": TABLE, "place": "elsewhere"}
    answer = ask(daemon, asked, features=["places"])["result"]
    assert answer["orphans"] == [placed, plain]
    assert answer["origins"] == [[placed, "here", ["started", "5432"]]]
    assert column(broker, "prepared_transactions", "place") == ["here", None, None]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_transaction_is_prepared_after_its_services_are_gone(daemon, broker, restarts):
    dialog, _ = converse(broker, source="kiosk")
    with Wire(daemon.url) as wire:
        wire.hello()
        send = {"op": "send", "dialogs": [dialog.bytes], "bodies": [b"too late"]}
        tx = wire.ask(post("posted"), send)["tx"]
        broker.drop_service("shop")
        broker.drop_service("kiosk")
        eventually(lambda: not broker.status()["sweeps"])
        assert wire.ask({"op": "prepare", "marker": TABLE, "table": TABLE}, tx=tx)["t"] == "reply"
    if restarts:
        daemon.restart()
    broker.resolve(UUID(int=0), commit=True)
    assert texts(drain(broker)) == ["ERROR -8470", "posted"]
    assert dead(broker) == ["too late"]


def test_a_client_settles_its_transaction_after_its_database_is_dropped(daemon, broker):
    broker.create_database("tenant")
    with Wire(daemon.url) as wire:
        wire.hello(database="tenant")
        wire.ask({"op": "create_service", "name": "shop"}, {"op": "commit"})
        wire.ask(post("destroyed"), {"op": "prepare", "marker": TABLE, "table": TABLE})
        broker.drop_database("tenant")
        assert wire.ask({"op": "settle", "marker": TABLE, "table": TABLE, "commit": True})["result"]
    assert broker.view("prepared_transactions") == []


def test_a_restored_transaction_is_at_no_clients_place(
    daemon, broker, command, start_daemon, tmp_path
):
    prepare(daemon, 1, post("paid"), place="here")
    command("--url", daemon.url, "backup", tmp_path / "backup.zip")
    command("restore", tmp_path / "backup.zip", "--data", tmp_path / "again")
    restored = start_daemon("again")
    restored.restart()
    with connect(restored.url) as again:
        assert column(again, "prepared_transactions", "place") == ["restored:here"]


def test_a_post_that_is_rolled_back_after_a_restart_leaves_nothing_cached(daemon, broker):
    """Evicting it later would take a member from its group's count."""
    marker = prepare(daemon, 1, post("never", group="named"))
    daemon.restart()
    broker.resolve(marker, commit=False)
    assert not daemon.runtime.engine.cache.endpoints
