"""What a trusted peer can and cannot do with its frames."""

import pytest

from brokerd_protocol import system
from support.helpers import begin, column, do, drain, texts
from support.rogue import Rogue, parcel
from support.sites import Site, await_quiet, await_reason, collect, cut, heal


def office(sites):
    return Site(sites.office_daemon, sites.office)


def test_a_parcel_is_stored_once_and_acknowledged_each_time(sites):
    with Rogue(office(sites)) as rogue:
        first = parcel(kind="post", id=7)
        for _ in range(2):
            rogue.write(first)
            assert rogue.expect("ack")["through"] == 7
    (message,) = drain(sites.office)
    assert (message.from_service, message.link) == ("claimed", "rogue")


@pytest.mark.parametrize(
    "frame",
    [
        b"\xc1",
        b"\x91\x01",
        {"t": "nonsense"},
        {"t": "ack", "channel": "one", "through": 1},
        {"t": "hello", "versions": [1], "token": bytes(16), "epochs": [], "starts": []},
        {"t": "keys", "certificates": [b"junk"], "pinned": []},
        parcel(surprise=1),
        parcel(bodies=[]),
        parcel(kind="post", bodies=[b"1", b"2"]),
        parcel(bodies=[bytes(60_000)] * 2),
        parcel(type=system.TIMER),
        parcel(type=system.ERROR, bodies=[b"not xml"]),
        parcel(sequence=-1),
        parcel(to_service="x" * 2000),
        parcel(headers={"a": {1: 2}}),
    ],
    ids=lambda frame: "",
)
def test_a_malformed_frame_closes_that_link_and_nothing_else(sites, frame):
    with Rogue(office(sites)) as rogue:
        rogue.write(frame)
        assert rogue.expect("refusal")["reason"] and rogue.read() is None
    begin(sites.shop, "unharmed")
    assert texts(collect(sites.office, 1)) == ["unharmed"]
    assert column(sites.office, "links", "last_error", name="shop") == [None]


def test_a_gap_on_a_dialog_closes_the_link(sites):
    with Rogue(office(sites)) as rogue:
        rogue.write(first := parcel())
        rogue.write(first | {"id": 2, "sequence": 5})
        assert "out of sequence" in rogue.expect("refusal")["reason"]
    assert texts(drain(sites.office)) == ["hi"]


def test_a_peer_cannot_send_on_or_end_anothers_dialog(sites):
    dialog = begin(sites.shop, "mine")
    (message,) = collect(sites.office, 1)
    (conversation,) = column(sites.office, "conversation_endpoints", "conversation_id")
    aimed = parcel(conversation=conversation.bytes, to_handle=message.dialog.bytes, sequence=1)
    forgeries = [
        {"initiator": side, "type": t} for side in (True, False) for t in ("x", system.END)
    ]
    with Rogue(office(sites)) as rogue:
        for number, forgery in enumerate(forgeries, 1):
            rogue.write(aimed | forgery | {"id": number})
            assert rogue.expect("ack")["through"] == number
    do(sites.shop, "send", dialog, "still mine")
    assert texts(collect(sites.office, 1)) == ["still mine"]
    assert column(sites.office, "conversation_endpoints", "state", link="shop") == ["CO"]


def test_a_peer_cannot_acknowledge_anothers_messages_or_more_than_was_sent(sites):
    begin(sites.shop, "hello")
    (message,) = collect(sites.office, 1)
    cut(sites)
    do(sites.office, "reply", message, "precious")
    (channel,) = sites.office_daemon.runtime.engine.links.channels
    with Rogue(office(sites)) as rogue:
        rogue.write({"t": "ack", "channel": channel, "through": 2**40})
        assert "not its own" in rogue.expect("refusal")["reason"]
    sites.office.create_route("r", "link://greedy", service="sink")
    with Rogue(office(sites), "greedy") as rogue:
        begin(sites.office, "kept", source="billing", target="sink")
        sent = rogue.expect("parcel")
        rogue.write({"t": "ack", "channel": sent["channel"], "through": sent["id"] + 1})
        assert "more than was sent" in rogue.expect("refusal")["reason"]
    heal(sites)
    assert texts(collect(sites.shop, 1, "shop")) == ["precious"]
    await_quiet(sites.shop)
    assert len(await_reason(sites.office, "link 'greedy'")) == 1


def test_a_peer_reaches_only_what_it_is_granted(sites):
    sites.office.create_service("secret")
    with Rogue(office(sites)) as rogue:
        for number, name in enumerate(["secret", "absent"], 1):
            rogue.write(parcel(to_service=name, channel=number))
            assert "not permitted" in rogue.expect("ack")["held"]
    assert drain(sites.office, "secret") == []
