"""Frames, good and bad, on a bare socket."""

import asyncio
import random

import msgpack
import pytest
import uvloop

from brokerd_client import connect
from brokerd_protocol.operations import READERS
from support.helpers import await_readers, begin, do, drain, eventually, take, texts
from support.wire import Wire

POST = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b"x"}
COMMIT = {"op": "commit"}
RECEIVE = {"op": "receive", "queue": "billing"}


@pytest.fixture(params=[uvloop.new_event_loop, asyncio.new_event_loop], ids=["uvloop", "asyncio"])
def broker(request, daemon):
    daemon.loop_factory = request.param
    daemon.restart()
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def stranger(daemon, broker):
    with Wire(daemon.url) as wire:
        yield wire


@pytest.fixture
def wire(stranger):
    stranger.welcome = stranger.hello()
    return stranger


@pytest.mark.parametrize(
    ("fields", "number"),
    [
        ({"secret": "guess"}, 18456),
        ({"secret": ""}, 18456),
        ({"user": "é"}, 18456),
        ({"versions": [9]}, 60002),
    ],
)
def test_a_refused_login_gets_one_error(stranger, fields, number):
    assert stranger.hello(**fields)["number"] == number
    assert stranger.read() is None


@pytest.mark.parametrize(
    ("asked", "granted"), [(None, []), (["telepathy", "places", "places"], ["places"])]
)
def test_the_daemon_grants_the_known_features_that_were_asked_for(stranger, asked, granted):
    assert stranger.hello(features=asked)["features"] == granted


def test_nothing_works_before_login(stranger, broker):
    assert stranger.ask(POST, COMMIT)["number"] == 60001
    assert (stranger.read(), drain(broker)) == (None, [])


def test_frames_are_small_until_login(stranger):
    stranger.socket.sendall((70_000).to_bytes(4))
    assert "past the limit of 65536" in stranger.read()["message"]


@pytest.mark.settings(login_timeout=0.1)
def test_a_login_must_come_in_time(stranger):
    assert "in time" in stranger.read()["message"]


def test_an_oversized_frame_is_refused_from_its_length(wire):
    wire.socket.sendall(b"\xff\xff\xff\xff")
    assert (wire.read()["number"], wire.read()) == (60001, None)


MALFORMED = [
    b"",
    b"\xc1",
    b"\x91" * 5000,
    b"\xdd\xff\xff\xff\xff",
    b"\x81\xa1t\xa2\xff\xfe",
    b"\x81\x01\x02",
    b"\x81\x90\x02",
    msgpack.packb([1]),
    msgpack.packb({"t": "ping"}) + b"\x00",
    {"t": "dance"},
    {"t": "hello", "versions": [1], "user": "a", "secret": "b"},
    {"t": "request", "id": "1", "tx": 1, "ops": []},
    {"t": "request", "id": 1, "tx": 2**64 - 1, "ops": []},
    {"t": "request", "id": 1, "tx": 1, "ops": [{}] * 20_000},
    {"t": "ping", "surprise": 1},
]


def test_a_malformed_frame_closes_only_its_connection_and_rolls_back(daemon, broker):
    broker.alter_queue("billing", poison="off")
    begin(broker, "kept")
    for frame in MALFORMED:
        with Wire(daemon.url) as wire:
            wire.hello()
            assert wire.ask(POST, RECEIVE)["result"]
            wire.write(frame)
            assert (wire.read()["number"], wire.read()) == (60001, None), frame
    assert texts(drain(broker)) == ["kept"]


def test_a_bad_operation_fails_its_transaction_and_not_the_connection(wire, broker):
    for op, number in [
        ({"op": "fly"}, 60003),
        (5, 60004),
        ({"op": 5}, 60004),
        (POST | {"body": "text"}, 60004),
        (POST | {"delay": float("nan")}, 60004),
        (POST | {"headers": {"h": msgpack.ExtType(1, b"")}}, 60004),
        (POST | {"colour": 1}, 60004),
        ({"op": "post"}, 60004),
        (RECEIVE, 60004),  # it has a result, and is not last
    ]:
        error = wire.ask(POST, op, COMMIT)
        assert (error["number"], error["op"], error["fate"]) == (number, 1, "rolled_back")
    assert wire.ask(POST | {"_hint": 1}, COMMIT)["commits"] == 1
    assert len(drain(broker)) == 1


def test_no_mix_of_fields_faults_the_daemon(wire, broker):
    chance = random.Random(1)
    dialog = begin(broker, "x").bytes
    values = [None, True, -1, 0, 1, 2**63 - 1, 2**64 - 1, 1e300, 0.0, float("inf"), "", "shop"]
    values += ["billing", "DEFAULT", "services", "x" * 300, "\0", b"", dialog, bytes(16), [], {}]
    values += [[dialog], [b""], ["DEFAULT"], {"DEFAULT": "any"}, {"name": [1]}, {"DEFAULT": []}]
    values += ["conversation_endpoints", "transmission_queue", "dead_letters", {"state": {}}]
    for _ in range(2000):
        name, reader = chance.choice(list(READERS.items()))
        op = {"op": name}
        for field, kind in reader.kinds.items():
            fitting = [value for value in values if kind.accepts(value)]
            if field != "timeout" and (field not in reader.defaults or chance.random() < 0.3):
                op[field] = chance.choice(fitting if fitting and chance.random() < 0.95 else values)
        answer = wire.ask(op)
        assert answer.get("number") != 60016, op
        if answer["t"] == "reply" or answer["fate"] == "active":
            wire.ask(COMMIT, tx=answer["tx"])


def test_a_connection_goes_on_while_one_transaction_waits(wire):
    waiting = wire.start(RECEIVE | {"timeout": None})
    posting = wire.start(POST, COMMIT)
    answers = {frame["id"]: frame for frame in (wire.read(), wire.read())}
    assert answers[waiting]["result"][0]["bodies"] == [b"x"] and answers[posting]["commits"] == 1


def test_a_cancel_ends_a_wait(wire, broker):
    tx = wire.start(POST, RECEIVE | {"timeout": None})
    await_readers(broker, "billing", 1)
    wire.write({"t": "cancel", "tx": tx})
    assert (wire.read()["name"], wire.ask(COMMIT, tx=tx)["name"]) == (
        "Cancelled",
        "TransactionClosed",
    )
    assert drain(broker) == []


def test_a_returning_client_fences_its_old_connection_and_hears_its_commits(daemon, wire, broker):
    wire.ask(POST, COMMIT | {"number": 7, "slot": 1})
    wire.ask(RECEIVE)
    with Wire(daemon.url) as again:
        welcome = again.hello(client=wire.welcome["client"], epoch=wire.welcome["epoch"])
        assert (welcome["client"], welcome["commits"]) == (wire.welcome["client"], [0, 7])
    assert wire.read() is None
    assert len(drain(broker)) == 1


@pytest.mark.settings(client_timeout=0.4)
def test_a_silent_client_loses_its_messages_and_a_slow_one_does_not(wire, broker):
    begin(broker, "slow")
    begin(broker, "a", "b")
    with broker.transaction() as slow:
        slow.receive("billing")
        assert wire.ask(RECEIVE)["result"]
        returned = take(broker, timeout=30)
        assert (texts(returned), returned[0].last_failure) == (
            ["a", "b"],
            "The client went silent.",
        )
        assert take(broker, timeout=0.5) == []
    assert broker.peek("billing") == []


@pytest.mark.settings(max_body="1KiB", max_transaction="8KiB", max_open_transactions=3)
def test_limits_hold_for_a_client_that_ignores_them(wire, broker):
    assert wire.ask(POST | {"body": bytes(1025)}, COMMIT)["number"] == 8459
    assert wire.ask(*[POST | {"body": bytes(1024)}] * 8, COMMIT)["number"] == 60005
    assert [wire.ask(POST).get("number") for _ in range(4)] == [None, None, None, 60015]
    assert drain(broker) == []


def test_a_client_that_never_reads_stalls_only_itself(daemon, wire, broker):
    begin(broker, bytes(1_000_000))
    for _ in range(300):
        wire.start({"op": "peek", "queue": "billing"})
    for _ in range(20):
        do(broker, "post", "billing", "shop")
    assert len(drain(broker, "shop")) == 20


def test_nothing_leaves_before_the_disk_has_it(daemon, wire, broker):
    store, disk = daemon.runtime.store, asyncio.Event()
    write, writes = store.write, []

    async def slow_write(batch):
        writes.append(batch.number)
        await write(batch)
        await disk.wait()

    with Wire(daemon.url) as reader, Wire(daemon.url) as looker:
        reader.hello(), looker.hello()
        reader.start(RECEIVE | {"timeout": None})
        await_readers(broker, "billing", 1)
        store.write = slow_write
        wire.start(POST, COMMIT)
        eventually(lambda: writes)
        looker.start({"op": "status"})
        for _ in range(50):
            wire.start(POST, COMMIT)
        eventually(
            lambda: daemon.runtime.engine.catalog.databases["master"].queues["billing"].depth == 51
        )
        for one in (wire, reader, looker):
            one.socket.settimeout(0.05)
            with pytest.raises(TimeoutError):
                one.socket.recv(1)
            one.socket.settimeout(30)
        daemon.runtime.loop.call_soon_threadsafe(disk.set)
        assert [wire.read()["commits"] for _ in range(51)] == [1] * 51
        assert reader.read()["result"] and looker.read()["result"]
        assert len(writes) == 2  # the fifty shared one sync
