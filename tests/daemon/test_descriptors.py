"""A daemon that runs short of file descriptors refuses newcomers, and serves the rest."""

import os
import re
import resource
import socket
import sys
from contextlib import ExitStack, contextmanager

import pytest

import brokerd_client as client
from brokerd.settings import address
from brokerd.throwaway import throwaway_daemon
from support.helpers import PATIENCE, begin, do, drain, eventually, take, texts
from support.sites import collect, link
from support.web import ANY_PORT, fetch
from support.wire import Wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")

LIMIT = 128
SHORT = "short of file descriptors"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    def start(*flags):
        daemon = stack.enter_context(throwaway_daemon("--http", ANY_PORT, *flags))
        daemon.http = address(re.findall(r"http://(\S+)/", daemon.log.read_text())[0])
        limit(daemon, LIMIT)
        broker = stack.enter_context(client.connect(daemon.url))
        broker.create_service("shop")
        broker.create_service("billing")
        return daemon, broker

    return start


def limit(daemon, most):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (most, LIMIT))


@contextmanager
def crowded(daemon):
    with ExitStack() as crowd:
        with pytest.raises(client.TooManyConnections, match=f"{SHORT}; its limit is {LIMIT}"):
            for _ in range(LIMIT):
                crowd.enter_context(client.connect(daemon.url, reconnect_timeout=0))
        yield


def admits(daemon):
    try:
        client.connect(daemon.url).close()
    except (client.TooManyConnections, client.ConnectionLost):
        return False
    return True


def is_warned(broker, words=SHORT):
    return any(words in warning for warning in broker.status()["warnings"])


@pytest.mark.parametrize("flags", [(), ("--tls",)], ids=["plain", "tls"])
def test_clients_leave_enough_for_all_else(start, open_site, flags):
    daemon, broker = start("--link", ANY_PORT, *flags)
    broker.create_message_type("doc", validation="well_formed_xml")
    assert not is_warned(broker)
    with crowded(daemon):
        large = f"<a>{'x' * 100_000}</a>"  # for the validating process
        do(broker, "post", "shop", "billing", large, type="doc")
        assert texts(take(broker, timeout=PATIENCE)) == [large]
        assert broker.view("conversation_endpoints") == []
        assert fetch(daemon.http, "/healthz").status == 200
        far = open_site("far", "far").broker
        link(far, broker)
        begin(far, "linked", source="far")
        assert texts(collect(broker, 1)) == ["linked"]
    eventually(lambda: admits(daemon))
    assert is_warned(broker) and SHORT in daemon.log.read_text()


@pytest.mark.parametrize("listener", ["clients", "tls", "links", "http"])
def test_connections_that_say_nothing_cannot_take_the_last_ones(start, listener):
    tls = ["--tls"] * (listener == "tls")
    daemon, broker = start("--link", ANY_PORT, "--login-timeout", "1h", *tls)
    places = {"links": address(daemon.link), "http": daemon.http}
    place = places.get(listener, ("127.0.0.1", client.address.parse(daemon.url).port))
    assert fetch(daemon.http, "/healthz").status == 200
    with ExitStack() as crowd:
        idlers = [crowd.enter_context(socket.create_connection(place)) for _ in range(2 * LIMIT)]
        dropped = idlers[0 if listener == "http" else -1]
        dropped.settimeout(PATIENCE)
        assert dropped.recv(1) == b""
        assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) <= LIMIT - LIMIT // 8 + 1
        if listener == "http":
            eventually(lambda: admits(daemon))
        else:
            assert fetch(daemon.http, "/healthz")[::2] == (503, f"The daemon is {SHORT}.\n")
        begin(broker, "served")
        assert texts(broker.peek("billing")) == ["served"]
    eventually(lambda: admits(daemon))


def test_t_sql_sessions_cannot_take_the_last_ones(start):
    daemon, broker = start()
    with broker.transaction() as tx:
        tx.tsql("CREATE TABLE t (n INT); INSERT t VALUES (1)")
    with Wire(daemon.url) as wire:
        wire.hello()
        answers = [wire.ask({"op": "tsql", "text": "SELECT n FROM t"}) for _ in range(LIMIT)]
        assert {answer.get("name") for answer in answers} == {None, "DaemonBusy"}
        assert SHORT in answers[-1]["message"] and is_warned(broker)
    eventually(lambda: admits(daemon))
    with client.connect(daemon.url) as newcomer, newcomer.transaction() as tx:
        assert len(tx.tsql("SELECT n FROM t")) == 1


def test_with_none_at_all_work_waits_and_goes_on_afterwards(start, open_site, tmp_path):
    (tmp_path / "reader.py").write_text(
        "from brokerd_client import connect\n"
        "with connect() as broker, broker.transaction() as tx:\n"
        "    tx.reply(tx.receive('jobs')[0], 'done')\n"
    )
    (tmp_path / "c.toml").write_text(f"programs.app.command = [{sys.executable!r}, 'reader.py']")
    daemon, broker = start("--config", str(tmp_path / "c.toml"), "--link-retry-time", "0.1")
    broker.create_service("jobs")
    broker.alter_queue("jobs", activation="app")
    far = open_site("far", "far")
    link(broker, far.broker, allow=["far"])
    far.daemon.stop()
    limit(daemon, 3)
    far.daemon.start()
    begin(broker, "job", target="jobs")
    begin(broker, "linked", target="far")
    eventually(lambda: is_warned(broker, "was not started. The daemon is short"))
    eventually(lambda: is_warned(broker, "no file descriptor left"))
    with socket.create_connection(daemon.http):
        begin(broker, bytes(3_000_000))
        assert len(broker.peek("billing")) == len(drain(broker)) == 1
    limit(daemon, LIMIT)
    assert texts(take(broker, "shop", timeout=PATIENCE)) == ["done"]
    assert texts(collect(far.broker, 1, "far")) == ["linked"]
    assert admits(daemon) and fetch(daemon.http, "/healthz").status == 200
