"""protocol/vectors.json agrees with the codec, and with a daemon spoken to in those very bytes."""

import json
import socket
from contextlib import ExitStack
from datetime import datetime
from uuid import UUID

import msgpack
import pytest

from brokerd_client.address import parse
from brokerd_protocol import errors, frames, framing, system, values
from reference import ROOT
from support.helpers import PATIENCE

VECTORS = json.loads(
    (ROOT / "protocol" / "vectors.json").read_text("utf-8"),
    object_hook=lambda fields: bytes.fromhex(fields["$bin"]) if "$bin" in fields else fields,
)
HELLO = VECTORS["conversation"][0]


def each(vectors):
    return pytest.mark.parametrize("vector", vectors, ids=lambda vector: vector["name"])


def cut(vector):
    splitter = framing.Splitter(framing.MAX_LOGIN_FRAME)
    splitter.feed(bytes.fromhex(vector["hex"]))
    payload = splitter.next()
    assert payload is not None and not splitter.buffer
    return payload


def masked(value, varies):
    """What differs from run to run is compared by its type alone."""
    if isinstance(value, dict):
        return {k: type(v) if k in varies else masked(v, varies) for k, v in value.items()}
    return [masked(item, varies) for item in value] if isinstance(value, list) else value


class Wire:
    """A client made from the specification, with none of brokerd's own code."""

    def __init__(self, stream):
        self._stream = stream

    def send(self, vector):
        self._stream.write(bytes.fromhex(vector["hex"]))
        self._stream.flush()

    def read(self):
        """The next frame that is not a ping, or None once the daemon has closed."""
        while length := self._stream.read(4):
            frame = msgpack.unpackb(self._stream.read(int.from_bytes(length)))
            if frame["t"] != "ping":
                return frame
        return None


@pytest.fixture
def dial(tmp_path, start_daemon):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "admin.secret").write_text(VECTORS["secret"])
    address = parse(start_daemon("data").url)
    with ExitStack() as stack:

        def dial():
            connected = socket.create_connection((address.host, address.port), PATIENCE)
            stack.enter_context(connected)
            return Wire(stack.enter_context(connected.makefile("rwb")))

        yield dial


@each(VECTORS["conversation"])
def test_a_frame_encodes_to_its_bytes_and_back(vector):
    assert framing.encode(vector["frame"]).hex() == vector["hex"]
    if vector["from"] == "client":
        decoded = framing.decode_from_client(cut(vector))
        assert (
            type(frames.read_frame(decoded, frames.READERS)).__name__.lower()
            == vector["frame"]["t"]
        )
    else:
        decoded = framing.decode_from_daemon(cut(vector))
    assert decoded == vector["frame"]


def test_the_conversation_has_every_kind_of_frame():
    kinds = {vector["frame"]["t"] for vector in VECTORS["conversation"]}
    assert kinds == {*frames.READERS, "welcome", "reply", "error", "committed"}


def test_a_daemon_holds_the_conversation(dial):
    wire = dial()
    for vector in VECTORS["conversation"]:
        if vector["from"] == "client":
            wire.send(vector)
        else:
            varies = vector["varies"]
            assert masked(wire.read(), varies) == masked(vector["frame"], varies), vector["name"]
    assert wire.read() is None


@each([vector for vector in VECTORS["refused"] if vector["malformed"]])
def test_the_codec_refuses_a_malformed_frame(vector):
    with pytest.raises(errors.ProtocolError):
        frames.read_frame(framing.decode_from_client(cut(vector)), frames.READERS)


@each(VECTORS["refused"])
def test_a_daemon_says_why_and_closes_only_that_connection(dial, vector):
    wire = dial()
    if vector["after_login"]:
        wire.send(HELLO)
        assert wire.read()["t"] == "welcome"
    wire.send(vector)
    error = wire.read()
    assert (error["t"], error["number"], "id" in error) == ("error", vector["number"], False)
    assert wire.read() is None
    another = dial()
    another.send(HELLO)
    assert another.read()["t"] == "welcome"


def test_the_error_body():
    vector = VECTORS["error_body"]
    error = system.ErrorInfo(vector["code"], vector["description"])
    assert system.error_body(error) == vector["body"]
    assert system.read_error_body(vector["body"]) == error


@each(VECTORS["state"])
def test_packed_state(vector):
    readers = {"uuid": UUID, "datetime": datetime.fromisoformat, "json": lambda value: value}
    (value,) = [read(vector[kind]) for kind, read in readers.items() if kind in vector]
    assert values.pack(value) == vector["packed"]
    assert values.unpack(vector["packed"]) == value
