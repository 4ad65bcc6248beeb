"""An answer that cannot be made, encoded or written costs only its request or connection."""

import os
import resource
import sqlite3
import sys

import pytest

import brokerd_client as client
from brokerd.admin import views
from brokerd.runtime import messages
from brokerd.runtime.stream import Stream
from brokerd.settings import Program
from brokerd_protocol import framing
from support.helpers import PATIENCE, begin, column, do, drain, eventually, take, texts
from support.sites import await_quiet, collect
from support.wire import Wire

RECEIVE = {"op": "receive", "queue": "billing"}


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def raising(error):
    def run(*arguments):
        raise error

    return run


def fail_once(monkeypatch, cls, name, is_victim):
    """Makes one call of a method run out of memory. Returns the list of such calls."""
    method, failed = getattr(cls, name), []

    def run(self, *arguments):
        if not failed and is_victim(*arguments):
            failed.append(arguments)
            raise MemoryError
        return method(self, *arguments)

    monkeypatch.setattr(cls, name, run)
    return failed


@pytest.mark.parametrize(
    "describe",
    [lambda *_: ["\ud800"], lambda *_: [2**64], lambda *_: [object()], raising(RecursionError())],
    ids=["surrogate", "huge integer", "no encoding", "raises"],
)
def test_a_result_without_an_encoding_rolls_back_and_loses_nothing(broker, monkeypatch, describe):
    begin(broker, "kept")
    with monkeypatch.context() as patch:
        patch.setattr(messages, "describe", describe)
        with pytest.raises(client.InternalError):
            take(broker)
        with pytest.raises(client.InternalError):
            broker.peek("billing")
    (message,) = take(broker, timeout=PATIENCE)
    assert (message.text, message.attempts) == ("kept", 2)


def test_a_commit_before_such_a_result_is_still_reported(daemon, broker, monkeypatch):
    monkeypatch.setattr(messages, "describe_takes", lambda *_: ["\ud800"])
    post = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b"x"}
    with Wire(daemon.url) as wire:
        wire.hello()
        answer = wire.ask(post, {"op": "commit"}, RECEIVE)
    assert (answer["name"], answer["commits"], answer["op"]) == ("InternalError", 1, 2)
    assert texts(broker.peek("billing")) == ["x"]


def test_pages_and_peeks_shrink_to_what_a_frame_may_hold(daemon, broker, monkeypatch):
    monkeypatch.setattr("brokerd.admin.views.MAX_RESULT", 50_000)
    monkeypatch.setattr("brokerd.admin.views._PAGE_SIZE", 50_000)
    bodies = [bytes([number]) * 20_000 for number in range(5)] + [bytes(60_000)]
    for body in bodies:
        do(broker, "post", "shop", "billing", body)
        do(broker, "post", "shop", "nowhere", body)
    assert [message.body for message in broker.peek("billing")] in (bodies[:1], bodies[:2])
    assert column(broker, "transmission_queue", "message_body") == bodies
    with Wire(daemon.url) as wire:
        wire.hello()
        assert len(wire.ask({"op": "view", "name": "transmission_queue"})["result"]["rows"]) <= 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_daemon_without_the_memory_for_an_answer_goes_on(child):
    with client.connect(child.url, reconnect_timeout=0) as broker:
        broker.create_service("shop")
        begin(broker, bytes(30_000_000), target="shop")
        broker.status()
        pid, most = child.process.pid, resource.getrlimit(resource.RLIMIT_DATA)[1]
        with open(f"/proc/{pid}/statm") as sizes:
            cap = int(sizes.read().split()[5]) * resource.getpagesize() + 10_000_000
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, most))
        with pytest.raises(client.InternalError):
            take(broker, "shop")
        resource.prlimit(pid, resource.RLIMIT_DATA, (most, most))
        assert len(take(broker, "shop", timeout=PATIENCE)[0].body) == 30_000_000


def test_an_error_may_quote_any_text(broker, monkeypatch):
    monkeypatch.setattr(views, "page", raising(client.InvalidArgument("\udcff" + "x" * 10**6)))
    with pytest.raises(client.InvalidArgument, match=r"^\\udcffx{9,20000}\.\.\.$"):
        broker.view("queues")


def test_a_readers_failure_may_name_a_path_that_is_not_text(daemon, broker, tmp_path):
    daemon.settings.programs["app"] = Program(("true",), tmp_path / os.fsdecode(b"gone\xff"))
    daemon.restart()
    broker.alter_queue("billing", activation="app")
    begin(broker, "work")
    assert "gone\\udcff" in eventually(lambda: broker.status()["warnings"])[0]


def test_a_failed_read_that_is_not_damage_fails_only_its_call(daemon, broker, monkeypatch):
    begin(broker, "kept")
    with monkeypatch.context() as patch, pytest.raises(client.InternalError):
        patch.setattr(daemon.runtime.store, "scan", raising(sqlite3.OperationalError("no files")))
        broker.peek("billing")
    assert texts(drain(broker)) == ["kept"]


def test_a_frame_that_cannot_be_read_or_written_costs_its_connection(daemon, broker, monkeypatch):
    class Full(list):
        def __iter__(self):
            raise MemoryError

    begin(broker, "kept")
    write = Stream.write
    with Wire(daemon.url) as wire, monkeypatch.context() as patch:
        wire.hello()
        patch.setattr(Stream, "write", lambda self, chunks: write(self, Full(chunks)))
        assert wire.ask(RECEIVE) is None
    with Wire(daemon.url) as wire, monkeypatch.context() as patch:
        wire.hello()
        patch.setattr(framing, "decode_from_client", raising(MemoryError()))
        assert wire.ask(RECEIVE) is None
    assert texts(take(broker, timeout=PATIENCE)) == ["kept"]


@pytest.mark.parametrize("kind", ["parcel", "fragment", "ack", "keys", "hello", "retire"])
def test_a_link_frame_that_cannot_be_encoded_costs_one_connection(sites, monkeypatch, kind):
    def is_victim(frame):
        return frame["t"] == kind and "secret" not in frame

    failed = fail_once(monkeypatch, framing.Encoder, "encode", is_victim)
    sites.proxy.cut()
    begin(sites.shop, "small", large := "x" * 300_000)
    assert texts(collect(sites.office, 2)) == ["small", large]
    await_quiet(sites.shop)
    assert failed and drain(sites.office) == []
