"""Each limit is refused quickly by a daemon whose memory is capped, and others are served."""

import resource
import socket
import sys
import threading
from contextlib import ExitStack, suppress

import msgpack
import pytest

import brokerd_client as client
from brokerd.throwaway import throwaway_daemon
from support.helpers import PATIENCE, begin, do, drain, eventually, in_thread, take, texts
from support.wire import Wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")

MEGABYTE = 2**20
POST = {"op": "post", "from_service": "billing", "to_service": "shop", "body": b""}


@pytest.fixture
def capped():
    """Starts a daemon that cannot grow by more than 200 MB. It must still serve at the end."""
    with ExitStack() as stack:

        def start(*flags):
            daemon = stack.enter_context(throwaway_daemon(*flags))
            broker = stack.enter_context(client.connect(daemon.url))
            broker.create_service("shop")
            broker.create_service("billing")
            broker.peek("shop")  # so that its threads exist
            with open(f"/proc/{daemon.process.pid}/statm") as sizes:
                cap = int(sizes.read().split()[5]) * resource.getpagesize() + 200 * MEGABYTE
            resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (cap, cap))
            stack.callback(still_serves, broker)
            return daemon, broker, lambda: stack.enter_context(Wire(daemon.url))

        yield start


def still_serves(broker):
    broker.create_service("last")
    begin(broker, "served", target="last")
    assert texts(take(broker, "last")) == ["served"]


def logged_in(dial):
    wire = dial()
    assert wire.hello()["t"] == "welcome"
    return wire


def test_frame_size(capped):
    wire = logged_in(capped("--max-frame", "1MiB")[2])
    wire.socket.sendall((MEGABYTE + 1).to_bytes(4))
    assert "past the limit of 1048576" in wire.read()["message"]


@pytest.mark.parametrize(
    "payload",
    [b"\x91" * 1_000_000, b"\xdc\x3f\xff" * 300_000, b"\xdc\x40\x00" + b"\xdc\x40\x00\x80" * 5000],
    ids=["deep", "wide", "empty maps"],
)
def test_a_small_frame_that_stands_for_a_huge_value(capped, payload):
    wire = logged_in(capped()[2])
    wire.write(payload)
    assert wire.read()["number"] == client.ProtocolError.number


def test_nesting(capped):
    broker = capped("--max-nesting", "2")[1]
    do(broker, "post", "shop", "billing", headers={"a": [1]})
    with pytest.raises(client.InvalidArgument, match="max_nesting"):
        do(broker, "post", "shop", "billing", headers={"a": [[1]]})


def test_connections(capped):
    daemon, _, dial = capped("--max-connections", "3")
    first, _ = logged_in(dial), logged_in(dial)
    with pytest.raises(client.TooManyConnections, match="max_connections"):
        client.connect(daemon.url)
    first.write({"t": "bye"})
    assert first.read() is None
    logged_in(dial)


def test_two_thousand_connections_and_as_many_that_never_log_in(capped):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon, _, dial = capped()
    for _ in range(2000):
        logged_in(dial).start({"op": "receive", "queue": "shop", "timeout": None})
        dial()
    with client.connect(daemon.url) as newcomer:
        still_serves(newcomer)


def test_open_transactions(capped):
    wire = logged_in(capped("--max-open-transactions", "5")[2])
    answers = [wire.ask(POST).get("number") for _ in range(6)]
    assert answers == [None] * 5 + [client.TooManyTransactions.number]


def test_an_idle_transaction_loses_its_messages_and_is_told_why(capped):
    broker = capped("--idle-transaction-timeout", "0.2", "--client-timeout", "1")[1]
    begin(broker, "held")
    with pytest.raises(client.TransactionTimeout, match="idle"), broker.transaction() as tx:
        tx.receive("billing")
        (again,) = take(broker, timeout=PATIENCE)
    assert "idle_transaction_timeout" in again.last_failure


def test_uncommitted_data_of_all_clients_together(capped):
    dial = capped("--max-pending", "16MiB")[2]
    wire, large = logged_in(dial), POST | {"body": bytes(MEGABYTE)}
    answers = [wire.ask(large).get("number") for _ in range(300)]
    assert answers.count(None) < 17 and set(answers) == {None, client.DaemonBusy.number}
    for _ in range(30):  # frames that never finish
        with suppress(OSError):
            logged_in(dial).socket.sendall((60 * MEGABYTE).to_bytes(4) + bytes(10 * MEGABYTE))


def test_a_client_that_never_reads_is_dropped(capped):
    daemon, broker, dial = capped("--unread-timeout", "0.3", "--client-timeout", "2")
    begin(broker, bytes(4 * MEGABYTE))
    wire = logged_in(dial)
    for _ in range(300):
        wire.start({"op": "peek", "queue": "billing"})

    def is_dropped():
        with suppress(OSError):
            wire.write({"t": "ping"})
        return "unread_timeout" in daemon.log.read_text()

    eventually(is_dropped)


def test_one_client_that_floods_does_not_starve_another(capped):
    _, broker, dial = capped()
    wire, stop = logged_in(dial), threading.Event()

    def flood():
        for number in range(1, 10**9):
            request = {"t": "request", "id": number, "tx": number, "begin": True}
            payload = msgpack.packb(request | {"ops": [POST] * 20 + [{"op": "commit"}]})
            wire.socket.sendall(len(payload).to_bytes(4) + payload)
            if stop.is_set():
                return wire.socket.shutdown(socket.SHUT_RDWR)
        return None

    flooding, _ = in_thread(flood), in_thread(lambda: list(iter(wire.read, None)))
    for number in range(20):
        begin(broker, str(number))
        assert texts(drain(broker)) == [str(number)]
    stop.set()
    flooding.result(PATIENCE)
