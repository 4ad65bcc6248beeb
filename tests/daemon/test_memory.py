"""What a client makes the daemon hold is counted, and refused or held back past its budget."""

import socket
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import msgpack
import pytest

import brokerd_client as client
from brokerd.runtime import budgets, checks, validator
from brokerd.server.connection import Connection
from brokerd_protocol import framing
from support.helpers import await_readers, begin, column, do, eventually, take
from support.wire import Wire

MEGABYTE = 2**20
POST = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b""}
RECEIVE = {"op": "receive", "queue": "billing", "top": 1, "timeout": None}
KEY, COMMIT = {"op": "claim_key", "key": "k"}, {"op": "commit"}
LARGE = bytes(12 * MEGABYTE)  # more than the kernel's buffers take


@pytest.fixture
def daemon(start_daemon, monkeypatch):
    """Each of its budgets is 4 MiB."""
    monkeypatch.setattr(budgets, "SMALLEST_BUDGET", 0)
    return start_daemon(max_pending="4MiB", max_transaction="16MiB", client_timeout="5m")


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def dial(daemon, broker):
    """Logs a bare client in. Its `far` is the daemon's end of the connection."""
    made, connection_made = [], Connection.connection_made

    def noted(connection, transport):
        made.append(connection)
        connection_made(connection, transport)

    with patch.object(Connection, "connection_made", noted), ExitStack() as stack:

        def dial():
            wire = stack.enter_context(Wire(daemon.url))
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 256 * 1024)
            wire.hello()
            wire.far = made[-1]
            return wire

        yield dial
    for server in [connection._server for connection in made[:1]]:
        eventually(lambda s=server: not (s.sessions.budget.used or s.unsent.used or s.buffered))


def outcomes(wire, count):
    return Counter(wire.read().get("name") for _ in range(count))


def test_a_reader_that_stops_reading_leaves_messages_to_others_until_it_reads(broker, dial):
    wire = dial()
    wire.far._session.budget.limit = 64 * MEGABYTE
    for _ in range(4):
        wire.start(RECEIVE)
    await_readers(broker, "billing", 4)
    do(broker, "post", "shop", "billing", LARGE)
    eventually(lambda: wire.far.socket_is_full)
    other = dial()
    other.start(RECEIVE)
    await_readers(broker, "billing", 4)
    for text in ("for the other", "for later"):
        do(broker, "post", "shop", "billing", text)
    assert other.read()["result"][0]["bodies"] == [b"for the other"]
    assert len(wire.far._session.queries) == 3
    assert [wire.read()["result"][0]["bodies"] for _ in range(2)] == [[LARGE], [b"for later"]]


def test_unread_answers_of_many_connections_share_a_budget(broker, dial):
    do(broker, "post", "shop", "billing", LARGE)
    stalled, other, peek = dial(), dial(), {"op": "peek", "queue": "billing"}
    for _ in range(3):
        stalled.start(peek)
    eventually(lambda: stalled.far.socket_is_full)
    assert other.ask(peek)["name"] == "DaemonBusy"
    assert "result" in other.ask({"op": "status"})
    assert stalled.far._unsent < len(LARGE) + MEGABYTE
    assert outcomes(stalled, 3) == {None: 3}
    assert "result" in other.ask(peek)


@pytest.mark.parametrize(
    "heavy",
    [{"body": bytes(MEGABYTE)}, {"headers": {"many": [[]] * 11_000}}],
    ids=["bytes", "values"],
)
def test_requests_that_wait_for_a_later_frame_are_refused_and_never_stuck(broker, dial, heavy):
    wire = dial()
    wire.ask(KEY)
    for _ in range(20):
        wire.start(KEY, POST | heavy, {"op": "rollback"})
    assert outcomes(wire, 16) == {"DaemonBusy": 16}
    do(broker, "post", "shop", "shop", "others are served")
    wire.write({"t": "cancel", "tx": 1})
    assert outcomes(wire, 4) == {None: 4}


def test_small_transactions_add_up(broker, dial):
    wire = dial()
    begun = [wire.ask(POST | {"body": bytes(60_000)})["tx"] for _ in range(100)]
    do(broker, "post", "shop", "shop", "others are served")
    ends = Counter(wire.ask(COMMIT, tx=tx).get("name") for tx in begun)
    assert set(ends) == {None, "DaemonBusy"} and 60 < ends[None] < 70
    assert len(broker.peek("billing", top=100)) == ends[None]


def test_received_messages_count_and_a_refusal_costs_them_no_attempt(broker, dial):
    for _ in range(5):
        do(broker, "post", "shop", "billing", bytes(2 * MEGABYTE))
    wire = dial()
    assert [wire.ask(RECEIVE).get("name") for _ in range(4)] == [None] * 2 + ["DaemonBusy"] * 2
    wire.ask(COMMIT, tx=1)
    assert take(broker)[0].attempts == 1


def test_locks_that_savepoints_leave_behind_have_a_limit(dial, monkeypatch):
    monkeypatch.setattr(budgets, "_LOCK_WEIGHT", 16 * 1024)
    wire, undone = dial(), [{"op": "savepoint"}, POST, {"op": "rollback_savepoint"}]
    assert wire.ask(*undone * 1000)["t"] == "reply"
    wire.ask(*undone * 50, tx=1)
    assert wire.ask(COMMIT, tx=1)["name"] == "TransactionTooLarge"


def test_a_closed_connection_rolls_back_in_turns_and_commits_nothing(broker, dial):
    with broker.transaction() as tx:
        for _ in range(600):
            tx.post("shop", "billing", "taken")
    wire = dial()
    for _ in range(600):
        wire.ask(RECEIVE)
    wire.ask(KEY)
    wire.start(KEY, POST | {"to_service": "shop"}, COMMIT)
    wire.write({"t": "bye"})
    eventually(lambda: len(broker.view("failing_messages")) == 600)
    eventually(lambda: not column(broker, "transactions", "id"))
    assert broker.peek("shop") == []


def test_a_storm_of_wake_ups_reaches_every_reader(broker, dial):
    wire = dial()
    for _ in range(1200):
        wire.start(RECEIVE)
    await_readers(broker, "billing", 1200)
    broker.alter_queue("billing", enabled=False)
    assert outcomes(wire, 1200) == {"QueueDisabled": 1200}


def test_a_cancel_after_a_large_commit_leaves_it_committed(broker, dial):
    wire = dial()
    wire.write({"t": "cancel", "tx": wire.start(*[POST] * 2100, COMMIT)})
    answer = wire.read()
    assert (answer["t"], answer["commits"]) == ("reply", 1)


def test_checks_of_cancelled_sends_are_dropped(daemon, broker, dial, monkeypatch):
    schema = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="a"/></schema>'
    broker.create_message_type("order", validation="valid_xml", schema=schema)
    monkeypatch.setattr(checks, "_PRUNE_EVERY", 40_000)
    with monkeypatch.context() as patch:
        patch.setattr(validator, "_CHILDREN_PER_SCHEMA", 0)  # so that every check waits
        wire = dial()
        for number in range(200):
            tx = wire.start(POST | {"type": "order", "body": b"<a>%d</a>" % number})
            wire.write({"t": "cancel", "tx": tx})
        assert outcomes(wire, 200) == {"Cancelled": 200}
        assert 0 < len(daemon.runtime._checks._awaited) <= 11


def decode_in_slices(payload):
    decoder = framing.SlicedDecoder(bytearray(payload))
    while (frame := decoder.advance()) is None:
        pass
    return frame


def test_a_long_frame_decodes_in_slices_as_it_does_whole():
    deep = {}
    for _ in range(100):
        deep = {"in": deep}
    frame = {"t": "x", "body": bytes(2 * MEGABYTE), "many": [["é", 1.5] * 8000] * 9, "deep": deep}
    payload = msgpack.packb(frame)
    assert decode_in_slices(payload) == frame
    for broken in (payload[:-1], payload + b"\0", msgpack.packb([frame])):
        with pytest.raises(client.ProtocolError):
            decode_in_slices(broken)


def test_values_in_arrays_that_never_end_are_bounded():
    decoder = framing.SlicedDecoder(bytearray((b"\xdc\x40\x00" + bytes(16_383)) * 1000))
    with pytest.raises(client.ProtocolError):
        for _ in range(3 * MEGABYTE // framing.SLICE):
            decoder.advance()


def test_headers_count_as_what_they_take_once_decoded(broker):
    """These take 60 KB packed, and over 4 MB as lists."""
    headers = {str(key): [[]] * 1000 for key in range(60)}
    do(broker, "post", "shop", "billing", b"", headers=headers)
    assert take(broker, "billing")[0].headers == headers
    with pytest.raises(client.TransactionTooLarge), broker.transaction() as tx:
        for _ in range(4):
            tx.post("shop", "billing", b"", headers=headers)


@pytest.fixture
def batches(daemon, monkeypatch):
    """The bytes of bodies and headers in each batch of dead letters."""
    sizes, write = [], daemon.runtime.store.write

    def note(batch):
        letters = [record[1] for record in batch.records.get("dead_letters", {}).values()]
        sizes.append(sum(len(one.body) + len(str(one.headers)) for one in letters))
        return write(batch)

    monkeypatch.setattr(daemon.runtime.store, "write", note)
    return sizes


def end_all(broker, letters):
    with broker.transaction() as tx:
        for row in broker.view("conversation_endpoints", service="billing"):
            tx.end(row["conversation_handle"])
    eventually(lambda: broker.status()["dead_letters"] == letters)


def test_ending_many_dialogs_buries_their_large_bodies_a_few_at_a_time(broker, batches):
    for _ in range(20):
        begin(broker, bytes(2 * MEGABYTE))
    end_all(broker, 20)
    assert 0 < max(batches) < 12 * MEGABYTE


def test_headers_that_many_bodies_share_are_buried_a_few_at_a_time(broker, dial, batches):
    send = {"op": "send", "dialogs": [begin(broker).bytes], "bodies": [b""] * 1500}
    assert dial().ask(send | {"headers": {"a": "x" * 60_000}}, COMMIT)["t"] == "reply"
    end_all(broker, 1500)
    assert 0 < max(batches) < 30 * MEGABYTE
