"""Links under broken networks, dead daemons and old data."""

import random
import shutil
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from brokerd.links.connection import Connection
from brokerd.throwaway import ChildDaemon
from brokerd_client import ConnectionLost, connect
from support.audit import audit, count_rows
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
from support.proxy import DOWN, UP, Proxy
from support.sites import await_quiet, await_reason, await_state, collect, cut, heal, link


@pytest.mark.parametrize("restart", ["neither", "shop", "office"])
def test_a_lost_acknowledgement_repeats_nothing_that_was_consumed(sites, restart):
    sites.proxy.swallow(DOWN)
    do(sites.shop, "post", "shop", "billing", "post")
    dialog = begin(sites.shop, "first")
    do(sites.shop, "end", dialog)
    messages = collect(sites.office, 3)
    assert texts(messages) == ["post", "first", "END"]
    do(sites.office, "end", messages[1].dialog)
    assert len(await_reason(sites.shop, "waiting for acknowledgement")) == 3
    if restart != "neither":
        getattr(sites, f"{restart}_daemon").restart()
    sites.proxy.cut()
    await_quiet(sites.shop, sites.office)
    assert drain(sites.office) == dead(sites.shop) == dead(sites.office) == []


@pytest.mark.settings(link_timeout="0.4s")
@pytest.mark.parametrize("ways", [(UP,), (DOWN,), (UP, DOWN)])
def test_a_half_open_connection_is_replaced(sites, ways):
    sites.proxy.swallow(*ways)
    begin(sites.shop, "1", "2")
    assert texts(collect(sites.office, 2)) == ["1", "2"]
    await_quiet(sites.shop)
    assert drain(sites.office) == []


def test_a_new_connection_fences_a_silent_old_one(sites):
    sites.proxy.swallow(UP, DOWN)
    sites.shop_daemon.restart()
    begin(sites.shop, "through")
    assert texts(collect(sites.office, 1)) == ["through"]


def test_both_sides_dial_at_once(sites):
    with Proxy(sites.shop_daemon.settings.link.port) as back:
        sites.office.alter_link("shop", address=f"127.0.0.1:{back.port}")
        dialog = begin(sites.shop)
        for number in range(10):
            for proxy in (sites.proxy, back):
                proxy.cut()
                proxy.stall()
            do(sites.shop, "send", dialog, str(number))
            time.sleep(0.06)  # both are now in their handshakes
            sites.proxy.resume()
            back.resume()
            assert texts(collect(sites.office, 1)) == [str(number)]


def test_a_route_changed_before_the_first_acknowledgement_keeps_the_peer(sites, open_site):
    shop, third = sites.shop, open_site("third", "billing").broker
    link(shop, third, names=("third", "shop"), allow=())
    third.alter_link("shop", allow=["billing"])
    sites.proxy.swallow(DOWN)
    dialog = begin(shop, "first")
    assert texts(collect(sites.office, 1)) == ["first"]
    shop.alter_route("office/billing", address="link://third")
    do(shop, "send", dialog, "second")
    begin(shop, "new dialog")
    sites.proxy.cut()
    await_quiet(shop)
    assert (texts(drain(sites.office)), texts(drain(third))) == (["second"], ["new dialog"])


def test_a_new_address_of_the_same_peer_takes_over_from_a_black_hole(sites):
    sites.proxy.swallow(DOWN)
    begin(sites.shop, "once")
    assert texts(collect(sites.office, 1)) == ["once"]
    sites.proxy.refusing = True
    sites.shop.alter_route("office/billing", address=f"tcp://{sites.office_daemon.settings.link}")
    await_quiet(sites.shop)
    assert drain(sites.office) == []


@pytest.mark.settings(link_timeout="1h", link_retry_time="1h", login_timeout="1h")
@pytest.mark.parametrize("old", ["healthy", "silent", "dialling", "greeting", "resting"])
def test_a_links_new_address_takes_effect_at_once(sites, old, monkeypatch):
    """No time-out can help within the test's patience."""
    if old == "silent":
        sites.proxy.swallow(UP, DOWN)
    elif old == "dialling":
        sites.proxy.stall()
        sites.proxy.cut(and_resume=False)
        await_state(sites.shop, "down")
    elif old == "greeting":
        greeted = threading.Event()
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "handle", lambda *_: greeted.set())
            sites.proxy.cut()
            assert greeted.wait(PATIENCE)
    elif old == "resting":
        monkeypatch.setattr("brokerd.links.manager._FIRST_RETRY", 3600)
        sites.proxy.refusing = True
        sites.shop_daemon.restart()
        eventually(lambda: "unreachable" in str(column(sites.shop, "links", "last_error")))
    begin(sites.shop, "first")
    with Proxy(sites.proxy.target) as new:
        sites.shop.alter_link("office", address=f"127.0.0.1:{new.port}")
        begin(sites.shop, "second")
        assert texts(collect(sites.office, 2)) == ["first", "second"]
        await_quiet(sites.shop)
        new.swallow(UP)
        begin(sites.shop, "through the new address")
        eventually(lambda: new.swallowed[UP])
        assert drain(sites.office) == []


def test_a_new_address_replaces_a_silent_connection_that_the_peer_made(open_site):
    shop = open_site("shop", "shop", link_timeout="1h")
    office = open_site("office", "billing", link_timeout="1h")
    with Proxy(office.daemon.settings.link.port) as proxy:
        link(shop.broker, office.broker, proxy, back=["shop"])
        proxy.swallow(UP, DOWN)
        begin(office.broker, "sent", source="billing", target="shop")
        office.broker.alter_link("shop", address=str(shop.daemon.settings.link))
        assert texts(collect(shop.broker, 1, "shop")) == ["sent"]


def test_altering_a_link_without_moving_it_keeps_its_connection(sites):
    sites.proxy.refusing = True
    sites.shop.alter_link("office", address=f"127.0.0.1:{sites.proxy.port}", allow=["shop"])
    begin(sites.shop, "on the same connection")
    assert texts(collect(sites.office, 1)) == ["on the same connection"]


def test_a_peer_away_for_a_day(sites):
    sites.proxy.swallow(DOWN)
    do(sites.shop, "post", "shop", "billing", "consumed")
    assert texts(collect(sites.office, 1)) == ["consumed"]
    cut(sites)
    begin(sites.shop, "waits")
    await_reason(sites.shop, "unreachable")
    sites.shop_daemon.advance(86400)
    sites.office_daemon.advance(86400)
    heal(sites)
    await_quiet(sites.shop)
    assert texts(drain(sites.office)) == ["waits"]


@pytest.mark.settings(link_timeout="0.4s")
def test_an_idle_channel_is_forgotten_on_both_sides(sites):
    def entries():
        return [count_rows(d.settings.data, "entries") for d in sites[3:]]

    await_state(sites.office, "up")
    sites.office.view("links")
    before = entries()
    for body in ("one", "two"):
        do(sites.shop, "post", "shop", "billing", body)
        assert texts(collect(sites.office, 1)) == [body]
        eventually(lambda: entries() == before)


def copy_of(daemon, path):
    daemon.stop()
    shutil.copytree(daemon.settings.data, path)
    daemon.start()
    return path


@pytest.mark.parametrize("restored", ["shop", "office"])
@pytest.mark.parametrize("resets", ["shop", "office"])
def test_a_restored_peer_is_held_until_an_operator_resets(sites, tmp_path, restored, resets):
    shop, office, daemon = sites.shop, sites.office, getattr(sites, f"{restored}_daemon")
    dialog = begin(shop, "before")
    collect(office, 1)
    await_quiet(shop)
    old = copy_of(daemon, tmp_path / "old")
    do(shop, "send", dialog, "after the copy")
    collect(office, 1)
    await_quiet(shop)
    daemon.stop()
    shutil.rmtree(daemon.settings.data)
    shutil.copytree(old, daemon.settings.data)
    daemon.start()
    for broker in (shop, office):
        await_state(broker, "held")
        assert not broker.status()["healthy"]
    do(shop, "send", dialog, "held")
    await_reason(shop, "restored or copied")
    getattr(sites, resets).reset_link("shop" if resets == "office" else "office")
    assert texts(collect(shop, 1, "shop")) == texts(collect(office, 1)) == ["ERROR -60103"]
    assert dead(shop) == ["held"]
    begin(shop, "afresh")
    assert texts(collect(office, 1)) == ["afresh"]


@pytest.mark.parametrize("resets", ["shop", "office"])
def test_dialogs_begun_since_a_restore_outlive_the_reset(sites, tmp_path, command, resets):
    shop, office, daemon = sites.shop, sites.office, sites.shop_daemon
    sites.proxy.refusing = True
    sites.proxy.cut()
    await_state(shop, "down")
    begin(shop, "in the backup")
    command("--url", daemon.url, "backup", tmp_path / "backup.zip")
    sites.proxy.refusing = False
    assert texts(collect(office, 1)) == ["in the backup"]
    await_quiet(shop)
    daemon.stop()
    command("restore", tmp_path / "backup.zip", "--data", daemon.settings.data, "--force")
    sites.proxy.refusing = True
    daemon.start()
    dialog = begin(shop, "before the greeting", target_group="g")
    sites.proxy.refusing = False
    await_state(shop, "held")
    do(shop, "post", "shop", "billing", "while held", target_group="g")
    do(shop, "send", dialog, "and more")
    daemon.restart()
    await_state(office, "held")
    await_reason(shop, "restored or copied")
    getattr(sites, resets).reset_link("shop" if resets == "office" else "office")
    found = texts(collect(office, 4))
    found.remove("ERROR -60103")
    assert found == ["before the greeting", "while held", "and more"]
    assert texts(collect(shop, 1, "shop")) == ["ERROR -60103"] and dead(shop) == ["in the backup"]


def test_a_clone_is_held_and_does_not_disturb_the_original(sites, tmp_path, open_site):
    copy_of(sites.shop_daemon, tmp_path / "clone")
    begin(sites.shop, "original")
    collect(sites.office, 1)
    clone = open_site("clone").broker
    await_state(clone, "held")
    begin(clone, "from the clone")
    await_reason(clone, "restored or copied")
    begin(sites.shop, "original again")
    assert texts(collect(sites.office, 1)) == ["original again"]
    assert column(sites.office, "links", "state") == ["up"]
    clone.rotate_key(new_identity=True)
    assert clone.view("links") == [] and drain(sites.office) == []
    link(clone, sites.office, names=("office", "clone"))
    assert [(one.text, one.link) for one in collect(sites.office, 1)] == [
        ("from the clone", "clone")
    ]


def test_a_link_set_up_anew_on_one_side_repeats_nothing(sites):
    sites.proxy.swallow(DOWN)
    do(sites.shop, "post", "shop", "billing", "consumed")
    collect(sites.office, 1)
    cut(sites)
    sites.office.drop_link("shop")
    sites.office.create_link("shop", sites.shop.certificate(), allow=["billing"])
    heal(sites)
    await_quiet(sites.shop)
    assert drain(sites.office) == []
    assert "may or may not have arrived" in column(sites.shop, "dead_letters", "reason")[0]


def test_kills_and_cuts_at_random_moments_lose_and_repeat_nothing(tmp_path):
    dice, stop, streams = random.Random(4), threading.Event(), 4
    with ExitStack() as stack:
        daemons = []
        for name in ("shop", "office"):
            (tmp_path / name).mkdir()
            daemon = ChildDaemon(
                tmp_path / name, "--link", "127.0.0.1:0", "--link-retry-time", "0.1"
            )
            stack.callback(audit, daemon.data)
            stack.callback(daemon.kill)
            daemon.start()
            daemons.append(daemon)
        shop, office = (stack.enter_context(connect(daemon.url)) for daemon in daemons)
        proxy = stack.enter_context(Proxy(int(daemons[1].link.rpartition(":")[2])))
        shop.create_service("shop")
        office.create_service("billing")
        link(shop, office, proxy)

        def produce(stream):
            dialog, sent = begin(shop), 0
            while not stop.is_set():
                with suppress(ConnectionLost):
                    do(shop, "send", dialog, [stream, sent])
                    sent += 1
            return sent

        def echo():
            while not done.is_set():
                with suppress(ConnectionLost), office.transaction() as tx:
                    for message in tx.receive("billing", timeout=0.1):
                        tx.reply(message, message.body)

        done = threading.Event()
        producers = [in_thread(produce, stream) for stream in range(streams)]
        echoing = in_thread(echo)
        for _ in range(8):
            time.sleep(dice.uniform(0.1, 0.4))
            proxy.cut()
            time.sleep(dice.uniform(0.1, 0.3))
            (victim := dice.choice(daemons)).kill()
            victim.start()
        stop.set()
        sent = [producer.result(PATIENCE) for producer in producers]
        echoes = [message.json for message in collect(shop, sum(sent), "shop")]
        done.set()
        echoing.result(PATIENCE)
        await_quiet(shop, office)
        for stream in range(streams):
            assert [n for s, n in echoes if s == stream] == list(range(sent[stream])) != []
        assert take(shop, "shop") == take(office) == dead(shop) == dead(office) == []


@pytest.mark.settings(cache_bytes=0, cache_dialogs=0)
def test_large_messages_in_flight_do_not_keep_an_erased_dialog_from_clearing(sites, monkeypatch):
    monkeypatch.setattr("brokerd.engine.state.boxes._STEP_SIZE", 2000)
    monkeypatch.setattr("brokerd.runtime.runtime._LARGE_STEP", 2000)
    dialog = begin(sites.shop, "first")
    do(sites.office, "send", collect(sites.office, 1)[0].dialog, "unread")
    await_quiet(sites.shop, sites.office)
    sites.proxy.swallow(DOWN)
    do(sites.shop, "send", dialog, "x" * 5000)
    collect(sites.office, 1)
    cut(sites)
    sites.shop_daemon.restart()  # so that the message is not in the cache
    sites.shop.alter_database("master", new_broker=True)
    assert dead(sites.shop) == ["unread"]
