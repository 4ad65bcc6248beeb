"""Inviting, joining, trusting and routing."""

import asyncio
import socket
import threading
from collections import Counter, defaultdict
from uuid import uuid4

import pytest

import brokerd_client as errors
from support.helpers import (
    PATIENCE,
    begin,
    column,
    dead,
    do,
    drain,
    eventually,
    in_thread,
    take,
    texts,
)
from support.sites import await_quiet, await_reason, await_state, collect, cut, heal, link


@pytest.fixture
def pair(open_site):
    return open_site("shop", "shop"), open_site("office", "billing")


def test_two_commands_link_a_daemon_that_can_only_dial_out(start_daemon, open_site, command):
    shop, office = start_daemon("shop"), open_site("office", "billing").daemon
    at_shop, at_office = ("--url", shop.url), ("--url", office.url)
    command(*at_shop, "service", "create", "shop")
    assert "--link" in command(*at_shop, "link", "invite", "office", status=1)
    (token,) = command(*at_office, "link", "invite", "shop", "--allow", "billing").splitlines()
    assert "is up" in command(*at_shop, "link", "join", "office", token, "--allow", "shop")
    command(*at_office, "post", "billing", "shop", "inward")
    (message,) = command(*at_shop, "receive", "shop", "--timeout", "30", "--json")
    assert (message["body"], message["link"]) == ("inward", "office")
    (row,) = command(*at_office, "link", "list", "--json")
    assert (row["name"], row["state"], row["allow"]) == ("shop", "up", ["billing"])
    assert row["certificate_expiry"] > "2030"
    assert "link://office" in command(*at_shop, "route", "list")


def test_a_token_works_once_and_expires(pair, open_site):
    (_, shop), (office_daemon, office) = pair
    third = open_site("third").broker
    token = office.invite_link("shop")
    shop.join_link("office", f" {token[:50]}\r\n{token[50:]}\n")
    with pytest.raises(errors.LinkFailed, match="has been used"):
        third.join_link("office", token)
    token = office.invite_link("third", lifetime=60)
    office_daemon.advance(61)
    with pytest.raises(errors.LinkFailed, match="expired"):
        third.join_link("office", token)
    for damaged in ("", "hello", token[:-3], token[:30] + token[31:]):
        with pytest.raises(errors.LinkFailed, match="damaged"):
            third.join_link("office", damaged)
    assert third.view("links") == [] and column(office, "links", "name") == ["shop"]


def test_a_token_admits_only_its_own_maker(pair, open_site):
    (_, shop), (_, office) = pair
    impostor = open_site("impostor").daemon
    token = office.invite_link("shop", address=str(impostor.settings.link))
    with pytest.raises(errors.LinkFailed, match="not the one that made the token"):
        shop.join_link("office", token)
    with pytest.raises(errors.LinkFailed, match="own identity"):
        office.join_link("self", office.invite_link("myself"))


def test_join_refuses_to_shadow_and_the_token_stays_good(pair):
    (_, shop), (_, office) = pair
    token = office.invite_link("shop", allow=["billing"])
    shop.create_service("billing")
    with pytest.raises(errors.ObjectExists, match="shadow service 'billing'"):
        shop.join_link("office", token)
    shop.drop_service("billing")
    shop.create_route("old", "link://elsewhere", service="billing")
    with pytest.raises(errors.ObjectExists, match="shadow route 'old'"):
        shop.join_link("office", token)
    shop.drop_route("old")
    with pytest.raises(errors.LinkFailed, match="shadow service 'billing'"):
        shop.join_link("office", token, allow=["billing"])
    assert shop.join_link("office", token)["services"] == ["billing"]


@pytest.mark.parametrize("loop", [None, asyncio.new_event_loop], ids=["uvloop", "asyncio"])
def test_trust_from_files_and_an_unknown_peer_is_refused_in_both_logs(pair, caplog, loop):
    (shop_daemon, shop), (office_daemon, office) = pair
    for daemon in (shop_daemon, office_daemon) if loop else ():
        daemon.loop_factory = loop
        daemon.restart()
    shop.create_route("r", f"TCP://{office_daemon.settings.link}", service="billing")
    begin(shop, "waits")
    await_reason(shop, "untrusted: no link here has its key")
    shop.create_link("office", office.certificate().replace("\n", "\r\n").encode("utf-16"))
    await_reason(shop, "does not trust this daemon's key")
    eventually(lambda: "Refused a link from 127.0.0.1, which is untrusted" in caplog.text)
    assert "does not trust this daemon's key" in caplog.text
    for _ in range(2):
        office.create_link("shop", shop.certificate(), allow=["billing"])
    assert texts(collect(office, 1)) == ["waits"]
    with pytest.raises(errors.ObjectExists, match="trusted already"):
        office.create_link("again", shop.certificate())
    with pytest.raises(errors.InvalidArgument, match="link export"):
        office.create_link("junk", "hello")


def test_the_link_port_speaks_no_plain_text(sites):
    with socket.create_connection(sites.office_daemon.settings.link, PATIENCE) as plain:
        plain.sendall(b"\0\0\0\x08\x81\xa1t\xa4ping")
        assert b"ping" not in plain.makefile("rb").read()
    await_state(sites.office, "up")


def test_removing_a_link_takes_effect_at_once(sites):
    dialog = begin(sites.shop, "open")
    collect(sites.office, 1)
    sites.office.drop_link("shop")
    assert texts(take(sites.office)) == ["ERROR -60103"]
    do(sites.shop, "send", dialog, "refused")
    await_reason(sites.shop, "untrusted")
    sites.shop.drop_link("office")
    assert (dead(sites.shop), drain(sites.office)) == (["refused"], [])
    assert column(sites.shop, "routes", "name") == ["AutoCreatedLocal"]
    link(sites.shop, sites.office)


def test_keys_rotate_under_load(sites):
    stop = threading.Event()

    def produce():
        dialog, sent = begin(sites.shop), 0
        while not stop.is_set():
            do(sites.shop, "send", dialog, str(sent))
            sent += 1
        return sent

    producing = in_thread(produce)
    for rotating, other in [(sites.shop, sites.office), (sites.office, sites.shop)] * 2:
        outcome = rotating.rotate_key()
        assert outcome["waiting_for"] == []
        eventually(
            lambda o=other, f=outcome["fingerprint"]: column(o, "links", "fingerprint") == [f]
        )
        cut(sites)
        heal(sites)
    stop.set()
    sent = producing.result(PATIENCE)
    assert texts(collect(sites.office, sent)) == list(map(str, range(sent)))


def test_a_rotation_waits_for_a_peer_that_is_away(sites):
    old = sites.office.certificate()
    cut(sites)
    await_state(sites.office, "down")
    assert sites.office.rotate_key()["waiting_for"] == ["shop"]
    sites.office_daemon.restart()
    assert sites.office.certificate() == old
    heal(sites)
    eventually(lambda: sites.office.certificate() != old)


def test_several_routes_spread_dialogs_and_keep_each_target_group_together(open_site):
    shop = open_site("shop", "shop").broker
    offices = [open_site(name, "billing").broker for name in "abc"]
    for name, office in zip("abc", offices, strict=True):
        link(shop, office, names=(name, "shop"), allow=())
        office.alter_link("shop", allow=["billing"])
        shop.create_route(name, f"link://{name}", service="billing")
    with shop.transaction() as tx:
        for number in range(30):
            tx.post("shop", "billing", "plain")
            for _ in range(2):
                tx.post("shop", "billing", "grouped", target_group=str(number))
    await_quiet(shop)
    places, plain = defaultdict(set), Counter()
    for place, office in enumerate(offices):
        for message in drain(office):
            if message.group_name is None:
                plain[place] += 1
            else:
                places[message.group_name].add(place)
    assert plain == {0: 10, 1: 10, 2: 10}
    assert [len(found) for found in places.values()] == [1] * 30
    assert len(set().union(*places.values())) > 1


def test_the_matching_order(sites):
    shop, office = sites.shop, sites.office
    (broker_id,) = column(office, "databases", "service_broker_guid")
    shop.drop_route("office/billing")
    shop.create_service("billing")

    def destination(**options):
        do(shop, "post", "shop", "billing", "where?", **options)
        await_quiet(shop)
        return {(1, 0): "here", (0, 1): "there"}[len(drain(shop)), len(drain(office))]

    shop.create_route("any", "link://office")
    assert destination() == "here"  # among equal hits, LOCAL wins if the service is here
    shop.create_route("by broker", "link://office", service="billing", broker_instance=broker_id)
    assert destination() == "there"
    shop.create_route("by service", "local", service="billing", lifetime=100)
    assert (destination(), destination(broker_instance=broker_id)) == ("here", "there")
    sites.shop_daemon.advance(101)
    assert destination() == "there"


def test_no_route_is_a_reason_and_not_an_error(broker, daemon):
    (broker_id,) = column(broker, "databases", "service_broker_guid")
    broker.drop_route("AutoCreatedLocal")
    begin(broker, "named", broker_instance=broker_id)
    broker.create_route("r", "local", service="billing", lifetime=10)
    daemon.advance(11)
    begin(broker, "waits")
    await_reason(broker, "no route to service 'billing': route 'r' has expired")
    broker.alter_route("r", address="link://nowhere", lifetime=10)
    await_reason(broker, "link 'nowhere', which does not exist")
    broker.alter_route("r", address="LOCAL")
    assert texts(drain(broker)) == ["named", "waits"]


@pytest.mark.parametrize(
    ("address", "options", "error", "words"),
    [
        ("TRANSPORT", {}, errors.NotSupported, "TRANSPORT"),
        ("local", {"mirror_address": "tcp://a:1"}, errors.NotSupported, "Mirror"),
        ("local", {"service": "SQL/ServiceBroker/BrokerConfiguration"}, errors.NotSupported, "Dyn"),
        ("local", {"broker_instance": uuid4()}, errors.RouteNeedsService, "service"),
        ("local", {"lifetime": 0}, errors.RouteLifetimeOutOfRange, "lifetime"),
        ("127.0.0.1:4022", {}, errors.BadAddress, "tcp://HOST:PORT"),
        ("tcp://127.0.0.1", {}, errors.BadAddress, "port"),
        ("tcp://a..b:1", {}, errors.BadAddress, "host"),
    ],
)
def test_a_bad_route_is_refused_by_name(broker, address, options, error, words):
    with pytest.raises(error, match=words):
        broker.create_route("r", address, **options)
    assert column(broker, "routes", "name") == ["AutoCreatedLocal"]


def test_a_daemon_does_not_forward(sites, open_site):
    third = open_site("third", "far").broker
    link(sites.office, third, names=("third", "office"), allow=["far"])
    sites.office.alter_link("shop", allow=["far"])
    sites.shop.create_route("far", "link://office", service="far")
    begin(sites.shop, "stays", target="far")
    await_reason(sites.shop, "forwarding is not supported")


def test_another_daemon_at_a_links_address_is_called_untrusted(sites, open_site):
    sites.proxy.target = open_site("stranger").daemon.settings.link.port
    sites.proxy.cut()
    begin(sites.shop, "waits")
    await_reason(sites.shop, "untrusted: no link here has its key")
