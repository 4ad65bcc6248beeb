"""Well-formed frames with odd values, from clients and from a peer. None may cause a fault."""

import logging
import math
import os
import random
import socket
from contextlib import suppress

import msgpack
import pytest

from brokerd.admin.views import VIEWS
from brokerd_protocol import links, system
from brokerd_protocol.fields import ENCODINGS
from brokerd_protocol.operations import (
    PERMISSIONS,
    PLACES,
    POISON_POLICIES,
    READERS,
    SENDERS,
    STATES,
    VALIDATIONS,
    Query,
)
from support.rogue import Rogue, parcel
from support.wire import Wire

SEEDS = range(int(os.environ.get("ODD_INPUT_SEEDS", "1")))

NAMES = ["shop", "billing", "other", "DEFAULT", "master", "rogue"]
TEXTS = ["", " ", "\0", "a\nb", "%s %(x)d {0}", "\uffff", "\U0010ffff", "İß", "]]><", "'\"["]
TEXTS += ["x" * 129, "é" * 1024, "x" * 70_000, "local", "link://rogue", "link://"]
TEXTS += [*sorted(system.SYSTEM_TYPES), system.NOTIFICATION_CONTRACT, system.NOTIFICATION_SERVICE]
TEXTS += [system.QUEUE_DISABLED, system.QUEUE_ACTIVATION]
TEXTS += [*ENCODINGS, *PERMISSIONS, *POISON_POLICIES, *STATES, *VALIDATIONS, *links.KINDS]
TEXTS += [*PLACES, "retry", "discard"]
NUMBERS = [0, 1, 2, 3, 10, -1, 2**31 - 1, 2**31, 2**62, 2**63 - 1, 2**64 - 1, -(2**63), 65_535]
NUMBERS += [0.0004, 5e-324, -0.0, 1e308, -1e308, math.nan, math.inf, -math.inf]
IDS = [bytes([number]) * 16 for number in (0, 1, 2, 255)]
ERROR = "<Code>{}</Code><Description>{}</Description>"
BODIES = [b"", b"<a/>", b"\xff\xfe\x00\xd8", b'"\\ud800"', b"[" * 5000, b"\xc1", b"d" * 32, *IDS]
BODIES += [system.xml_body(ERROR.format(9_999_999_999, "&#xD800;&#0;"))]
BODIES += [system.xml_body(ERROR.format(-1, "&#" + "9" * 5000 + ";"))]
MAPS = [{}, {"": None}, {"a": math.nan}, {"a": [2**64 - 1, b"\xff"]}, {"name": {"a": []}}]
MAPS += [{"DEFAULT": value} for value in (*SENDERS, [], {}, msgpack.Timestamp(2**62))]
LISTS = [[], *([one] for one in NAMES + TEXTS[:13] + BODIES), IDS, IDS[:1] * 2, NAMES, [2**64 - 1]]
VALUES = [None, True, False, *NAMES, *TEXTS, *NUMBERS, *BODIES, *MAPS, *LISTS]

#: T-SQL has tests of its own, and the rest hash, copy or wait.
LEFT_OUT = {"tsql", "create_user", "alter_user", "backup", "await_sweep", "rotate_key"}


def fields_for(reader, chance):
    fields = {}
    for name, kind in reader.kinds.items():
        if name not in reader.defaults or chance.random() < 0.25:
            pool = NAMES if kind.accepts("shop") and chance.random() < 0.85 else VALUES
            while not kind.accepts(value := chance.choice(pool)):
                pass
            fields[name] = value
    return fields


@pytest.fixture
def site(open_site, caplog):
    """Its daemon raises, when it stops, any fault that ended it."""
    site = open_site("data", "shop", "billing")
    yield site
    for name in VIEWS:
        site.broker.view(name)
    site.broker.status()
    site.daemon.restart()
    assert [r.exc_text for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_operations(site, seed):
    chance = random.Random(seed)
    names = sorted(READERS.keys() - LEFT_OUT)
    names += ["begin_dialog", "send", "post", "receive", "end", "view", "create_service"] * 4
    with Wire(site.daemon.url) as wire, socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        addresses = ["", "local", "link://rogue", f"tcp://127.0.0.1:{unreachable.getsockname()[1]}"]
        wire.hello()
        wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(1000):
            name = chance.choice(names)
            op = {"op": name} | fields_for(READERS[name], chance)
            op |= {"timeout": 0} if "timeout" in op else {}
            op |= {"address": chance.choice(addresses)} if "address" in op else {}
            op |= {"name": chance.choice(sorted(VIEWS))} if name == "view" else {}
            is_query = issubclass(READERS[name].cls, Query)
            number = wire.start(op, *([] if is_query else [{"op": "commit"}]))
            assert wire.read()["id"] == number, op
            wire.write({"t": "cancel", "tx": number})
            if chance.random() < 0.01:
                site.daemon.advance(chance.choice([1, 3600, 2**31]))


@pytest.mark.parametrize("seed", SEEDS)
def test_link_frames(site, seed):
    chance = random.Random(seed)
    kinds = ["parcel"] * 12 + sorted(links.READERS)
    with Rogue(site, allow=["billing", "shop"]) as rogue:
        for number in range(1, 150):
            kind = chance.choice(kinds)
            frame = {"t": kind} | fields_for(links.READERS[kind], chance) | {"at": 0}
            if kind == "parcel":
                usual = {"channel": number, "to_service": "billing", "sequence": number % 2}
                frame |= {name: value for name, value in usual.items() if chance.random() < 0.8}
            with suppress(OSError):
                rogue.write(frame)
                rogue.write(parcel(kind="post", channel=10**6 + number))
                while (ack := rogue.expect("ack")) and ack["channel"] != 10**6 + number:
                    pass
                if ack:
                    continue
            rogue.__exit__()
            rogue.dial()
    assert site.broker.peek("billing")
